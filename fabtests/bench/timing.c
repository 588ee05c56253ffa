/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One short round of a same-node measurement between two pinned processes. It prints the result,
 * and a bare cache line's latency before and after: a virtual machine's processors can move
 * between near and far cores at any time, which changes every figure severalfold.
 */
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define LARGEST_SIZE (64 << 20)
#define CACHE_LINE_TRIPS 5000
#define STREAM_WINDOWS 4000
#define TIME_LIMIT_SECONDS 60
#define TAG 1

/* Two lines, since processors fetch them in pairs. */
struct flag {
	_Alignas(128) atomic_ulong value;
};

/* Shared by the two processes; each writes only the elements of its own index. */
struct board {
	struct flag arrivals[2];
	struct flag bounces[2];
	struct address addresses[2];
};

struct side {
	int index;
	struct board *board;
	struct endpoint *endpoint;
	size_t size;
	uint8_t *outgoing;
	uint8_t *incoming; /* a slot for each receive that can be posted */
};

static void pin_to_processor(int index)
{
	cpu_set_t allowed, chosen;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(EXIT_FAILURE, "sched_getaffinity");
	CPU_ZERO(&chosen);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, &allowed) && index-- == 0)
			CPU_SET(cpu, &chosen);
	}
	if (sched_setaffinity(0, sizeof(chosen), &chosen))
		err(EXIT_FAILURE, "two processors are needed");
}

static void poll_once(struct endpoint *endpoint)
{
	account_poll(endpoint, endpoint->poll(endpoint));
}

/* Polls meanwhile, since the other side may need this one's progress to get here. */
static void meet(struct side *side)
{
	unsigned long count = ++side->board->arrivals[side->index].value;

	while (side->board->arrivals[!side->index].value < count)
		poll_once(side->endpoint);
}

static double cache_line_nanoseconds(struct side *side)
{
	atomic_ulong *own = &side->board->bounces[side->index].value;
	atomic_ulong *other = &side->board->bounces[!side->index].value;
	unsigned long first = *own + 1;
	double start;

	meet(side);
	start = seconds_now();
	for (unsigned long trip = first; trip < first + CACHE_LINE_TRIPS; trip++) {
		/* Side 0 serves, and side 1 returns. */
		while (atomic_load_explicit(other, memory_order_acquire) < trip - !side->index)
			;
		atomic_store_explicit(own, trip, memory_order_release);
	}
	return (seconds_now() - start) * 1e9 / (2 * CACHE_LINE_TRIPS);
}

static void send_message(struct side *side)
{
	struct endpoint *endpoint = side->endpoint;

	while (!account_send(endpoint, endpoint->send(endpoint, side->outgoing, side->size, TAG)))
		poll_once(endpoint);
}

static void post_receive(struct side *side, size_t slot)
{
	struct endpoint *endpoint = side->endpoint;
	uint8_t *data = side->incoming + slot * side->size;

	while (!account_receive(endpoint, endpoint->post_receive(endpoint, data, side->size, TAG)))
		poll_once(endpoint);
}

static void poll_down_to(struct side *side, size_t pending)
{
	while (side->endpoint->pending > pending)
		poll_once(side->endpoint);
}

/* Half a round trip, in nanoseconds. A receive is posted before its message can be sent. */
static double time_ping_pong(struct side *side)
{
	/* About 20 ms at any size. */
	size_t trips = 8 + (64 << 20) / (side->size + 4096);
	double start;

	if (side->index == 1)
		post_receive(side, 0);
	meet(side);
	start = seconds_now();
	for (size_t trip = 1; trip <= trips; trip++) {
		if (side->index == 1)
			poll_down_to(side, 0);
		if (side->index == 0 || trip < trips)
			post_receive(side, 0);
		send_message(side);
		if (side->index == 0 || trip == trips)
			poll_down_to(side, 0);
	}
	return (seconds_now() - start) * 1e9 / (2 * trips);
}

