/* SPDX-License-Identifier: BSD-2-Clause */
/* From rdma_cm's addresses to ports, path records and QP attributes. */
#include "kernel/cm.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#define ACK_TIMEOUT 18
#define RNR_TIMER 12
#define HOP_LIMIT 64

static uint32_t ipv4_of(const struct sockaddr_in6 *address)
{
	struct sockaddr_in ipv4;

	memcpy(&ipv4, address, sizeof(ipv4));
	return ntohl(ipv4.sin_addr.s_addr);
}

bool cm_is_wildcard(const struct sockaddr_in6 *address)
{
	return address->sin6_family == AF_INET ? !ipv4_of(address)
					       : IN6_IS_ADDR_UNSPECIFIED(&address->sin6_addr);
}

bool cm_is_loopback(const struct sockaddr_in6 *address)
{
	return address->sin6_family == AF_INET ? ipv4_of(address) >> 24 == IN_LOOPBACKNET
					       : IN6_IS_ADDR_LOOPBACK(&address->sin6_addr);
}

struct port *cm_first_active_port(const struct host *host)
{
	for (unsigned int i = 0; i < host->adapter_count; i++)
		for (unsigned int j = 0; j < host->adapters[i]->port_count; j++)
			if (host->adapters[i]->ports[j].state == IBV_PORT_ACTIVE &&
			    !host->adapters[i]->death)
				return &host->adapters[i]->ports[j];
	return NULL;
}

/* The newest kind of address that both ports have; on InfiniBand there is only one. */
static int gid_index(const struct port *port, const struct port *other)
{
	int best = 0;

	for (int i = 0; i < MAX_GIDS; i++)
		for (int j = 0; j < MAX_GIDS; j++)
			if (port->gids[i].version &&
			    port->gids[i].version == other->gids[j].version)
				best = i;
	return best;
}

void cm_query_route(const struct cm_id *id, struct rdma_ucm_query_route_resp *response)
{
	const struct port *port = id->port, *remote = id->remote_port ? id->remote_port : port;
	struct ib_user_path_rec *path = &response->ib_route[0];

	response->src_addr = id->source;
	response->dst_addr = id->destination;
	response->ibdev_index = UINT32_MAX;
	if (!port)
		return;
	response->node_guid = htobe64(port->adapter->guid);
	response->port_num = port->number;
	response->num_paths = id->remote_port != NULL;
	memcpy(path->sgid, &port->gids[gid_index(port, remote)].address, sizeof(path->sgid));
	memcpy(path->dgid, &remote->gids[gid_index(remote, port)].address, sizeof(path->dgid));
	path->slid = htobe16(port->lid);
	path->dlid = htobe16(remote->lid);
	path->pkey = htobe16(port->pkeys[0]);
	path->mtu = MIN(port_mtu_code(port), port_mtu_code(remote));
	path->reversible = path->numb_path = 1;
}

int cm_describe_qp(const struct cm_id *id, uint32_t state, struct ib_uverbs_qp_attr *attributes)
{
	const struct port *port = id->port, *remote = id->remote_port;

	if (!port || (state != IBV_QPS_INIT && !remote))
		return EINVAL;
	attributes->qp_state = state;
	attributes->port_num = port->number;
	if (state == IBV_QPS_INIT) {
		attributes->qp_attr_mask =
			IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
		attributes->qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	} else if (state == IBV_QPS_RTR) {
		attributes->qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
					   IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		attributes->path_mtu = MIN(port_mtu_code(port), port_mtu_code(remote));
		attributes->dest_qp_num = id->theirs.qp_num;
		attributes->rq_psn = id->remote_psn;
		attributes->max_dest_rd_atomic = id->mine.responder_resources;
		attributes->min_rnr_timer = RNR_TIMER;
		attributes->ah_attr = (struct ib_uverbs_ah_attr){
			.grh = {.sgid_index = gid_index(port, remote), .hop_limit = HOP_LIMIT},
			.dlid = remote->lid,
			.is_global = port_is_roce(port),
			.port_num = port->number,
		};
		memcpy(attributes->ah_attr.grh.dgid, &remote->gids[gid_index(remote, port)].address,
		       sizeof(struct in6_addr));
	} else {
		attributes->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
					   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					   IBV_QP_MAX_QP_RD_ATOMIC;
		attributes->sq_psn = id->psn;
		attributes->timeout = ACK_TIMEOUT;
		attributes->retry_cnt = id->retry_count;
		attributes->rnr_retry = MIN(id->theirs.rnr_retry_count, 7);
		attributes->max_rd_atomic = id->mine.initiator_depth;
	}
	return 0;
}
