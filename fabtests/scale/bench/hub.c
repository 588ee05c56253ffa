/* SPDX-License-Identifier: BSD-2-Clause */
#include "hub.h"

#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"
#include "usage.h"

#define SETTLING_ROUNDS 16

void write_whole(int socket, const void *data, size_t size)
{
	if (send(socket, data, size, MSG_NOSIGNAL) != (ssize_t)size)
		err(EXIT_FAILURE, "cannot write to the other process");
}

bool read_whole(int socket, void *data, size_t size)
{
	return recv(socket, data, size, MSG_WAITALL) == (ssize_t)size;
}

static void read_answer(struct hub *hub, void *data, size_t size)
{
	if (!read_whole(hub->socket, data, size))
		errx(EXIT_FAILURE, "the peers' process has ended");
}

void hub_tell(struct hub *hub, struct request request)
{
	write_whole(hub->socket, &request, sizeof(request));
}

uint64_t hub_hear(struct hub *hub)
{
	uint64_t answer;

	read_answer(hub, &answer, sizeof(answer));
	return answer;
}

uint64_t hub_ask(struct hub *hub, struct request request)
{
	hub_tell(hub, request);
	return hub_hear(hub);
}

_Noreturn static void become_peers(const char *program, const char *stack, size_t message_size,
				   int socket)
{
	char size[32];

	snprintf(size, sizeof(size), "%zu", message_size);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(socket, STDIN_FILENO);
	setenv("KEEL_SIM_HOST", "1", 1);
	unsetenv("FI_KEEL_STATS");
	/* Saves two gigabytes with a thousand peers, and still holds a window of messages. */
	setenv("FI_KEEL_SRQ_SIZE", "64", 1);
	execl(program, program, stack, "peers", size, NULL);
	err(EXIT_FAILURE, "%s", program);
}

struct hub *hub_open(const char *program, const char *stack, size_t message_size)
{
	struct hub *hub = allocate(sizeof(*hub));
	struct address address = {0};
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		err(EXIT_FAILURE, "socketpair");
	hub->process = fork();
	if (hub->process < 0)
		err(EXIT_FAILURE, "fork");
	if (!hub->process)
		become_peers(program, stack, message_size, pair[1]);
	close(pair[1]);
	hub->socket = pair[0];
	hub->endpoint = endpoint_open(stack, "inject", message_size);
	hub->calls = *hub->endpoint;
	endpoint_address(hub->endpoint, &address);
	write_whole(hub->socket, &address, sizeof(address));
	return hub;
}

void hub_close(struct hub *hub)
{
	int status;

	hub_settle(hub);
	endpoint_close(hub->endpoint);
	close(hub->socket);
	if (waitpid(hub->process, &status, 0) < 0 || status)
		errx(EXIT_FAILURE, "the peers' process failed");
	free(hub);
}

/* Waiting first means that no poll spins: the simulator's speed changes no count. */
void hub_poll(struct hub *hub)
{
	wait_for_idle_adapters();
	hold_clock();
	account_poll(hub->endpoint, hub->calls.poll(hub->endpoint));
	release_clock();
}

/* Returns whether anything is pending on either side. */
static bool poll_both(struct hub *hub, uint64_t first, uint64_t end, uint64_t spread)
{
	uint64_t pending = hub_ask(hub, (struct request){POLL_PEERS, first, end, spread});

	hub_poll(hub);
	return pending || hub->endpoint->pending;
}

void hub_settle(struct hub *hub)
{
	for (int i = 0; i < SETTLING_ROUNDS; i++)
		poll_both(hub, 0, hub->peer_count, hub->peer_count);
}

void hub_send(struct hub *hub, uint64_t first, uint64_t end, uint64_t spread)
{
	struct endpoint *endpoint = hub->endpoint;
	uint64_t sent[WINDOW];

	hub_ask(hub, (struct request){POST_RECEIVES, first, end, spread});
	for (uint64_t number = first; number < end; number++) {
		uint64_t tag = number % WINDOW, *data = &sent[tag];

		*data = number;
		endpoint_select(endpoint, hub->peers[number % spread]);
		/* What the hub lacks may be any peer's acknowledgement. */
		while (!account_send(endpoint, hub->calls.send(endpoint, data, sizeof(*data), tag)))
			poll_both(hub, 0, spread, spread);
	}
	while (poll_both(hub, first, end, spread))
		;
}

void hub_receive(struct hub *hub, uint64_t first, uint64_t end, uint64_t spread)
{
	struct endpoint *endpoint = hub->endpoint;
	uint64_t received[WINDOW], next = first;

	for (uint64_t number = first; number < end; number++) {
		uint64_t tag = number % WINDOW, *data = &received[tag];

		*data = ~number;
		while (!account_receive(
			endpoint, hub->calls.post_receive(endpoint, data, sizeof(*data), tag)))
			hub_poll(hub);
	}
	while ((next = hub_ask(hub, (struct request){SEND_MESSAGES, next, end, spread})) < end)
		hub_poll(hub);
	while (poll_both(hub, first, end, spread))
		;
	for (uint64_t number = first; number < end; number++)
		if (received[number % WINDOW] != number)
			errx(EXIT_FAILURE, "wrong data in message %ju", (uintmax_t)number);
}

static void add_peer(struct hub *hub)
{
	struct address address;

	hub_ask(hub, (struct request){.kind = OPEN_PEER});
	read_answer(hub, &address, sizeof(address));
	hub->peers[hub->peer_count++] = endpoint_connect(hub->endpoint, &address);
}

void hub_insert(struct hub *hub, size_t peer_count)
{
	while (hub->peer_count < peer_count)
		add_peer(hub);
}

void hub_grow(struct hub *hub, size_t peer_count)
{
	ignore_yields();
	while (hub->greeted < peer_count) {
		size_t first = hub->greeted, end = MIN(first + WINDOW, peer_count);

		hub_insert(hub, end);
		hub_receive(hub, first, end, end);
		hub_send(hub, first, end, end);
		hub->greeted = end;
	}
	hub_settle(hub);
}
