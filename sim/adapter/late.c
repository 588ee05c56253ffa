/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * DC requests that wait in the fabric, as in a paused switch queue. Stopping their DCI does not
 * take them back, and their DCT cannot know of it, so they are executed when they arrive.
 */
#include "adapter/adapter.h"

#include <stdlib.h>
#include <string.h>

struct held_burst {
	STAILQ_ENTRY(held_burst) link;
	struct burst burst; /* with copies of its request and its data */
};

struct hold {
	TAILQ_ENTRY(hold) link;
	struct dc_connection *connection;
	struct qp *dci; /* NULL once it has stopped */
	struct port *destination;
	uint32_t next_psn;
	STAILQ_HEAD(, held_burst) bursts;
};

static TAILQ_HEAD(, hold) holds = TAILQ_HEAD_INITIALIZER(holds);

static struct hold *begin_hold(struct qp *dci, struct port *destination, uint32_t psn)
{
	struct hold *hold = allocate(sizeof(*hold));

	*hold = (struct hold){.connection = dci->connection,
			      .dci = dci,
			      .destination = destination,
			      .next_psn = psn};
	STAILQ_INIT(&hold->bursts);
	TAILQ_INSERT_TAIL(&holds, hold, link);
	return hold;
}

static void keep(struct hold *hold, const struct burst *burst)
{
	struct held_burst *held = allocate(sizeof(*held) + burst->length);

	held->burst = *burst;
	held->burst.request =
		memcpy(allocate(sizeof(struct request)), burst->request, sizeof(struct request));
	held->burst.data = memcpy(held + 1, burst->data, burst->length);
	STAILQ_INSERT_TAIL(&hold->bursts, held, link);
	hold->next_psn = (burst->psn + burst->packets) & PSN_MASK;
	qp_adapter(hold->dci)->counters[COUNT_HELD_REQUESTS] += burst_ends_request(burst);
}

bool late_holds(struct qp *dci, struct port *destination, const struct burst *burst)
{
	struct dc_connection *connection = dci->connection;

	if (!connection->hold && fault_strikes(FAULT_HOLD_DC, dci->port, destination))
		connection->hold = begin_hold(dci, destination, burst->psn);
	/* The retries queue up too, but would arrive only as duplicates. */
	if (connection->hold && sequence_distance(connection->hold->next_psn, burst->psn) >= 0)
		keep(connection->hold, burst);
	return connection->hold;
}

bool late_adopt(struct dc_connection *connection)
{
	if (connection->hold)
		connection->hold->dci = NULL;
	return connection->hold;
}

void late_fail_initiators(const struct target *from)
{
	struct hold *hold;

	TAILQ_FOREACH(hold, &holds, link)
		if (hold->dci && target_matches(from, hold->connection->source))
			fault_error_qp(hold->dci);
}

static void deliver(const struct hold *hold, const struct burst *burst)
{
	struct dc_connection *connection = hold->connection;
	struct qp *dct = dc_find_target(connection, hold->destination);
	bool is_new = burst->psn == connection->responder.expected_psn;

	if (!dct || !fabric_carries(dct->port, dct->port, 0))
		return;
	if (dc_receive(connection, dct, burst).kind == ANSWER_ACK && is_new)
		qp_adapter(dct)->counters[COUNT_LATE_REQUESTS] += burst_ends_request(burst);
	/* The writes point to the burst, which is about to be freed. */
	dma_flush();
}

/* A DCI that still runs sends its requests again, so those copies need not arrive. */
static void end_hold(struct hold *hold)
{
	struct held_burst *held, *next;

	for (held = STAILQ_FIRST(&hold->bursts); held; held = next) {
		next = STAILQ_NEXT(held, link);
		if (!hold->dci)
			deliver(hold, &held->burst);
		free(held->burst.request);
		free(held);
	}
	hold->connection->hold = NULL;
	if (!hold->dci)
		dc_close(hold->connection);
	TAILQ_REMOVE(&holds, hold, link);
	free(hold);
}

void late_release(const struct target *from)
{
	struct hold *hold, *next;

	for (hold = TAILQ_FIRST(&holds); hold; hold = next) {
		next = TAILQ_NEXT(hold, link);
		if (target_matches(from, hold->connection->source))
			end_hold(hold);
	}
}
