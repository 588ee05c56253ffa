/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Scalable endpoints. The transmit and the receive context of each index are two halves of one
 * endpoint, which has an engine of its own. All are opened at once and last as long as the scalable
 * endpoint, since peers may send to a context before the application has opened it.
 */
#include <stdlib.h>

#include "api/call.h"
#include "api/ep.h"
#include "api/format.h"
#include "api/limits.h"
#include "api/unsupported.h"
#include "proto/endpoint.h"

struct scalable {
	struct keel_ep_handle handle;
	struct fi_ops_msg send_ops, receive_ops, no_ops;
	struct fi_ops_tagged tagged_send_ops, tagged_receive_ops, no_tagged_ops;
	uint64_t send_op_flags, receive_op_flags;
	size_t tx_count, rx_count, count;
	struct keel_resources *
		*resources; /* by index, for the first context to pass handshakes on */
	struct keel_ep_handle contexts[]; /* each with the fid of its receive half */
};

static struct scalable *scalable_of(struct fid *fid)
{
	return container_of(fid, struct scalable, handle.fid.fid);
}

static struct fid_ep *inner(struct fid_ep *fid)
{
	return &container_of(fid, struct keel_ep_handle, fid)->ep->endpoint.fid;
}

static ssize_t rx_recv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
		       fi_addr_t address, void *context)
{
	return keel_msg_ops.recv(inner(fid), buffer, length, descriptor, address, context);
}

static ssize_t rx_recvv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			size_t count, fi_addr_t address, void *context)
{
	return keel_msg_ops.recvv(inner(fid), parts, descriptors, count, address, context);
}

static ssize_t rx_recvmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	return keel_msg_ops.recvmsg(inner(fid), message, flags);
}

static ssize_t rx_trecv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			fi_addr_t address, uint64_t tag, uint64_t ignore, void *context)
{
	return keel_tagged_ops.recv(inner(fid), buffer, length, descriptor, address, tag, ignore,
				    context);
}

static ssize_t rx_trecvv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t address, uint64_t tag, uint64_t ignore,
			 void *context)
{
	return keel_tagged_ops.recvv(inner(fid), parts, descriptors, count, address, tag, ignore,
				     context);
}

static ssize_t rx_trecvmsg(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags)
{
	return keel_tagged_ops.recvmsg(inner(fid), message, flags);
}

static int context_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *ep = keel_ep_behind(fid);
	uint64_t direction = fid->fclass == FI_CLASS_TX_CTX ? FI_TRANSMIT : FI_RECV;

	if (keel_ep_is_inherited(ep))
		return 0;
	if (direction == FI_TRANSMIT)
		keel_triggers_drop(ep);
	keel_lock_acquire(keel_ep_lock(ep));
	keel_ep_unbind(ep, direction);
	keel_endpoint_finish(&ep->endpoint, direction == FI_TRANSMIT);
	ep->opened &= ~direction;
	keel_lock_release(keel_ep_lock(ep));
	return 0;
}

static struct fi_ops context_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = context_close,
	.bind = keel_ep_bind,
	.control = keel_ep_control,
	.ops_open = keel_ep_ops_open,
};

/* Marks one half of a context as open, and gives it its default flags. */
static int open_half(struct fid_ep *fid, int index, uint64_t direction, const uint64_t *op_flags)
{
	struct scalable *scalable = scalable_of(&fid->fid);
	bool sends = direction == FI_TRANSMIT, was_open;
	struct keel_ep *ep;

	if (fid->fid.fclass != FI_CLASS_SEP)
		return -FI_ENOSYS;
	if (index < 0 || (size_t)index >= (sends ? scalable->tx_count : scalable->rx_count))
		return -FI_EINVAL;
	ep = scalable->contexts[index].ep;
	keel_lock_acquire(keel_ep_lock(ep));
	was_open = ep->opened & direction;
	ep->opened |= direction;
	if (!was_open && sends)
		ep->send_op_flags =
			op_flags ? *op_flags & KEEL_SEND_OP_FLAGS : scalable->send_op_flags;
	else if (!was_open)
		ep->receive_op_flags =
			op_flags ? *op_flags & KEEL_RECEIVE_OP_FLAGS : scalable->receive_op_flags;
	keel_lock_release(keel_ep_lock(ep));
	return was_open ? -FI_EBUSY : 0;
}

