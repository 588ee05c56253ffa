/* SPDX-License-Identifier: BSD-2-Clause */
#include "sample.h"

#include <string.h>
#include <sys/param.h>

#define WARM_UP_SECONDS 0.002
#define SAMPLE_SECONDS 0.010
#define FEWEST_REPEATS 3
#define CACHE_LINE_TRIPS 3000
#define QUEUE_DEPTH 1024
#define WINDOW_BYTES (4 << 20)
#define PATTERN_PERIOD 251

enum {
	MESSAGE_TAG = 1,
	NOTE_TAG,
	FIRST_QUEUE_TAG
};

struct run {
	struct side side;
	size_t size;
	size_t window;	/* how many messages a stream sends for each answer */
	size_t waiting; /* receives that stay posted all through */
	const uint8_t *outgoing, *expected;
	uint8_t *echo;	   /* if set, a ping-pong answers from here with what it has received */
	uint8_t *incoming; /* a slot for each receive that can be posted */
	uint64_t told, heard, answers[2];
	uint64_t queue[QUEUE_DEPTH], queue_tags[QUEUE_DEPTH];
};

static void poll_down_to(struct run *run, size_t pending)
{
	while (run->side.endpoint->pending > run->waiting + pending)
		poll_one(run->side.endpoint);
}

static void send_bytes(struct run *run, const void *data, size_t size, uint64_t tag)
{
	struct endpoint *endpoint = run->side.endpoint;

	while (!account_send(endpoint, endpoint->send(endpoint, data, size, tag)))
		poll_one(endpoint);
}

static void receive_bytes(struct run *run, void *data, size_t size, uint64_t tag)
{
	struct endpoint *endpoint = run->side.endpoint;

	while (!account_receive(endpoint, endpoint->post_receive(endpoint, data, size, tag)))
		poll_one(endpoint);
}

static void send_message(struct run *run)
{
	send_bytes(run, run->outgoing, run->size, MESSAGE_TAG);
}

static void post_receive(struct run *run, size_t slot)
{
	receive_bytes(run, run->incoming + slot * run->size, run->size, MESSAGE_TAG);
}

static void tell(struct run *run)
{
	send_bytes(run, &run->told, sizeof(run->told), NOTE_TAG);
}

static uint64_t hear(struct run *run)
{
	receive_bytes(run, &run->heard, sizeof(run->heard), NOTE_TAG);
	poll_down_to(run, 0);
	return run->heard;
}

static void wait_for_side_1(struct run *run)
{
	if (run->side.index == 0)
		hear(run);
	else
		tell(run);
}

/* Both sides get side 0's number. */
static size_t agree(struct run *run, size_t number)
{
	if (run->side.index == 1)
		return hear(run);
	run->told = number;
	tell(run);
	poll_down_to(run, 0);
	return number;
}

static double cache_line_nanoseconds(struct run *run)
{
	int index = run->side.index;
	atomic_ulong *own, *other;
	unsigned long first;
	double start;

	if (!run->side.bounces)
		return 0;
	own = &run->side.bounces[index].value;
	other = &run->side.bounces[!index].value;
	first = *own + 1;
	wait_for_side_1(run);
	poll_down_to(run, 0);
	start = seconds_now();
	for (unsigned long trip = first; trip < first + CACHE_LINE_TRIPS; trip++) {
		/* Side 0 serves, and side 1 returns. */
		while (atomic_load_explicit(other, memory_order_acquire) < trip - !index)
			;
		atomic_store_explicit(own, trip, memory_order_release);
	}
	return (seconds_now() - start) * 1e9 / (2 * CACHE_LINE_TRIPS);
}

/* Seconds for each round trip. A receive is posted before its message can be sent. */
static double time_ping_pong(struct run *run, size_t trips)
{
	int index = run->side.index;
	double start;

	if (index == 1)
		post_receive(run, 0);
	wait_for_side_1(run);
	start = seconds_now();
	for (size_t trip = 1; trip <= trips; trip++) {
		if (index == 1)
			poll_down_to(run, 0);
		if (run->echo && (index == 1 || trip > 1))
			run->outgoing = memcpy(run->echo, run->incoming, run->size);
		if (index == 0 || trip < trips)
			post_receive(run, 0);
		send_message(run);
		if (index == 0 || trip == trips)
			poll_down_to(run, 0);
	}
	return (seconds_now() - start) / trips;
}

static void post_window(struct run *run, size_t number, size_t windows)
{
	for (size_t i = 0; number < windows && i < run->window; i++)
		post_receive(run, number % 2 * run->window + i);
}

/*
 * Seconds for each window. Side 1 keeps two windows of receives posted and answers each window
 * once, so that side 0 need not pause and still sends only expected messages.
 */
static double time_stream(struct run *run, size_t windows)
{
	double start;

	if (run->side.index == 1) {
		post_window(run, 0, windows);
		post_window(run, 1, windows);
	}
	wait_for_side_1(run);
	start = seconds_now();
	for (size_t number = 0; number < windows; number++) {
		if (run->side.index == 0) {
			receive_bytes(run, &run->answers[number % 2], sizeof(uint64_t), NOTE_TAG);
			for (size_t i = 0; i < run->window; i++)
				send_message(run);
			poll_down_to(run, 1);
		} else {
			poll_down_to(run, number + 1 < windows ? run->window : 0);
			post_window(run, number + 2, windows);
			tell(run);
		}
	}
	poll_down_to(run, 0);
	return (seconds_now() - start) / windows;
}

