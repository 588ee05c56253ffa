/* SPDX-License-Identifier: BSD-2-Clause */
#include "contexts.h"

#include <rdma/fi_cm.h>

struct scalable scalable_start(const struct setup *setup)
{
	struct scalable scalable = {.base = endpoint_start(setup)};
	struct fi_av_attr attributes = {.type = FI_AV_TABLE, .rx_ctx_bits = CONTEXT_BITS};
	struct address own = {.length = sizeof(own.bytes)}, all[MAX_RANKS];
	struct fi_info *info = fi_dupinfo(scalable.base->info);

	require_feature(info->domain_attr->max_ep_rx_ctx >= CONTEXTS, "scalable endpoints");
	info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = CONTEXTS;
	CHECK_OK(fi_av_open(scalable.base->domain, &attributes, &scalable.av, NULL));
	endpoint_own(scalable.base, &scalable.av->fid);
	CHECK_OK(fi_scalable_ep(scalable.base->domain, info, &scalable.ep, NULL));
	endpoint_own(scalable.base, &scalable.ep->fid);
	CHECK_OK(fi_scalable_ep_bind(scalable.ep, &scalable.av->fid, 0));
	CHECK_OK(fi_enable(scalable.ep));
	CHECK_OK(fi_getname(&scalable.ep->fid, own.bytes, &own.length));
	gather(&own, all, sizeof(own));
	for (int peer = 0; peer < ranks; peer++)
		CHECK_RETURNS(fi_av_insert(scalable.av, all[peer].bytes, 1, &scalable.peers[peer],
					   0, NULL),
			      1);
	fi_freeinfo(info);
	return scalable;
}

struct endpoint *context_open(const struct scalable *scalable, int index, uint64_t direction)
{
	const struct endpoint *base = scalable->base;
	struct fi_cq_attr attributes = {.format = base->setup.cq_format,
					.wait_obj = base->setup.wait};
	struct endpoint *context = allocate(sizeof(*context));

	*context = (struct endpoint){.setup = base->setup,
				     .info = fi_dupinfo(base->info),
				     .fabric = base->fabric,
				     .domain = base->domain,
				     .av = scalable->av,
				     .keel = base->keel,
				     .next = open_endpoints};
	if (direction == FI_TRANSMIT)
		CHECK_OK(fi_tx_context(scalable->ep, index, NULL, &context->ep, NULL));
	else
		CHECK_OK(fi_rx_context(scalable->ep, index, NULL, &context->ep, NULL));
	CHECK_OK(fi_cq_open(base->domain, &attributes, &context->cq, NULL));
	endpoint_own(context, &context->cq->fid);
	CHECK_OK(fi_ep_bind(context->ep, &context->cq->fid, direction));
	CHECK_OK(fi_enable(context->ep));
	context_aim(context, scalable, 0);
	open_endpoints = context;
	return context;
}

void context_aim(struct endpoint *context, const struct scalable *scalable, int index)
{
	for (int peer = 0; peer < ranks; peer++)
		context->peers[peer] = fi_rx_addr(scalable->peers[peer], index, CONTEXT_BITS);
}