int keel_tx_context(struct fid_ep *fid, int index, struct fi_tx_attr *attr, struct fid_ep **result,
		    void *context)
{
	int error = result ? open_half(fid, index, FI_TRANSMIT, attr ? &attr->op_flags : NULL)
			   : -FI_EINVAL;
	struct keel_endpoint *endpoint;

	if (error)
		return error;
	endpoint = &scalable_of(&fid->fid)->contexts[index].ep->endpoint;
	endpoint->orders_rma |= attr && (attr->msg_order & KEEL_PACKET_ORDERS);
	endpoint->fid.fid.context = context;
	*result = &endpoint->fid;
	return 0;
}

int keel_rx_context(struct fid_ep *fid, int index, struct fi_rx_attr *attr, struct fid_ep **result,
		    void *context)
{
	int error =
		result ? open_half(fid, index, FI_RECV, attr ? &attr->op_flags : NULL) : -FI_EINVAL;

	if (error)
		return error;
	*result = &scalable_of(&fid->fid)->contexts[index].fid;
	(*result)->fid.context = context;
	return 0;
}

/* The first context goes last, as handshakes reach the others through it. */
static int destroy(struct scalable *scalable)
{
	int result = 0;

	while (scalable->count) {
		struct keel_ep *ep = scalable->contexts[--scalable->count].ep;
		int error = keel_ep_stop(ep);

		keel_ep_destroy(ep);
		result = result ? result : error;
	}
	free(scalable->resources);
	free(scalable);
	return result;
}

static int scalable_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct scalable *scalable = scalable_of(fid);

	if (keel_ep_is_inherited(scalable->handle.ep))
		return 0;
	for (size_t i = 0; i < scalable->count; i++)
		if (scalable->contexts[i].ep->opened)
			return -FI_EBUSY;
	return destroy(scalable);
}

static int scalable_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct scalable *scalable = scalable_of(fid);
	int error = other && (other->fclass == FI_CLASS_AV || other->fclass == FI_CLASS_EQ)
			    ? 0
			    : -FI_EINVAL;

	for (size_t i = 0; i < scalable->count && !error; i++)
		error = keel_ep_bind(&scalable->contexts[i].fid.fid, other, flags);
	return error;
}

static int scalable_control(struct fid *fid, int command, void *argument KEEL_UNUSED)
{
	KEEL_UNCANCELLABLE;
	struct scalable *scalable = scalable_of(fid);
	int error = command == FI_ENABLE ? 0 : -FI_ENOSYS;

	for (size_t i = 0; i < scalable->count && !error; i++) {
		struct keel_ep *ep = scalable->contexts[i].ep;

		keel_lock_acquire(keel_ep_lock(ep));
		if (i)
			ep->endpoint.name = ep->first_context->endpoint.name;
		error = keel_ep_enable(ep, 0);
		keel_lock_release(keel_ep_lock(ep));
	}
	return error;
}

static void fill_tables(struct scalable *scalable)
{
	scalable->send_ops = keel_msg_ops;
	scalable->tagged_send_ops = keel_tagged_ops;
	keel_refuse_receives(&scalable->send_ops, &scalable->tagged_send_ops);
	scalable->no_ops = scalable->send_ops;
	scalable->no_tagged_ops = scalable->tagged_send_ops;
	keel_refuse_sends(&scalable->no_ops, &scalable->no_tagged_ops);
	scalable->receive_ops = scalable->no_ops;
	scalable->receive_ops.recv = rx_recv;
	scalable->receive_ops.recvv = rx_recvv;
	scalable->receive_ops.recvmsg = rx_recvmsg;
	scalable->tagged_receive_ops = scalable->no_tagged_ops;
	scalable->tagged_receive_ops.recv = rx_trecv;
	scalable->tagged_receive_ops.recvv = rx_trecvv;
	scalable->tagged_receive_ops.recvmsg = rx_trecvmsg;
}

static struct keel_ep_handle handle_for(struct keel_ep *ep, struct fid fid, struct fi_ops_msg *msg,
					struct fi_ops_tagged *tagged)
{
	return (struct keel_ep_handle){{.fid = fid,
					.ops = &keel_ep_ops,
					.cm = &keel_ep_cm_ops,
					.msg = msg,
					.rma = &keel_no_rma_ops,
					.tagged = tagged,
					.atomic = &keel_no_atomic_ops},
				       ep};
}

