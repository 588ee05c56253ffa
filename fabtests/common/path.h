/* SPDX-License-Identifier: BSD-2-Clause */
/* What keel's counters and peer state say about the way that traffic took. */
#ifndef HARNESS_PATH_H
#define HARNESS_PATH_H

#include "endpoint.h"

/* These three are for keel only: see on_keel(). */
uint64_t counter(struct endpoint *endpoint, const char *name);
struct fi_keel_peer peer_state(struct endpoint *endpoint, int peer);
bool over_fabric(struct endpoint *endpoint, int connected_peer);

/* Whether FI_KEEL_DC puts every peer on DC, where RMA writes go by packets. */
bool all_on_dc(void);

/* Of device memory. */
uint64_t bytes_by_way(struct endpoint *endpoint, enum gpu_way way);

/* Packets sent through an adapter, by any driver. */
uint64_t fabric_packets(struct endpoint *endpoint);

/* Fails if the endpoint has used a path other than the one on the command line. */
void path_check(struct endpoint *endpoint);

/* All ranks: fails unless some checked endpoint has sent packets on the path. */
void path_check_used(void);

#endif
