/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of keel's CM, as its debug log reports them. */
#ifndef FAULTS_TRACE_H
#define FAULTS_TRACE_H

#include "harness.h"

struct cm_step {
	fi_addr_t peer;
	bool bulk_lane;
	unsigned int epoch;
	char event[32], state[32], next_state[32];
};

/*
 * Has each step with a peer of the address vector passed to the observer, until the next call. It
 * may run in keel's service thread. The domain's lock is held, so it must not call libfabric.
 */
void observe_cm(void (*observer)(const struct cm_step *step));

/*
 * Both ranks: connects them on the ports that keel solicits first. Left alone, it soon solicits on
 * all the others too, and a keel-sim that was kept from running may deliver those in any order.
 */
void connect_on_first_choice(struct endpoint *endpoint);

/* The observer that does so, for a case that makes its own first contact. */
void deliver_solicits(const struct cm_step *step);

#endif
