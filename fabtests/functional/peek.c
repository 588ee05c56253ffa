/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_PEEK, FI_CLAIM and FI_DISCARD, on messages of every protocol. */
#include "harness.h"

#define TAG 0x1234
#define TWINS 3

/* What rank 0 does with TWINS waiting messages of one tag and length. It must leave none. */
typedef void handler(struct endpoint *endpoint, const struct message *twins);

static struct transfer *peek(struct endpoint *endpoint, int source, uint64_t tag, uint64_t flags)
{
	struct transfer *transfer =
		post_receive(endpoint, source,
			     MESSAGE(.tag = tag, .ignore = 0xf, .flags = FI_PEEK | flags,
				     .pieces = NO_PIECES, .may_fail = true));

	await(&transfer->operation);
	return transfer;
}

static void check_miss(struct endpoint *endpoint, int source, uint64_t tag, uint64_t flags)
{
	struct transfer *transfer = peek(endpoint, source, tag, flags);

	CHECK_EQUAL(transfer->operation.entry.err, FI_ENOMSG);
	transfer_destroy(transfer);
}

static struct transfer *check_hit(struct endpoint *endpoint, int source, const struct message *sent,
				  uint64_t flags)
{
	/* The ignored bits differ, so the entry's tag can only have come from the message. */
	struct transfer *transfer = peek(endpoint, source, sent->tag ^ 0xf, flags);

	CHECK_EQUAL(transfer->operation.entry.err, 0);
	CHECK_EQUAL(transfer->operation.entry.len, sent->length);
	check_envelope(transfer, 1, sent);
	return transfer;
}

/* Open MPI passes address 0 here: neither that nor the tag may matter, only the context. */
static void claim(struct transfer *transfer, size_t capacity, uint64_t flags)
{
	bool misleading = on_keel();

	buffer_destroy(&transfer->buffer);
	buffer_create(&transfer->buffer, capacity, capacity ? 2 : 0, capacity);
	transfer->message = (struct message){.length = capacity,
					     .tag = misleading ? 0 : TAG,
					     .call = CALL_MESSAGE,
					     .flags = FI_CLAIM | flags};
	transfer->operation.done = false;
	POST(try_receive(transfer, misleading ? 0 : 1));
}

static void for_each_protocol(handler *handle)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_SOURCE));
	struct samples samples = protocol_samples(endpoint);

	for (size_t sample = 0; sample < samples.count; sample++) {
		struct message twins[TWINS];
		struct transfer *sends[TWINS];

		step("%zu bytes", samples.lengths[sample]);
		for (int i = 0; i < TWINS; i++)
			twins[i] = (struct message){.length = samples.lengths[sample],
						    .tag = TAG,
						    .seed = i,
						    .data = (uint64_t)i << 40};
		if (rank == 1) {
			for (int i = 0; i < TWINS; i++)
				sends[i] = post_send(endpoint, 0, &twins[i]);
			send_marker(endpoint, 0);
			/* Also a message that is discarded or cut short must complete at its
			 * sender. */
			for (int i = 0; i < TWINS; i++)
				finish_send(sends[i]);
		} else {
			receive_marker(endpoint, 1);
			handle(endpoint, twins);
			check_miss(endpoint, ANY_RANK, TAG, 0);
		}
		barrier();
	}
}

static void look_then_receive(struct endpoint *endpoint, const struct message *twins)
{
	for (int i = 0; i < TWINS; i++) {
		check_miss(endpoint, ANY_RANK, TAG + 0x10, 0);
		check_miss(endpoint, 0, TAG, 0);
		transfer_destroy(check_hit(endpoint, ANY_RANK, &twins[i], 0));
		transfer_destroy(check_hit(endpoint, 1, &twins[i], 0));
		receive_message(endpoint, 1, &twins[i]);
	}
}

CASE(peek, leaves_the_message, .environment = {EVERY_PROTOCOL})
{
	for_each_protocol(look_then_receive);
}

static void claim_out_of_order(struct endpoint *endpoint, const struct message *twins)
{
	struct transfer *first = check_hit(endpoint, ANY_RANK, &twins[0], FI_CLAIM);
	struct transfer *second = check_hit(endpoint, 1, &twins[1], FI_CLAIM);

	/* Claimed messages are hidden from receives and from further peeks. */
	receive_message(endpoint, 1, &twins[2]);
	check_miss(endpoint, 1, TAG, FI_CLAIM);
	claim(second, twins[1].length, 0);
	finish_receive(second, 1, &twins[1]);
	claim(first, twins[0].length / 2, 0);
	finish_receive(first, 1, &twins[0]);
}

CASE(peek, claim, .environment = {EVERY_PROTOCOL})
{
	for_each_protocol(claim_out_of_order);
}

static void discard_two(struct endpoint *endpoint, const struct message *twins)
{
	struct transfer *claimed;

	check_miss(endpoint, 1, TAG + 0x10, FI_DISCARD);
	transfer_destroy(check_hit(endpoint, 1, &twins[0], FI_DISCARD));
	claimed = check_hit(endpoint, 1, &twins[1], FI_CLAIM);
	claim(claimed, twins[1].length, FI_DISCARD);
	await(&claimed->operation);
	CHECK_EQUAL(claimed->operation.entry.err, 0);
	receive_message(endpoint, 1, &twins[2]);
	buffer_check(&claimed->buffer, 0, 0);
	transfer_destroy(claimed);
}

CASE(peek, discard, .environment = {EVERY_PROTOCOL})
{
	for_each_protocol(discard_two);
}

/* As MPI_Probe does: the claim may come while segments of the message are still on their way. */
CASE(peek, while_arriving, .environment = {EVERY_PROTOCOL, "FI_KEEL_SEND_WINDOW=4"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	for (int round = 0; round < 20; round++) {
		const struct message message = {.length = 64 * KIB - round, .tag = TAG};
		uint64_t action = round % 2 ? FI_DISCARD : FI_CLAIM;
		struct transfer *transfer;

		step("round %d", round);
		barrier();
		if (rank == 1) {
			send_message(endpoint, 0, &message);
			continue;
		}
		while ((transfer = peek(endpoint, 1, TAG, action))->operation.entry.err) {
			CHECK_EQUAL(transfer->operation.entry.err, FI_ENOMSG);
			transfer_destroy(transfer);
			spin();
		}
		CHECK_EQUAL(transfer->operation.entry.len, message.length);
		if (action == FI_DISCARD) {
			transfer_destroy(transfer);
			continue;
		}
		claim(transfer, message.length, 0);
		finish_receive(transfer, 1, &message);
	}
}
