/* SPDX-License-Identifier: BSD-2-Clause */
#include "batch.h"

#include <stdlib.h>

#include "group.h"
#include "path.h"

const char *arrival_name(enum arrival arrival)
{
	return arrival == EXPECTED ? "expected" : "unexpected";
}

static void describe(const char *doing, enum arrival arrival, const struct message *sent,
		     const struct message *receive)
{
	step("%s %s %zu bytes, %s, %s data, call %d in %d pieces, into %zu bytes, call %d in %d "
	     "pieces",
	     doing, arrival_name(arrival), sent->length, sent->untagged ? "untagged" : "tagged",
	     message_has_data(sent) ? "with" : "no", sent->call, sent->pieces, receive->length,
	     receive->call, receive->pieces);
}

static void send_all(struct endpoint *endpoint, enum arrival arrival, const struct message *sends,
		     const struct message *receives, size_t count)
{
	struct transfer *transfers[BATCH_LIMIT];

	barrier();
	for (size_t i = 0; i < count; i++)
		transfers[i] = post_send(endpoint, partner(), &sends[i]);
	if (arrival == UNEXPECTED)
		send_marker(endpoint, partner());
	for (size_t i = 0; i < count; i++) {
		describe("sending", arrival, &sends[i], &receives[i]);
		finish_send(transfers[i]);
	}
}

static void receive_all(struct endpoint *endpoint, enum arrival arrival,
			const struct message *sends, const struct message *receives, size_t count)
{
	uint64_t before = on_keel() ? counter(endpoint, "unexpected_messages") : 0;
	struct transfer *transfers[BATCH_LIMIT];

	if (arrival == UNEXPECTED) {
		struct transfer *marker = post_marker_receive(endpoint, partner());

		barrier();
		finish_marker_receive(marker, partner());
	}
	for (size_t i = 0; i < count; i++)
		transfers[i] = post_receive(endpoint, partner(), &receives[i]);
	if (arrival == EXPECTED)
		barrier();
	for (size_t i = 0; i < count; i++) {
		describe("receiving", arrival, &sends[i], &receives[i]);
		finish_receive(transfers[i], partner(), &sends[i]);
	}
	if (on_keel())
		CHECK_EQUAL(counter(endpoint, "unexpected_messages") - before,
			    arrival == UNEXPECTED ? count : 0);
}

void batch_move(struct endpoint *endpoint, int sender, enum arrival arrival,
		const struct message *sends, const struct message *receives, size_t count)
{
	struct message fitting[BATCH_LIMIT];

	CHECK(count && count <= BATCH_LIMIT);
	if (!receives) {
		for (size_t i = 0; i < count; i++)
			fitting[i] = receive_for(&sends[i]);
		receives = fitting;
	}
	(side_of(rank) == sender ? send_all : receive_all)(endpoint, arrival, sends, receives,
							   count);
	barrier();
}

static void append(struct message **list, size_t count, struct message message)
{
	if (count % BATCH_LIMIT == 0) {
		struct message *grown = reallocarray(*list, count + BATCH_LIMIT, sizeof(message));

		CHECK(grown);
		*list = grown;
	}
	message.seed = count;
	(*list)[count] = message;
}

void plan_add(struct plan *plan, const struct message *send, const struct message *receive)
{
	append(&plan->sends, plan->count, *send);
	append(&plan->receives, plan->count, receive ? *receive : receive_for(send));
	plan->count++;
}

void plan_run(struct plan *plan, struct endpoint *endpoint)
{
	CHECK(plan->count);
	for (int sender = 0; sender < SIDES; sender++)
		for (enum arrival arrival = EXPECTED; arrival < ARRIVALS; arrival++)
			for (size_t first = 0; first < plan->count; first += BATCH_LIMIT)
				batch_move(endpoint, sender, arrival, plan->sends + first,
					   plan->receives + first,
					   MIN(plan->count - first, BATCH_LIMIT));
	free(plan->sends);
	free(plan->receives);
	*plan = (struct plan){0};
}
