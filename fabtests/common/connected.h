/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints of FI_EP_MSG between partners. The even rank listens on loopback, and the odd one
 * calls. */
#ifndef HARNESS_CONNECTED_H
#define HARNESS_CONNECTED_H

#include <rdma/fi_cm.h>

#include "endpoint.h"

#define CONNECTED(...) SETUP(.type = FI_EP_MSG, __VA_ARGS__)
#define EVENT_DATA_LIMIT 512

struct listener {
	struct fi_info *info; /* these four only at the even rank */
	struct fid_fabric *fabric;
	struct fid_eq *eq;
	struct fid_pep *pep;
	struct address name;
};

struct event {
	struct fid *fid;
	struct fi_info *info;
	size_t length;
	unsigned char data[EVENT_DATA_LIMIT];
};

/* All ranks. */
struct listener listener_start(const struct setup *setup);
void listener_close(struct listener *listener);

/* These drive progress while they wait, and fail the case on any other event. */
struct event await_event(struct fid_eq *eq, uint32_t kind);
struct event await_error(struct fid_eq *eq, int error);

/* Opens the endpoint for a request, and frees that. */
struct endpoint *endpoint_open_for(const struct setup *setup, struct fi_info *request);

/* Both partners. The other is `partner()` to the calls that name a peer. */
struct endpoint *endpoint_connect(struct listener *listener, const struct setup *setup);

/* All ranks: one connection, through a listener that is closed again. */
struct endpoint *endpoint_start_connected(const struct setup *setup);

#endif