static int add_context(struct scalable *scalable, struct keel_domain *domain,
		       const struct fi_info *info, struct keel_context *context)
{
	struct keel_ep *ep = keel_ep_create(domain, info, true);
	int error = ep ? keel_ep_start(ep, scalable->count ? context : NULL) : -FI_ENOMEM;

	if (error && ep)
		keel_ep_destroy(ep);
	if (error)
		return error;
	ep->endpoint.keeps_early = true;
	ep->first_context = scalable->count ? scalable->contexts[0].ep : NULL;
	ep->endpoint.fid.fid = (struct fid){FI_CLASS_TX_CTX, NULL, &context_fid_ops};
	ep->endpoint.fid.msg = &scalable->send_ops;
	ep->endpoint.fid.tagged = &scalable->tagged_send_ops;
	scalable->resources[scalable->count] = &ep->endpoint.engine->resources;
	scalable->contexts[scalable->count] =
		handle_for(ep, (struct fid){FI_CLASS_RX_CTX, NULL, &context_fid_ops},
			   &scalable->receive_ops, &scalable->tagged_receive_ops);
	if (!scalable->count) {
		keel_lock_acquire(keel_ep_lock(ep));
		keel_worker_make_scalable(&ep->endpoint.worker, scalable->rx_count, context);
		keel_lock_release(keel_ep_lock(ep));
	}
	context->index = ++scalable->count;
	return 0;
}

/* A scalable endpoint may send through a shared context, which changes nothing. */
static size_t count_of_contexts(size_t asked)
{
	return asked && asked != FI_SHARED_CONTEXT ? asked : 1;
}

int keel_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		       void *context)
{
	KEEL_UNCANCELLABLE;
	static struct fi_ops fid_ops = {.size = sizeof(struct fi_ops),
					.close = scalable_close,
					.bind = scalable_bind,
					.control = scalable_control,
					.ops_open = keel_ep_ops_open};
	struct keel_address source;
	struct keel_context next;
	struct scalable *scalable;
	struct keel_ep *first;
	size_t tx_count, rx_count, count;
	int error;

	if (!result || !keel_ep_info_fits(keel_domain_of(domain), info) || !info->ep_attr ||
	    info->ep_attr->type == FI_EP_MSG || !keel_format_read_source(info, &source))
		return -FI_EINVAL;
	tx_count = count_of_contexts(info->ep_attr->tx_ctx_cnt);
	rx_count = count_of_contexts(info->ep_attr->rx_ctx_cnt);
	count = MAX(tx_count, rx_count);
	if (count > KEEL_MAX_CONTEXTS || info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT) {
		keel_report(
			"a scalable endpoint has at most %d contexts of each kind, and no shared "
			"receive context",
			KEEL_MAX_CONTEXTS);
		return -FI_EINVAL;
	}
	scalable = calloc(1, sizeof(*scalable) + count * sizeof(*scalable->contexts));
	if (!scalable)
		return -FI_ENOMEM;
	scalable->tx_count = tx_count;
	scalable->rx_count = rx_count;
	scalable->resources = calloc(count, sizeof(struct keel_resources *));
	fill_tables(scalable);
	for (error = scalable->resources ? 0 : -FI_ENOMEM; !error && scalable->count < count;)
		error = add_context(scalable, keel_domain_of(domain), info, &next);
	if (error) {
		destroy(scalable);
		return error;
	}
	first = scalable->contexts[0].ep;
	first->source = source;
	scalable->send_op_flags = first->send_op_flags;
	scalable->receive_op_flags = first->receive_op_flags;
	scalable->handle = handle_for(first, (struct fid){FI_CLASS_SEP, context, &fid_ops},
				      &scalable->no_ops, &scalable->no_tagged_ops);
	keel_lock_acquire(keel_ep_lock(first));
	first->endpoint.worker.interface.contexts = scalable->resources;
	first->endpoint.worker.interface.context_count = count;
	keel_lock_release(keel_ep_lock(first));
	*result = &scalable->handle.fid;
	return 0;
}
