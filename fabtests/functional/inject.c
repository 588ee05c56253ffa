/* SPDX-License-Identifier: BSD-2-Clause */
/* An MPI takes an accepted inject as sent, and may never call the provider again. */
#include "harness.h"

#define MOST_MESSAGES 2000

static struct message numbered(const struct endpoint *endpoint, size_t index)
{
	size_t length = index % 4 == 3 ? endpoint->info->tx_attr->inject_size : 8 + index % 200;

	return (struct message){.length = length, .seed = index, .call = CALL_INJECT};
}

/* Injects with no progress in between, and returns how many were accepted. */
static size_t inject_until_refused(struct endpoint *endpoint)
{
	size_t index = 0;

	for (; index < MOST_MESSAGES; index++) {
		struct message message = numbered(endpoint, index);
		struct transfer *transfer = transfer_create_outgoing(endpoint, &message);
		ssize_t result = try_send(transfer, partner());

		transfer_destroy(transfer);
		if (result == -FI_EAGAIN)
			break;
		CHECK_OK(result);
	}
	return index;
}

static void receive_numbered(struct endpoint *endpoint, size_t count)
{
	for (size_t index = 0; index < count; index++) {
		struct message message = numbered(endpoint, index);

		step("message %zu of %zu", index, count);
		receive_message(endpoint, partner(), &message);
	}
}

/* The same, from the moment at which the first one is accepted. */
static size_t inject_at_once(struct endpoint *endpoint)
{
	size_t count;

	while (!(count = inject_until_refused(endpoint)))
		spin();
	return count;
}

CASE(inject, then_sleep, .keel_only = true, .environment = {MANUAL_PROGRESS})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	/* First on a new connection, and then into queues that nobody empties meanwhile. */
	for (int connected = 0; connected <= 1; connected++) {
		if (rank)
			receive_numbered(endpoint,
					 connected ? quiet_broadcast(0, 0) : broadcast(0, 0));
		else
			quiet_broadcast(0, inject_at_once(endpoint));
		quiet_barrier();
		/* The reply brings the acknowledgements that give the sender room again. */
		greet_partner(endpoint);
	}
}

CASE(inject, then_close, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	size_t count = 0;

	if (!rank) {
		count = inject_at_once(endpoint);
		endpoint_close(endpoint);
	}
	count = broadcast(0, count);
	if (rank)
		receive_numbered(endpoint, count);
}
