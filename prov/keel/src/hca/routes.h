/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A port's address handles for datagrams. Making one is a system call, and on RoCE it takes a
 * second, with the lock held, to learn that a neighbour does not answer.
 */
#ifndef KEEL_HCA_ROUTES_H
#define KEEL_HCA_ROUTES_H

#include "hca/port.h"

#define KEEL_ROUTES 64

struct keel_route {
	struct ibv_ah *handle;
	struct keel_location remote;
	bool failed;
	enum {
		KEEL_ROUTE_WAITS, /* until its expiry, if it has failed */
		KEEL_ROUTE_EXCUSED,
		KEEL_ROUTE_HAS_HAD_ITS_EXCUSE,
	} turn;
	unsigned int sends; /* in flight; the caller counts them */
	uint64_t expiry;
};

struct keel_routes {
	struct keel_route table[KEEL_ROUTES];
	struct keel_hca *hca;
};

/* NULL if there is no way for now. Some route must have no send in flight. */
struct keel_route *keel_routes_find(struct keel_routes *routes, const struct keel_port *port,
				    const struct keel_location *remote);

/* Something has come from there, so a failed route is worth another try. */
void keel_routes_heard_from(struct keel_routes *routes, const struct keel_location *remote);

void keel_routes_forget(struct keel_routes *routes);

#endif
