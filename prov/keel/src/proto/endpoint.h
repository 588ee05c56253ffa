/* SPDX-License-Identifier: BSD-2-Clause */
/* Starts and stops an endpoint's protocols. Every function needs the lock borrowed. */
#ifndef KEEL_PROTO_ENDPOINT_H
#define KEEL_PROTO_ENDPOINT_H

#include "proto/types.h"

/* Opens the resources, which gives the endpoint its address. */
int keel_endpoint_open(struct keel_endpoint *endpoint);

/* From now on it is progressed. */
void keel_endpoint_enable(struct keel_endpoint *endpoint);

/*
 * Before a close: delivers what has been accepted to every live peer. It lets go of the lock.
 * Returns 0, or the negative error of a peer that was lost before it had everything.
 */
int keel_endpoint_flush(struct keel_endpoint *endpoint);
void keel_endpoint_close(struct keel_endpoint *endpoint);

/* After a change of the default flags or the counters. */
void keel_endpoint_choose_paths(struct keel_endpoint *endpoint);

#endif
