/* SPDX-License-Identifier: BSD-2-Clause */
/* Lets callgrind count the hub's instructions in the library, with one peer and with many. */
#include <stdio.h>
#include <sys/param.h>

#include "counting.h"
#include "hub.h"
#include "measures.h"

/* Enough for each peer to need its share of acknowledgements and signalled sends. */
#define MESSAGES_PER_PEER 64
#define LEAST_MESSAGES 4096
#define EMPTY_POLLS 4096

/* One direction after the other, so that no acknowledgement rides for free. */
static void exchange(struct hub *hub, size_t messages, size_t spread)
{
	for (size_t first = 0; first < messages; first += WINDOW)
		hub_receive(hub, first, first + WINDOW, spread);
	for (size_t first = 0; first < messages; first += WINDOW)
		hub_send(hub, first, first + WINDOW, spread);
}

static void count_messages(struct hub *hub, const char *name, size_t spread)
{
	size_t messages = MAX(LEAST_MESSAGES, MESSAGES_PER_PEER * spread);

	exchange(hub, messages, spread);
	CALLGRIND_ZERO_STATS;
	exchange(hub, messages, spread);
	dump_counts(name, (int)messages);
}

static void count_empty_polls(struct hub *hub, const char *name)
{
	hub_settle(hub);
	CALLGRIND_ZERO_STATS;
	for (int i = 0; i < EMPTY_POLLS; i++)
		hub_poll(hub);
	dump_counts(name, EMPTY_POLLS);
}

void measure_instructions(const struct job *job)
{
	struct hub *hub = hub_open(job->program, job->stack, sizeof(uint64_t));

	hub->calls.send = measured_send;
	hub->calls.post_receive = measured_post_receive;
	hub->calls.poll = measured_poll;
	hub_grow(hub, 1);
	count_messages(hub, "message_alone", 1);
	count_empty_polls(hub, "poll_alone");
	hub_grow(hub, job->count);
	count_messages(hub, "message_from_one", 1);
	count_messages(hub, "message_from_all", job->count);
	count_empty_polls(hub, "poll_among_all");
	hub_close(hub);
}
