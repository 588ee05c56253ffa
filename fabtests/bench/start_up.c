/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two processes under keel-sim start, and pass one message. Prints the firmware commands of each.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define MESSAGE UINT64_C(0x6b65656c)

static void tell(int other, const void *data, size_t size)
{
	if (send(other, data, size, 0) != (ssize_t)size)
		err(EXIT_FAILURE, "cannot reach the other process");
}

/* Makes progress until the other process has got as far. */
static void meet(int other, struct endpoint *endpoint)
{
	char byte = 0;

	tell(other, &byte, 1);
	while (recv(other, &byte, 1, MSG_DONTWAIT) < 0)
		poll_one(endpoint);
}

static long commands_so_far(void)
{
	int (*control)(const char *, char **) = dlsym(RTLD_DEFAULT, "keel_sim_control");
	char *text,
		*line = !control || control("counters", &text) ? NULL : strstr(text, "\ncommands ");
	long count;

	if (!line)
		errx(EXIT_FAILURE, "run this under keel-sim");
	count = strtol(line + strlen("\ncommands "), NULL, 10);
	free(text);
	return count;
}

static void run(const char *stack, int other, bool sends)
{
	struct endpoint *endpoint = endpoint_open(stack, "inject", sizeof(uint64_t));
	uint64_t message = sends ? MESSAGE : 0;
	struct address address;

	endpoint_address(endpoint, &address);
	tell(other, &address, sizeof(address));
	if (recv(other, &address, sizeof(address), 0) != sizeof(address))
		errx(EXIT_FAILURE, "the other process has sent no address");
	endpoint_connect(endpoint, &address);
	while (sends ? !account_send(endpoint,
				     endpoint->send(endpoint, &message, sizeof(message), 0))
		     : !account_receive(endpoint, endpoint->post_receive(endpoint, &message,
									 sizeof(message), 0)))
		poll_one(endpoint);
	while (endpoint->pending)
		poll_one(endpoint);
	if (message != MESSAGE)
		errx(EXIT_FAILURE, "wrong data");
	meet(other, endpoint);
	if (sends)
		printf("figure commands %.1f\n", (double)commands_so_far() / 2);
	meet(other, endpoint);
	endpoint_close(endpoint);
}

int main(int argc, char **argv)
{
	int ends[2], status = 0;
	pid_t child;

	if (argc != 2)
		errx(2, "argument: STACK");
	child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) ? -1 : fork();
	if (child < 0)
		err(EXIT_FAILURE, "cannot start the second process");
	close(ends[!child]);
	run(argv[1], ends[!!child], child);
	return child && (waitpid(child, &status, 0) < 0 || status) ? EXIT_FAILURE : EXIT_SUCCESS;
}
