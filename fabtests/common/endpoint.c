/* SPDX-License-Identifier: BSD-2-Clause */
#include "endpoint.h"

#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>

#include "check.h"
#include "gpu.h"
#include "group.h"
#include "path.h"

struct endpoint *open_endpoints;

struct fi_info *hints_create(const struct setup *setup)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK(hints);
	hints->caps = (BASE_CAPS & ~setup->without_caps) | setup->caps;
	if (setup->type == FI_EP_MSG)
		hints->caps &= ~FI_DIRECTED_RECV;
	hints->addr_format = setup->address_format;
	hints->ep_attr->type = setup->type ? setup->type : FI_EP_RDM;
	if (setup->shared_contexts)
		hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | setup->order;
	hints->tx_attr->op_flags = setup->send_flags;
	hints->rx_attr->op_flags = setup->receive_flags;
	hints->domain_attr->threading = setup->thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress =
		setup->automatic_progress ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = setup->av_type;
	hints->domain_attr->mr_mode = setup->mr_mode;
	hints->fabric_attr->prov_name = strdup(options.provider);
	return hints;
}

struct fi_info *hints_for_buffers(const struct setup *setup)
{
	struct fi_info *hints = hints_create(setup);

	if (on_gpu() && !gpu_count())
		skip("needs a GPU");
	if (on_gpu() || (setup->caps & FI_HMEM)) {
		hints->caps |= FI_HMEM;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	return hints;
}

int get_info(uint32_t version, const struct fi_info *hints, struct fi_info **info)
{
	/* The providers that use IP sockets are kept on the loopback interface. */
	if (!options.keel && strcmp(options.provider, "shm") != 0)
		return fi_getinfo(version, LOOPBACK, NULL, FI_SOURCE, hints, info);
	return fi_getinfo(version, NULL, NULL, 0, hints, info);
}

static void find_info(struct endpoint *endpoint)
{
	const struct setup *setup = &endpoint->setup;
	struct fi_info *hints = hints_for_buffers(setup);
	int result = setup->node ? fi_getinfo(API_VERSION, setup->node, setup->service, FI_SOURCE,
					      hints, &endpoint->info)
				 : get_info(API_VERSION, hints, &endpoint->info);

	if (result == -FI_ENODATA) {
		require_feature(!setup->caps, fi_tostr(&setup->caps, FI_TYPE_CAPS));
		require_feature(!setup->order, fi_tostr(&setup->order, FI_TYPE_MSG_ORDER));
		require_feature(!setup->thread_safe, "FI_THREAD_SAFE");
		require_feature(!setup->send_flags, fi_tostr(&setup->send_flags, FI_TYPE_OP_FLAGS));
	}
	if (result)
		FAIL("fi_getinfo finds no %s (%s); is FI_PROVIDER_PATH right?", options.provider,
		     fi_strerror(-result));
	fi_freeinfo(hints);
}

static void open_domain(struct endpoint *endpoint)
{
	const struct endpoint *owner = endpoint->setup.domain_of;

	if (owner) {
		endpoint->fabric = owner->fabric;
		endpoint->domain = owner->domain;
		return;
	}
	CHECK_OK(fi_fabric(endpoint->info->fabric_attr, &endpoint->fabric, NULL));
	endpoint_own(endpoint, &endpoint->fabric->fid);
	CHECK_OK(fi_domain(endpoint->fabric, endpoint->info, &endpoint->domain, NULL));
	endpoint_own(endpoint, &endpoint->domain->fid);
}

static void open_av(struct endpoint *endpoint)
{
	struct fi_av_attr attributes = {.type = endpoint->setup.av_type,
					.name = endpoint->setup.av_name,
					.flags = endpoint->setup.av_flags};

	if (endpoint->setup.av_of) {
		endpoint->av = endpoint->setup.av_of->av;
		return;
	}
	CHECK_OK(fi_av_open(endpoint->domain, &attributes, &endpoint->av, NULL));
	endpoint_own(endpoint, &endpoint->av->fid);
}

static void open_eq(struct endpoint *endpoint)
{
	CHECK_OK(fi_eq_open(endpoint->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC},
			    &endpoint->eq, NULL));
	endpoint_own(endpoint, &endpoint->eq->fid);
}

static void open_cq(struct endpoint *endpoint)
{
	const struct setup *setup = &endpoint->setup;
	struct fi_cq_attr attributes = {
		.format = setup->cq_format, .size = setup->cq_size, .wait_obj = setup->wait};
	int result;

	if (setup->cq_of) {
		endpoint->cq = setup->cq_of->cq;
		return;
	}
	result = fi_cq_open(endpoint->domain, &attributes, &endpoint->cq, NULL);
	require_feature(result != -FI_ENOSYS || !setup->wait, "this wait object");
	CHECK_OK(result);
	endpoint_own(endpoint, &endpoint->cq->fid);
}

