/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared contexts. An endpoint sends through its own worker anyway, so a transmit context is only a
 * name. A receive context is an endpoint without a worker, whose receives its members match.
 */
#include <stdlib.h>

#include "api/ep.h"
#include "api/limits.h"
#include "api/unsupported.h"
#include "proto/endpoint.h"

struct keel_stx {
	struct fid_stx fid;
	struct keel_domain *domain;
	atomic_size_t users;
};

static int stx_close(struct fid *fid)
{
	struct keel_stx *stx = container_of(fid, struct keel_stx, fid.fid);

	if (atomic_load(&stx->users))
		return -FI_EBUSY;
	atomic_fetch_sub(&stx->domain->users, 1);
	free(stx);
	return 0;
}

int keel_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		  void *context)
{
	static struct fi_ops fid_ops = KEEL_FID_OPS(stx_close, keel_no_bind, keel_no_control);
	struct keel_stx *stx;

	if (!result || (attr && (attr->caps & ~KEEL_CAPS)))
		return -FI_EINVAL;
	stx = calloc(1, sizeof(*stx));
	if (!stx)
		return -FI_ENOMEM;
	stx->fid = (struct fid_stx){.fid = {FI_CLASS_STX_CTX, context, &fid_ops}};
	stx->domain = keel_domain_of(domain);
	atomic_fetch_add(&stx->domain->users, 1);
	*result = &stx->fid;
	return 0;
}

static int srx_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *srx = keel_ep_behind(fid);
	bool is_used;

	keel_lock_acquire(keel_ep_lock(srx));
	is_used = srx->members;
	if (!is_used)
		keel_receiver_close(&srx->endpoint);
	keel_lock_release(keel_ep_lock(srx));
	if (is_used)
		return -FI_EBUSY;
	keel_ep_destroy(srx);
	return 0;
}

static struct fi_ops_msg receive_ops;
static struct fi_ops_tagged tagged_receive_ops;

static void fill_tables(void)
{
	receive_ops = keel_msg_ops;
	tagged_receive_ops = keel_tagged_ops;
	keel_refuse_sends(&receive_ops, &tagged_receive_ops);
}

int keel_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
		  void *context)
{
	KEEL_UNCANCELLABLE;
	static struct fi_ops fid_ops = KEEL_FID_OPS(srx_close, keel_no_bind, keel_ep_control);
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct keel_ep *srx;

	if (!result || (attr && (attr->caps & ~KEEL_CAPS)))
		return -FI_EINVAL;
	srx = keel_ep_create(keel_domain_of(domain), &(struct fi_info){.rx_attr = attr}, false);
	if (!srx)
		return -FI_ENOMEM;
	if (!keel_receiver_open(&srx->endpoint)) {
		keel_ep_destroy(srx);
		return -FI_ENOMEM;
	}
	pthread_once(&once, fill_tables);
	srx->endpoint.fid = (struct fid_ep){
		.fid = {FI_CLASS_SRX_CTX, context, &fid_ops},
		.ops = &keel_ep_ops,
		.cm = &keel_ep_cm_ops,
		.msg = &receive_ops,
		.rma = &keel_no_rma_ops,
		.tagged = &tagged_receive_ops,
		.atomic = &keel_no_atomic_ops,
	};
	srx->endpoint.receive_flags = srx->receive_op_flags;
	srx->enabled = FI_RECV;
	*result = &srx->endpoint.fid;
	return 0;
}

int keel_shared_bind(struct keel_ep *ep, struct fid *context)
{
	struct keel_stx *stx = container_of(context, struct keel_stx, fid.fid);
	struct keel_ep *srx;

	if (context->fclass == FI_CLASS_STX_CTX) {
		if (ep->has_stx || stx->domain != ep->domain)
			return -FI_EINVAL;
		ep->has_stx = true;
		/* Sandia OpenSHMEM binds one to an ordinary endpoint, and closes it first. */
		if (ep->shares_sends) {
			ep->stx = stx;
			atomic_fetch_add(&stx->users, 1);
		}
		return 0;
	}
	srx = keel_ep_behind(context);
	if (ep->srx || srx->domain != ep->domain)
		return -FI_EINVAL;
	if (!ep->shares_receives) {
		keel_report("an endpoint takes a shared receive context only if it was opened with "
			    "ep_attr->rx_ctx_cnt set to FI_SHARED_CONTEXT");
		return -FI_EINVAL;
	}
	ep->srx = srx;
	srx->members++;
	return 0;
}

void keel_shared_unbind(struct keel_ep *ep)
{
	if (ep->stx)
		atomic_fetch_sub(&ep->stx->users, 1);
	if (ep->srx)
		ep->srx->members--;
}
