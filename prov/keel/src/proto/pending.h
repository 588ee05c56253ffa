/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Goes through an endpoint's unfinished operations and unexpected messages, and dates them.
 *
 * The data path reads no clock. Instead each walk stamps what it sees for the first time, so an age
 * is a lower bound. Nor does the data path clear a stamp: what makes one valid is in a word that it
 * overwrites anyway when it reuses the request.
 */
#ifndef KEEL_PROTO_PENDING_H
#define KEEL_PROTO_PENDING_H

#include "proto/types.h"

/* The unit of stamps. */
#define KEEL_PENDING_TICK_MS 100

enum keel_pending_class {
	KEEL_PENDING_REQUEST, /* under way with a peer */
	KEEL_PENDING_RECEIVE, /* posted */
	KEEL_PENDING_MESSAGE, /* unexpected */
	KEEL_PENDING_CLASSES,
};

struct keel_pending {
	enum keel_pending_class class;
	const char *kind, *state;
	const void *source; /* as in a keel_peer, and so a secret; NULL for any */
	bool tagged;
	bool described; /* or else its tag and size were not kept */
	uint64_t tag, ignore, size;
	uint32_t age;	/* in ticks */
	uint64_t order; /* among those of one class and age, the lowest is the oldest */
};

struct keel_pending_walk {
	/* NULL for a walk that only stamps. */
	void (*visit)(struct keel_pending_walk *walk, const struct keel_pending *pending);
	uint64_t now;
};

/* The peer's sends, RMA and matched receives, and what is served for it. */
void keel_pending_walk_peer(struct keel_pending_walk *walk, struct keel_endpoint_peer *peer);

/*
 * The posted receives and unexpected messages of the untagged and the tagged matcher. A receive
 * that names no source is reported with `only_source`, which may be NULL.
 */
void keel_pending_walk_matchers(struct keel_pending_walk *walk, struct keel_matcher matchers[2],
				const void *only_source);

/* All matchers that the endpoint's messages go to. */
void keel_pending_walk_matching(struct keel_pending_walk *walk, struct keel_endpoint *endpoint);

/* Stamps all that the endpoint has. */
void keel_pending_stamp(struct keel_endpoint *endpoint);

#endif
