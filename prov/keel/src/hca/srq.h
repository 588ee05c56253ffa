/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The SRQ's buffers. By default there are at first enough for one peer's window. More are added
 * when half of them are in use, until there is a window for each queue pair.
 */
#ifndef KEEL_HCA_SRQ_H
#define KEEL_HCA_SRQ_H

#include "hca/queues.h"

/* Sizes the SRQ, and registers its first buffers. Sets errno if it fails. */
bool keel_srq_allocate(struct keel_queues *queues, const struct keel_queues_attr *attr);
void keel_srq_free(struct keel_queues *queues);

/* Asks for the limit event: for when it is time to grow, or else for when the buffers run out. */
void keel_srq_arm(struct keel_queues *queues);

enum keel_srq_news {
	KEEL_SRQ_RAN_OUT,
	KEEL_SRQ_GREW, /* and is armed again */
	KEEL_SRQ_STAYS,
};

enum keel_srq_news keel_srq_limit_reached(struct keel_queues *queues);

#endif