static void bind_cntrs(struct endpoint *endpoint)
{
	for (size_t bit = 0; bit < COUNT_OF(endpoint->cntrs); bit++) {
		struct fi_cntr_attr attributes = {.events = FI_CNTR_EVENTS_COMP,
						  .wait_obj = endpoint->setup.wait};

		if (!(endpoint->setup.counted >> bit & 1))
			continue;
		CHECK_OFFERED(
			fi_cntr_open(endpoint->domain, &attributes, &endpoint->cntrs[bit], NULL),
			"counters");
		endpoint_own(endpoint, &endpoint->cntrs[bit]->fid);
		CHECK_OK(fi_ep_bind(endpoint->ep, &endpoint->cntrs[bit]->fid, 1ULL << bit));
	}
}

static void open_ep(struct endpoint *endpoint)
{
	const struct setup *setup = &endpoint->setup;
	struct address *own = &endpoint->addresses[rank];

	CHECK_OK(fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL));
	CHECK_OK(fi_ep_bind(endpoint->ep, endpoint->eq ? &endpoint->eq->fid : &endpoint->av->fid,
			    0));
	CHECK_OK(fi_ep_bind(endpoint->ep, &endpoint->cq->fid,
			    setup->cq_directions |
				    (setup->selective ? FI_SELECTIVE_COMPLETION : 0)));
	bind_cntrs(endpoint);
	if (setup->before_enable)
		setup->before_enable(endpoint);
	CHECK_OK(fi_enable(endpoint->ep));
	own->length = sizeof(own->bytes);
	CHECK_OK(fi_getname(&endpoint->ep->fid, own->bytes, &own->length));
	if (options.keel)
		CHECK_OK(fi_open_ops(&endpoint->ep->fid, FI_KEEL_OPS, 0, (void **)&endpoint->keel,
				     NULL));
}

struct endpoint *endpoint_open(const struct setup *setup)
{
	struct endpoint *endpoint = allocate(sizeof(*endpoint));

	endpoint->setup = *setup;
	if (!setup->av_type)
		endpoint->setup.av_type = FI_AV_TABLE;
	if (!setup->cq_format)
		endpoint->setup.cq_format = FI_CQ_FORMAT_TAGGED;
	if (!setup->cq_directions)
		endpoint->setup.cq_directions = FI_TRANSMIT | FI_RECV;
	for (int peer = 0; peer < MAX_RANKS; peer++)
		endpoint->peers[peer] = FI_ADDR_NOTAVAIL;

	endpoint->info = setup->info;
	if (!endpoint->info)
		find_info(endpoint);
	open_domain(endpoint);
	if (setup->type == FI_EP_MSG)
		open_eq(endpoint);
	else
		open_av(endpoint);
	open_cq(endpoint);
	open_ep(endpoint);
	endpoint->next = open_endpoints;
	open_endpoints = endpoint;
	return endpoint;
}

void endpoint_own(struct endpoint *endpoint, struct fid *object)
{
	CHECK(endpoint->owned_count < COUNT_OF(endpoint->owned));
	endpoint->owned[endpoint->owned_count++] = object;
}

void endpoint_exchange(struct endpoint *endpoint)
{
	gather(&endpoint->addresses[rank], endpoint->addresses, sizeof(struct address));
}

void endpoint_insert(struct endpoint *endpoint, int peer)
{
	CHECK_RETURNS(fi_av_insert(endpoint->av, endpoint->addresses[peer].bytes, 1,
				   &endpoint->peers[peer], 0, NULL),
		      1);
}

struct endpoint *endpoint_start(const struct setup *setup)
{
	struct endpoint *endpoint = endpoint_open(setup);

	endpoint_exchange(endpoint);
	for (int peer = 0; peer < ranks; peer++)
		endpoint_insert(endpoint, peer);
	barrier();
	return endpoint;
}

void endpoint_close(struct endpoint *endpoint)
{
	struct endpoint **place = &open_endpoints;

	while (*place != endpoint)
		place = &(*place)->next;
	*place = endpoint->next;

	path_check(endpoint);
	CHECK_OK(fi_close(&endpoint->ep->fid));
	if (!endpoint->setup.domain_of)
		registrations_end(endpoint->domain);
	while (endpoint->owned_count)
		CHECK_OK(fi_close(endpoint->owned[--endpoint->owned_count]));
	fi_freeinfo(endpoint->info);
	free(endpoint);
}

void endpoint_finish_all(void)
{
	/* Between the barriers all traffic has ended, and no peer has closed yet. */
	barrier();
	for (struct endpoint *endpoint = open_endpoints; endpoint; endpoint = endpoint->next)
		path_check(endpoint);
	barrier();
	while (open_endpoints)
		endpoint_close(open_endpoints);
}
