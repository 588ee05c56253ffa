/* SPDX-License-Identifier: BSD-2-Clause */
/* A control call refuses NULL where it needs a pointer, and changes nothing. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>

#include "harness.h"

#define CHECK_INVALID(call)                      \
	do {                                     \
		step("%s", #call);               \
		CHECK_RETURNS(call, -FI_EINVAL); \
	} while (0)

/* Closing at the end shows that none of these has left an object behind. */
CASE(null_arguments, opening, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct fid_domain *domain = endpoint->domain;
	struct fid_fabric *fabric = endpoint->fabric;
	struct fi_info *info = endpoint->info;
	void *result = &(void *){NULL};

	CHECK_INVALID(fi_fabric(info->fabric_attr, NULL, NULL));
	CHECK_INVALID(fi_domain(fabric, NULL, result, NULL));
	CHECK_INVALID(fi_domain(fabric, info, NULL, NULL));
	CHECK_INVALID(fi_eq_open(fabric, NULL, result, NULL));
	CHECK_INVALID(fi_eq_open(fabric, &(struct fi_eq_attr){0}, NULL, NULL));
	CHECK_INVALID(fi_av_open(domain, NULL, result, NULL));
	CHECK_INVALID(fi_av_open(domain, &(struct fi_av_attr){0}, NULL, NULL));
	CHECK_INVALID(fi_cq_open(domain, NULL, result, NULL));
	CHECK_INVALID(fi_cq_open(domain, &(struct fi_cq_attr){0}, NULL, NULL));
	CHECK_INVALID(fi_cntr_open(domain, NULL, result, NULL));
	CHECK_INVALID(fi_cntr_open(domain, &(struct fi_cntr_attr){0}, NULL, NULL));
	CHECK_INVALID(fi_endpoint(domain, NULL, result, NULL));
	CHECK_INVALID(fi_endpoint(domain, info, NULL, NULL));
	CHECK_INVALID(fi_mr_reg(domain, info, sizeof(*info), FI_SEND, 0, 0, 0, NULL, NULL));
	CHECK_INVALID(fi_mr_regv(domain, NULL, 1, FI_SEND, 0, 0, 0, result, NULL));
	CHECK_INVALID(fi_mr_regattr(domain, NULL, 0, result));
	if (info->nic)
		CHECK_INVALID(fi_control(&info->nic->fid, FI_DUP, NULL));
}

static void bind_nothing(struct endpoint *endpoint)
{
	CHECK_INVALID(fi_ep_bind(endpoint->ep, NULL, 0));
}

CASE(null_arguments, endpoints_and_addresses, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.before_enable = bind_nothing));
	struct fid *ep = &endpoint->ep->fid;
	size_t length = ADDRESS_LIMIT;
	char room[ADDRESS_LIMIT];
	uint64_t value;
	void *ops;

	CHECK_INVALID(fi_getname(ep, room, NULL));
	CHECK_INVALID(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, NULL));
	CHECK_INVALID(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, NULL, &length));
	CHECK_INVALID(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, NULL, sizeof(size_t)));
	CHECK_INVALID(fi_control(ep, FI_GETOPSFLAG, NULL));
	CHECK_INVALID(fi_control(ep, FI_SETOPSFLAG, NULL));
	CHECK_INVALID(fi_open_ops(ep, NULL, 0, &ops, NULL));
	CHECK_INVALID(fi_open_ops(ep, FI_KEEL_OPS, 0, NULL, NULL));
	CHECK_INVALID(endpoint->keel->counter(NULL, "connections", &value));
	CHECK_INVALID(endpoint->keel->counter(endpoint->ep, NULL, &value));
	CHECK_INVALID(endpoint->keel->counter(endpoint->ep, "connections", NULL));
	CHECK_INVALID(endpoint->keel->peer(NULL, 0, &(struct fi_keel_peer){0}));
	CHECK_INVALID(endpoint->keel->peer(endpoint->ep, 0, NULL));

	CHECK_INVALID(fi_av_insert(endpoint->av, NULL, 1, &value, 0, NULL));
	CHECK_INVALID(fi_av_remove(endpoint->av, NULL, 1, 0));
	CHECK_INVALID(fi_av_lookup(endpoint->av, 0, room, NULL));
	CHECK(!fi_av_straddr(endpoint->av, NULL, room, &length));
	CHECK(!fi_av_straddr(endpoint->av, endpoint->addresses[0].bytes, room, NULL));
	send_marker(endpoint, rank);
	receive_marker(endpoint, rank);
}