static void post_window(struct side *side, size_t window)
{
	for (size_t i = 0; window < STREAM_WINDOWS && i < WINDOW; i++)
		post_receive(side, window % 2 * WINDOW + i);
}

/*
 * Millions of messages a second. Side 1 keeps two windows of receives posted and answers each
 * window once, so that side 0 need not pause and still sends only expected messages.
 */
static double time_stream(struct side *side)
{
	double start;

	if (side->index == 1) {
		post_window(side, 0);
		post_window(side, 1);
	}
	meet(side);
	start = seconds_now();
	for (size_t window = 0; window < STREAM_WINDOWS; window++) {
		if (side->index == 0) {
			post_receive(side, window % 2);
			for (size_t i = 0; i < WINDOW; i++)
				send_message(side);
			poll_down_to(side, 1);
		} else {
			poll_down_to(side, window + 1 < STREAM_WINDOWS ? WINDOW : 0);
			post_window(side, window + 2);
			send_message(side);
		}
	}
	poll_down_to(side, 0);
	return STREAM_WINDOWS * WINDOW / (seconds_now() - start) / 1e6;
}

static uint8_t message_byte(int sender, size_t offset)
{
	return 1 + (offset + sender) % 251;
}

static void check_incoming(const struct side *side, size_t slots)
{
	for (size_t offset = 0; offset < slots * side->size; offset++) {
		if (side->incoming[offset] != message_byte(!side->index, offset % side->size))
			errx(EXIT_FAILURE, "byte %zu arrived wrong", offset);
	}
}

static void measure(struct side *side, bool rate)
{
	double (*run)(struct side *) = rate ? time_stream : time_ping_pong;
	size_t slots = !rate ? 1 : side->index == 0 ? 2 : 2 * WINDOW;
	double before, result, after;

	side->outgoing = allocate(side->size);
	side->incoming = allocate(slots * side->size);
	for (size_t offset = 0; offset < side->size; offset++)
		side->outgoing[offset] = message_byte(side->index, offset);

	/* The first run connects, and warms caches and pools. */
	run(side);
	memset(side->incoming, 0, slots * side->size);
	before = cache_line_nanoseconds(side);
	result = run(side);
	after = cache_line_nanoseconds(side);
	check_incoming(side, slots);

	if (side->index == 0)
		printf("%.3f %.0f %.0f\n", result, before, after);
	free(side->outgoing);
	free(side->incoming);
}

static void run_side(struct side *side, const char *stack, bool rate)
{
	alarm(TIME_LIMIT_SECONDS);
	pin_to_processor(side->index);
	side->endpoint = endpoint_open(stack, "inject", side->size);
	endpoint_address(side->endpoint, &side->board->addresses[side->index]);
	meet(side);
	endpoint_connect(side->endpoint, &side->board->addresses[!side->index]);
	measure(side, rate);
	meet(side);
	endpoint_close(side->endpoint);
}

static void start_side(struct side side, const char *stack, bool rate)
{
	pid_t child = fork();

	if (child < 0)
		err(EXIT_FAILURE, "fork");
	if (child)
		return;
	/* If one side fails, the parent exits, and that ends the other. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	run_side(&side, stack, rate);
	exit(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
	struct side side = {0};
	int status;

	if (argc == 2 && !strcmp(argv[1], "--version")) {
		print_library_version();
		return EXIT_SUCCESS;
	}
	if (argc != 4 || (strcmp(argv[2], "latency") != 0 && strcmp(argv[2], "rate") != 0))
		errx(2, "arguments: STACK latency|rate SIZE, or --version");

	side.size = parse_number(argv[3], 1, LARGEST_SIZE);
	side.board = mmap(NULL, sizeof(*side.board), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (side.board == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");

	for (side.index = 0; side.index < 2; side.index++)
		start_side(side, argv[1], !strcmp(argv[2], "rate"));
	while (wait(&status) > 0) {
		if (status)
			errx(EXIT_FAILURE, "a side ended with wait status %#x", status);
	}
	return EXIT_SUCCESS;
}
