/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The SRQ's buffers. By default there is a window of them for each peer: for the first 16 as they
 * connect, since a burst is over before buffers could be added, and for more on demand.
 */
#ifndef KEEL_HCA_SRQ_H
#define KEEL_HCA_SRQ_H

#include "hca/queues.h"

/* Sizes the SRQ, and registers its first buffers. Sets errno if it fails. */
bool keel_srq_allocate(struct keel_queues *queues, const struct keel_queues_attr *attr);
void keel_srq_free(struct keel_queues *queues);

/* After a queue pair was made: adds its buffers, and arms. True if there are more now. */
bool keel_srq_follow_senders(struct keel_queues *queues);

/* Asks for the limit event: for when it is time to grow, or else for when the buffers run out. */
void keel_srq_arm(struct keel_queues *queues);

enum keel_srq_news {
	KEEL_SRQ_RAN_OUT,
	KEEL_SRQ_GREW, /* and is armed again */
	KEEL_SRQ_STAYS,
};

enum keel_srq_news keel_srq_limit_reached(struct keel_queues *queues);

#endif