CASE(null_arguments, domains_and_regions, .ranks = 1, .keel_only = true)
{
	struct fid_domain *domain = endpoint_start(SETUP(.caps = FI_RMA))->domain;
	uint8_t raw[sizeof(uint64_t)] = {0};
	size_t size = sizeof(raw);
	struct fid_mr *region;
	uint64_t value = 0;

	CHECK_INVALID(fi_domain_bind(domain, NULL, 0));
	CHECK_INVALID(fi_query_atomic(domain, FI_INT64, FI_SUM, NULL, 0));
	CHECK_INVALID(fi_control(&domain->fid, FI_MAP_RAW_MR, NULL));
	CHECK_INVALID(fi_mr_map_raw(domain, 0, NULL, size, &value, 0));
	CHECK_INVALID(fi_mr_map_raw(domain, 0, raw, size, NULL, 0));

	CHECK_OK(fi_mr_reg(domain, &value, sizeof(value), REMOTE_ACCESS, 0, 0, 0, &region, NULL));
	CHECK_INVALID(fi_mr_bind(region, NULL, FI_REMOTE_WRITE));
	CHECK_INVALID(fi_control(&region->fid, FI_GET_RAW_MR, NULL));
	CHECK_INVALID(fi_mr_raw_attr(region, NULL, raw, &size, 0));
	CHECK_INVALID(fi_mr_raw_attr(region, &value, NULL, &size, 0));
	CHECK_INVALID(fi_mr_raw_attr(region, &value, raw, NULL, 0));
	/* Asking for the size needs no buffer. */
	size = 0;
	CHECK_RETURNS(fi_mr_raw_attr(region, NULL, NULL, &size, 0), -FI_ETOOSMALL);
	CHECK_EQUAL(size, sizeof(raw));
	CHECK_OK(fi_close(&region->fid));
}

CASE(null_arguments, queues_and_counters, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.wait = FI_WAIT_FD, .counted = FI_READ));
	struct transfer *receive = post_receive(endpoint, ANY_RANK, MESSAGE(.may_fail = true));
	struct fi_eq_attr attributes = {.flags = FI_WRITE, .wait_obj = FI_WAIT_FD};
	struct fid *objects[] = {&endpoint->cq->fid, &cntr_for(endpoint, FI_READ)->fid, NULL};
	struct fid_eq *eq;
	uint32_t event = 0;

	CHECK_INVALID(fi_trywait(endpoint->fabric, NULL, 1));
	CHECK_INVALID(fi_trywait(endpoint->fabric, objects, COUNT_OF(objects)));
	CHECK_OK(fi_eq_open(endpoint->fabric, &attributes, &eq, NULL));
	endpoint_own(endpoint, objects[2] = &eq->fid);
	for (size_t i = 0; i < COUNT_OF(objects); i++) {
		CHECK_INVALID(fi_control(objects[i], FI_GETWAIT, NULL));
		CHECK_INVALID(fi_control(objects[i], FI_GETWAITOBJ, NULL));
	}

	CHECK_INVALID(fi_control(objects[1], FI_GETOPSFLAG, NULL));
	CHECK_INVALID(fi_eq_write(eq, FI_NOTIFY, NULL, sizeof(event), 0));
	CHECK_RETURNS(fi_eq_write(eq, FI_NOTIFY, &event, sizeof(event), 0), sizeof(event));
	CHECK_INVALID(fi_eq_read(eq, &event, NULL, sizeof(event), 0));
	CHECK_INVALID(fi_eq_sread(eq, &event, NULL, sizeof(event), -1, 0));

	CHECK_OK(fi_cancel(&endpoint->ep->fid, &receive->operation));
	CHECK_INVALID(fi_cq_readerr(endpoint->cq, NULL, 0));
	await(&receive->operation);
	transfer_destroy(receive);
}