static void post_queue(struct run *run)
{
	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		receive_bytes(run, &run->queue[i], sizeof(run->queue[i]), FIRST_QUEUE_TAG + i);
	run->waiting = QUEUE_DEPTH;
}

static void send_queue(struct run *run)
{
	for (size_t i = 0; i < QUEUE_DEPTH; i++) {
		run->queue_tags[i] = FIRST_QUEUE_TAG + i;
		send_bytes(run, &run->queue_tags[i], sizeof(uint64_t), run->queue_tags[i]);
	}
}

static void check_queue(struct run *run)
{
	run->waiting = 0;
	poll_down_to(run, 0);
	for (size_t i = 0; i < QUEUE_DEPTH; i++) {
		if (run->queue[i] != FIRST_QUEUE_TAG + i)
			errx(EXIT_FAILURE, "queued message %zu arrived wrong", i);
	}
}

static const struct measure {
	const char *name;
	double (*time)(struct run *run, size_t repeats);
	/* The halves of the queued messages, before and after the timing. */
	void (*begin)(struct run *run);
	void (*end)(struct run *run);
	bool counts_bytes, echoes;
} measures[] = {
	{.name = "latency", .time = time_ping_pong},
	{.name = "rewritten", .time = time_ping_pong, .echoes = true},
	{.name = "posted", .time = time_ping_pong, .begin = post_queue, .end = send_queue},
	{.name = "unexpected", .time = time_ping_pong, .begin = send_queue, .end = post_queue},
	{.name = "rate", .time = time_stream},
	{.name = "bandwidth", .time = time_stream, .counts_bytes = true},
};

static const struct measure *find_measure(const char *name)
{
	for (size_t i = 0; i < sizeof(measures) / sizeof(measures[0]); i++) {
		if (!strcmp(measures[i].name, name))
			return &measures[i];
	}
	errx(EXIT_FAILURE, "unknown measure '%s'", name);
}

/* The buffers serve every sample, since some stacks' caches miss that memory has been freed. */
static void choose_buffers(struct run *run, bool echoes)
{
	static uint8_t *pattern, *incoming, *echo;
	static size_t filled;

	if (!pattern) {
		pattern = reserve(LARGEST_SIZE + PATTERN_PERIOD);
		incoming = reserve(2 * LARGEST_SIZE);
		echo = reserve(LARGEST_SIZE);
	}
	for (; filled < run->size + PATTERN_PERIOD; filled++)
		pattern[filled] = 1 + (filled + run->side.index) % PATTERN_PERIOD;
	run->outgoing = pattern;
	run->expected = pattern + (run->side.index == 0 ? 1 : PATTERN_PERIOD - 1);
	run->incoming = incoming;
	run->echo = echoes ? echo : NULL;
	if (echoes && run->side.index == 0)
		run->expected = pattern;
}

/* Connects, warms caches and pools, and finds how many repeats fill a sample. */
static size_t warm_up(struct run *run, const struct measure *measure)
{
	double fastest = measure->time(run, 1);

	for (size_t repeats = 1; repeats;) {
		double seconds = measure->time(run, repeats);

		fastest = MIN(fastest, seconds);
		repeats = agree(run, repeats * fastest < WARM_UP_SECONDS ? 2 * repeats : 0);
	}
	return agree(run, MAX(FEWEST_REPEATS, (size_t)(SAMPLE_SECONDS / fastest)));
}

static size_t incoming_slots(const struct run *run, const struct measure *measure)
{
	if (measure->time == time_ping_pong)
		return 1;
	return run->side.index == 1 ? 2 * run->window : 0;
}

static double value_of(const struct run *run, const struct measure *measure, double seconds)
{
	if (measure->time == time_ping_pong)
		return seconds * 1e9 / 2;
	return run->window * (measure->counts_bytes ? run->size : 1) / seconds / 1e6;
}

struct sample take_sample(const struct side *side, const char *name, size_t size)
{
	static struct run run;
	const struct measure *measure = find_measure(name);
	struct sample sample;
	size_t repeats, slots;

	run = (struct run){
		.side = *side, .size = size, .window = MAX(1, MIN(WINDOW, WINDOW_BYTES / size))};
	slots = incoming_slots(&run, measure);
	choose_buffers(&run, measure->echoes);
	endpoint_expect_size(side->endpoint, size);
	if (measure->begin)
		measure->begin(&run);
	repeats = warm_up(&run, measure);

	memset(run.incoming, 0, slots * size);
	sample.cache_line_before = cache_line_nanoseconds(&run);
	sample.value = value_of(&run, measure, measure->time(&run, repeats));
	sample.cache_line_after = cache_line_nanoseconds(&run);
	for (size_t slot = 0; slot < slots; slot++) {
		if (memcmp(run.incoming + slot * size, run.expected, size) != 0)
			errx(EXIT_FAILURE, "a message of %zu bytes arrived wrong", size);
	}

	if (measure->end) {
		measure->end(&run);
		check_queue(&run);
	}
	/* Neither side stops polling while the other may need it to. */
	wait_for_side_1(&run);
	agree(&run, 0);
	return sample;
}
