/* SPDX-License-Identifier: BSD-2-Clause */
/* What cm.c and cm_route.c share. */
#ifndef SIM_CM_H
#define SIM_CM_H

#include "kernel/kernel.h"

#include <rdma/rdma_user_cm.h>

enum cm_state {
	IDLE,
	LISTENING,
	REQUESTING,
	REQUESTED,
	ACCEPTED,
	RESPONDED,
	CONNECTED,
	ENDED
};

struct cm_id {
	uint32_t number;
	uint64_t user_id;
	struct file *file;
	uint32_t events_read;
	enum cm_state state;
	struct sockaddr_in6 source, destination; /* or sockaddr_in: the port is at the same place */
	bool owns_port;
	struct port *port, *remote_port;
	struct cm_id *peer;
	struct cm_id *listener; /* until the application has read of this id */
	uint32_t psn, remote_psn;
	struct rdma_ucm_conn_param mine, theirs;
	uint8_t retry_count;
};

/* cm_route.c */
bool cm_is_wildcard(const struct sockaddr_in6 *address);
bool cm_is_loopback(const struct sockaddr_in6 *address);
struct port *cm_first_active_port(const struct host *host);
void cm_query_route(const struct cm_id *id, struct rdma_ucm_query_route_resp *response);
int cm_describe_qp(const struct cm_id *id, uint32_t state, struct ib_uverbs_qp_attr *attributes);

#endif
