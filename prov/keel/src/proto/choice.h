/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses between two copies through the ring and a rendezvous by cross-memory attach (CMA), for
 * same-node messages just above the eager limit. Which is faster depends on the processor, the
 * kernel, the distance between the cores and the application. So a receiver times each sender's
 * messages, and tells it which sizes to send eagerly. Either way works at any time.
 */
#ifndef KEEL_PROTO_CHOICE_H
#define KEEL_PROTO_CHOICE_H

#include "base/compiler.h"

/*
 * Each class of sizes ends at a power of two. The last bounds what a sender adds to a full budget.
 */
#define KEEL_CHOICE_CLASSES 3
#define KEEL_CHOICE_FLOOR ((size_t)32 << 10)
#define KEEL_CHOICE_CEILING (KEEL_CHOICE_FLOOR << KEEL_CHOICE_CLASSES)

/* One class from one sender. It starts as all zeroes. Times are in nanoseconds. */
struct keel_choice {
	uint32_t cma_time; /* of a message as long as KEEL_CHOICE_CEILING */
	int32_t credit;	   /* what copying may lose against that before it is given up */
	uint16_t copied;   /* messages since CMA was last timed */
	bool copies;
};

/* For a length above the floor, and up to the ceiling. */
KEEL_INLINE unsigned int keel_choice_class(size_t length)
{
	return 63 - __builtin_clzll((length - 1) / KEEL_CHOICE_FLOOR);
}

void keel_choice_note_cma(struct keel_choice *choice, size_t length, uint64_t time);
void keel_choice_note_copy(struct keel_choice *choice, size_t length, uint64_t time);

/* A sender was not polling during its rendezvous, and so would have held up a copy. */
void keel_choice_note_absence(struct keel_choice *choice);

#endif
