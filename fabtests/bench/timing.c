/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The processes that take timed samples. compare-timing keeps a pair for each stack, asleep between
 * samples, so that the stacks can take turns within milliseconds. It talks to each side in lines:
 *
 *   from the side   bench address HEX      bench ready      bench sample VALUE BEFORE AFTER
 *   to the side     HEX, of the other      MEASURE SIZE     end
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sample.h"

#define WORKING_SECONDS 60
#define WAITING_SECONDS 600
#define ADDRESS_PREFIX "bench address "
#define LINE_SIZE (2 * sizeof(struct address) + 32)

static const char usage[] =
	"arguments: one of\n"
	"  STACK latency|rewritten|posted|unexpected|rate|bandwidth SIZE   take one sample here\n"
	"  STACK side 0|1 [FILE]   serve compare-timing; on one node the sides share FILE\n"
	"  --version";

struct channel {
	FILE *input, *output;
};

/* Without a path, they are shared with children. */
static struct bounce *map_bounces(const char *path)
{
	int file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)
			: memfd_create("bounces", MFD_CLOEXEC);
	size_t size = 2 * sizeof(struct bounce);
	struct bounce *bounces;

	if (file < 0 || ftruncate(file, size))
		err(EXIT_FAILURE, "%s", path ? path : "memfd_create");
	bounces = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (bounces == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	close(file);
	return bounces;
}

static struct channel open_channel(int input, int output)
{
	struct channel channel = {fdopen(dup(input), "r"), fdopen(dup(output), "w")};

	if (!channel.input || !channel.output)
		err(EXIT_FAILURE, "fdopen");
	setlinebuf(channel.output);
	return channel;
}

/* The line lasts until the next call. */
static char *read_line(struct channel channel)
{
	static char line[LINE_SIZE];

	alarm(WAITING_SECONDS);
	if (!fgets(line, sizeof(line), channel.input))
		errx(EXIT_FAILURE, "the input has ended early");
	alarm(WORKING_SECONDS);
	line[strcspn(line, "\r\n")] = '\0';
	return line;
}

static void write_address(struct channel channel, const struct address *address)
{
	size_t size = sizeof(address->bytes);

	while (size > 1 && !address->bytes[size - 1])
		size--;
	fputs(ADDRESS_PREFIX, channel.output);
	for (size_t i = 0; i < size; i++)
		fprintf(channel.output, "%02x", address->bytes[i]);
	fputc('\n', channel.output);
}

static void read_address(struct channel channel, struct address *address)
{
	const char *text = read_line(channel);
	size_t digits;

	if (!strncmp(text, ADDRESS_PREFIX, strlen(ADDRESS_PREFIX)))
		text += strlen(ADDRESS_PREFIX);
	digits = strspn(text, "0123456789abcdef");
	if (text[digits] || digits % 2 || digits > 2 * sizeof(address->bytes))
		errx(EXIT_FAILURE, "the other side's address is malformed");
	for (size_t i = 0; i < digits; i += 2)
		address->bytes[i / 2] = strtoul((char[]){text[i], text[i + 1], '\0'}, NULL, 16);
}

static void open_side(struct side *side, const char *stack, struct channel channel)
{
	struct address own = {0}, other = {0};

	alarm(WORKING_SECONDS);
	pin_to_processor(side->index, side->bounces);
	side->endpoint = endpoint_open(stack, "inject", sizeof(uint64_t));
	endpoint_address(side->endpoint, &own);
	write_address(channel, &own);
	read_address(channel, &other);
	endpoint_connect(side->endpoint, &other);
}

static void print_sample(FILE *output, const char *prefix, struct sample sample)
{
	fprintf(output, "%s%.3f %.0f %.0f\n", prefix, sample.value, sample.cache_line_before,
		sample.cache_line_after);
}

static void serve(struct side side, const char *stack)
{
	struct channel channel = open_channel(STDIN_FILENO, STDOUT_FILENO);

	/* UCX prints its warnings on the standard output. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	open_side(&side, stack, channel);
	fputs("bench ready\n", channel.output);
	for (char *line; strcmp(line = read_line(channel), "end") != 0;) {
		const char *measure = strsep(&line, " ");
		size_t size = parse_number(line ? line : "", 1, LARGEST_SIZE);

		print_sample(channel.output, "bench sample ", take_sample(&side, measure, size));
	}
	endpoint_close(side.endpoint);
}

_Noreturn static void sample_as_child(struct side side, int socket, const char *stack,
				      const char *measure, size_t size)
{
	struct channel channel = open_channel(socket, socket);
	struct sample sample;

	/* If one side fails, the parent exits, and that ends the other. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	open_side(&side, stack, channel);
	fputs("ready\n", channel.output);
	read_line(channel);
	sample = take_sample(&side, measure, size);
	if (side.index == 0)
		print_sample(stdout, "", sample);
	fputs("done\n", channel.output);
	read_line(channel);
	endpoint_close(side.endpoint);
	exit(EXIT_SUCCESS);
}

static void sample_once(const char *stack, const char *measure, size_t size)
{
	struct side side = {.bounces = map_bounces(NULL)};
	int sockets[2], status;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
		err(EXIT_FAILURE, "socketpair");
	for (side.index = 0; side.index < 2; side.index++) {
		pid_t child = fork();

		if (child < 0)
			err(EXIT_FAILURE, "fork");
		if (!child)
			sample_as_child(side, sockets[side.index], stack, measure, size);
	}
	while (wait(&status) > 0) {
		if (status)
			errx(EXIT_FAILURE, "a side ended with wait status %#x", status);
	}
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--version"))
		print_library_version();
	else if ((argc == 4 || argc == 5) && !strcmp(argv[2], "side"))
		serve((struct side){.index = (int)parse_number(argv[3], 0, 1),
				    .bounces = argc == 5 ? map_bounces(argv[4]) : NULL},
		      argv[1]);
	else if (argc == 4)
		sample_once(argv[1], argv[2], parse_number(argv[3], 1, LARGEST_SIZE));
	else
		errx(2, "%s", usage);
	return EXIT_SUCCESS;
}
