/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Expected messages, or RMA, between two endpoints of one process under keel-sim. The library is
 * called only through measured_ functions, so acknowledgements and buffer refills are counted too.
 */
#ifndef KEEL_BENCH_PAIR_H
#define KEEL_BENCH_PAIR_H

#include "support.h"

/* From here on, a message is expected to go by rendezvous. */
#define LARGE_SIZE (64 << 10)

struct pair {
	struct endpoint *sender;
	struct endpoint *receiver;
	size_t size;
	/* If set, this pair takes every second round. */
	struct pair *twin;
	/* Lets the simulator see each send's doorbell before the next one overwrites it. */
	bool waits_before_sends;
	/* For a stack whose every send has a CQE, of which a poll takes only one. */
	bool reaps_each_send;
	/* Set by pair_use_rma(). The sender is then the initiator, and the receiver the target. */
	enum {
		PAIR_SENDS,
		PAIR_PUTS,
		PAIR_GETS
	} operation;
	uint64_t messages;
	uint8_t *sent, *received; /* WINDOW messages each */
};

/* `size` is at least 8. The buffers last as long as the process, like their registrations. */
struct pair pair_connect(struct endpoint *sender, struct endpoint *receiver, size_t size);

/* From now on the pair's messages are gets, or puts. Their count starts again. */
void pair_use_rma(struct pair *pair, bool gets);

/* In rounds of `in_flight` messages, which are checked. */
void pair_exchange(struct pair *pair, size_t messages, size_t in_flight);

/* One message from the receiver to the sender. */
void pair_reply(const struct pair *pair);

/* Polls the receiver, to which nothing may come. */
void pair_poll_idly(struct pair *pair, int polls);

/* Polls until no acknowledgement or handshake can be left. */
void pair_settle(struct pair *pair);

#endif
