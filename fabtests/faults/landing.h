/* SPDX-License-Identifier: BSD-2-Clause */
/* A target that wipes what lands in its region, so that any byte which is written twice shows. */
#ifndef FAULTS_LANDING_H
#define FAULTS_LANDING_H

#include "fabric.h"

enum {
	INITIATOR,
	TARGET,
};

struct landing {
	struct endpoint *endpoint;
	struct region *region;
	struct message message;
	struct transfer *write; /* the initiator's */
	size_t wiped;		/* the target's */
};

/* Both ranks: connects them, for one write of the message that fills the region. */
struct landing landing_prepare(const struct message *message);

/* The initiator. */
void landing_write(struct landing *landing);

/* The target: checks and wipes what has landed, until that is at least so much. */
void landing_follow(struct landing *landing, size_t least);

/* Both ranks: the rest lands, the write succeeds, and no byte has come twice. */
void landing_finish(struct landing *landing);

#endif
