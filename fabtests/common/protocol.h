/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds out from keel's counters which protocol carries a message. No size is built in. */
#ifndef HARNESS_PROTOCOL_H
#define HARNESS_PROTOCOL_H

#include "batch.h"

/* In the order in which they serve growing sizes. */
enum protocol {
	PROTOCOL_INLINE, /* one packet inside the work request; on the fabric only */
	PROTOCOL_EAGER,
	PROTOCOL_SEGMENTED,
	PROTOCOL_RENDEZVOUS,
	PROTOCOLS,
};

/*
 * For a case's environment: leaves room for segments on every transport, whatever the default is.
 */
#define EVERY_PROTOCOL "FI_KEEL_EAGER_LIMIT=64k"

/* What a sender did between two moments. */
struct traffic {
	uint64_t eager, segmented, rendezvous;
	uint64_t packets;	  /* on any transport, without acknowledgements */
	uint64_t inline_packets;  /* on the fabric */
	uint64_t bounced_packets; /* on the fabric, and not inline */
};

const char *protocol_name(enum protocol protocol);

/* For keel only, and all ranks take part: a batch_move() that all learn the sender's traffic of. */
struct traffic traffic_of(struct endpoint *endpoint, int sender, enum arrival arrival,
			  const struct message *sends, size_t count);
enum protocol protocol_of(const struct traffic *one_message);

/* One length for each protocol that the transport has, shortest first. */
struct samples {
	size_t lengths[PROTOCOLS];
	size_t count;
};

/* All ranks. The case needs EVERY_PROTOCOL. Other providers get typical lengths. */
struct samples protocol_samples(struct endpoint *endpoint);

static inline size_t rendezvous_length(const struct samples *samples)
{
	return samples->lengths[samples->count - 1];
}

#endif
