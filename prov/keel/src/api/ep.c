/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's control calls. */
#include <stdlib.h>

#include "api/limits.h"
#include "api/objects.h"
#include "api/unsupported.h"
#include "core/announce.h"
#include "core/worker.h"
#include "proto/cancel.h"
#include "proto/endpoint.h"
#include "proto/receive.h"
#include "proto/region.h"

#define DEFAULT_MIN_MULTI_RECEIVE 64

/* FI_OPT_MAX_ATOMIC_SIZE, which older headers lack. */
#define OPTION_MAX_ATOMIC_SIZE 15

/* Stands for a CQ that is not bound: it is never full, and takes no entry. */
static struct keel_cq no_cq = {.room = SSIZE_MAX};

static struct keel_ep *ep_of(struct fid *fid)
{
	return container_of(fid, struct keel_ep, endpoint.fid.fid);
}

static struct keel_lock *lock_of(struct keel_ep *ep)
{
	return keel_domain_lock(ep->endpoint.domain);
}

static int bind_av(struct keel_ep *ep, struct keel_av *av)
{
	if (ep->av || av->domain != ep->endpoint.domain)
		return -FI_EINVAL;
	ep->av = av;
	atomic_fetch_add(&av->users, 1);
	return 0;
}

static int bind_cq(struct keel_ep *ep, struct keel_cq *cq, uint64_t flags)
{
	struct keel_endpoint *endpoint = &ep->endpoint;
	uint64_t completion = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
	    !(flags & (FI_TRANSMIT | FI_RECV)))
		return -FI_EBADFLAGS;
	if (cq->domain != endpoint->domain ||
	    ((flags & FI_TRANSMIT) && endpoint->send_cq != &no_cq) ||
	    ((flags & FI_RECV) && endpoint->receive_cq != &no_cq))
		return -FI_EINVAL;
	if (flags & FI_TRANSMIT) {
		endpoint->send_cq = cq;
		ep->send_completion = completion;
		atomic_fetch_add(&cq->users, 1);
	}
	if (flags & FI_RECV) {
		endpoint->receive_cq = cq;
		ep->receive_completion = completion;
		atomic_fetch_add(&cq->users, 1);
	}
	return 0;
}

static int bind_counter(struct keel_ep *ep, struct keel_counter *counter, uint64_t flags)
{
	struct keel_counter **counters = ep->endpoint.counters;

	if (flags & ~(KEEL_SEND_MODIFIERS | KEEL_RECEIVE_MODIFIERS))
		return -FI_EBADFLAGS;
	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++)
		if (counter->domain != ep->endpoint.domain ||
		    ((flags & keel_counted_flags[i]) && counters[i]))
			return -FI_EINVAL;
	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++) {
		if (flags & keel_counted_flags[i]) {
			counters[i] = counter;
			ep->endpoint.counts = true;
			atomic_fetch_add(&counter->users, 1);
		}
	}
	return 0;
}

static int bind_object(struct keel_ep *ep, struct fid *other, uint64_t flags)
{
	if (ep->enabled)
		return -FI_EOPBADSTATE;
	switch (other ? other->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_AV:
		return bind_av(ep, container_of(other, struct keel_av, fid.fid));
	case FI_CLASS_CQ:
		return bind_cq(ep, container_of(other, struct keel_cq, fid.fid), flags);
	case FI_CLASS_CNTR:
		return bind_counter(ep, container_of(other, struct keel_counter, fid.fid), flags);
	case FI_CLASS_EQ:
		keel_eq_bind(&ep->eq, other);
		return 0;
	default:
		return -FI_EINVAL;
	}
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct keel_ep *ep = ep_of(fid);
	int result;

	keel_lock_acquire(lock_of(ep));
	result = bind_object(ep, other, flags);
	keel_lock_release(lock_of(ep));
	return result;
}

static void update_cq(struct keel_cq *cq)
{
	if (cq != &no_cq)
		keel_cq_find_single_endpoint(cq);
}

static void apply_op_flags(struct keel_ep *ep)
{
	ep->endpoint.send_flags = ep->send_op_flags | ep->send_completion;
	ep->endpoint.receive_flags = ep->receive_op_flags | ep->receive_completion;
	if (ep->enabled)
		keel_endpoint_set_fast_limits(&ep->endpoint);
}

/* fi_endpoint(3) asks for a CQ in any case. Programs that bind only counters are served too. */
static bool reports_completions(const struct keel_ep *ep)
{
	const struct keel_endpoint *endpoint = &ep->endpoint;
	uint64_t unreported = (endpoint->send_cq == &no_cq ? KEEL_SEND_MODIFIERS : 0) |
			      (endpoint->receive_cq == &no_cq ? FI_RECV : 0);

	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++)
		if (endpoint->counters[i])
			unreported &= ~keel_counted_flags[i];
	return !(ep->caps & unreported);
}

static int enable(struct keel_ep *ep)
{
	struct keel_endpoint *endpoint = &ep->endpoint;

	if (ep->enabled)
		return 0;
	if (!ep->av)
		return -FI_ENOAV;
	if (!reports_completions(ep))
		return -FI_ENOCQ;
	ep->enabled = true;
	endpoint->av_table = &ep->av->av_table;
	keel_endpoint_enable(endpoint);
	keel_announce_from(&endpoint->worker, 0);
	apply_op_flags(ep);
	update_cq(endpoint->send_cq);
	update_cq(endpoint->receive_cq);
	return 0;
}

static int exchange_op_flags(struct keel_ep *ep, uint64_t *flags, bool set)
{
	uint64_t given = flags ? *flags : 0;
	uint64_t direction = given & (FI_TRANSMIT | FI_RECV), wanted = given & ~direction;
	bool sends = direction == FI_TRANSMIT;
	uint64_t *current = sends ? &ep->send_op_flags : &ep->receive_op_flags;

	if (!sends && direction != FI_RECV)
		return -FI_EINVAL;
	if (!set) {
		*flags = *current;
		return 0;
	}
	if (wanted & ~(sends ? KEEL_SEND_OP_FLAGS : KEEL_RECEIVE_OP_FLAGS))
		return -FI_EBADFLAGS;
	*current = wanted;
	apply_op_flags(ep);
	return 0;
}

static int ep_control(struct fid *fid, int command, void *argument)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *ep = ep_of(fid);
	int result = -FI_ENOSYS;

	keel_lock_acquire(lock_of(ep));
	if (command == FI_ENABLE)
		result = enable(ep);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		result = exchange_op_flags(ep, argument, command == FI_SETOPSFLAG);
	keel_lock_release(lock_of(ep));
	return result;
}

static void unbind_cq(struct keel_cq *cq)
{
	update_cq(cq);
	if (cq != &no_cq)
		atomic_fetch_sub(&cq->users, 1);
}

static int ep_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *ep = ep_of(fid);
	struct keel_endpoint *endpoint = &ep->endpoint;
	struct keel_domain *domain = endpoint->domain;
	int result;

	if (keel_resources_are_inherited(&domain->resources))
		return 0;
	keel_lock_acquire(lock_of(ep));
	result = keel_endpoint_flush(endpoint);
	if (domain->resources.params.stats)
		keel_ep_print_stats(endpoint);
	keel_endpoint_close(endpoint);
	unbind_cq(endpoint->send_cq);
	unbind_cq(endpoint->receive_cq);
	keel_lock_release(lock_of(ep));
	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++)
		if (endpoint->counters[i])
			atomic_fetch_sub(&endpoint->counters[i]->users, 1);
	if (ep->av)
		atomic_fetch_sub(&ep->av->users, 1);
	keel_eq_bind(&ep->eq, NULL);
	atomic_fetch_sub(&domain->users, 1);
	free(ep);
	return result;
}

/* An operation that is already under way completes as usual. */
static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct keel_ep *ep = ep_of(fid);
	bool fast = keel_lock_enter(lock_of(ep));
	int result = keel_receive_cancel(&ep->endpoint, context)
			     ? 0
			     : keel_cancel_send(&ep->endpoint, context);

	keel_lock_leave(lock_of(ep), fast);
	return result;
}

static size_t *find_option(struct keel_ep *ep, int level, int name)
{
	if (level != FI_OPT_ENDPOINT)
		return NULL;
	if (name == FI_OPT_MIN_MULTI_RECV)
		return &ep->endpoint.min_multi_receive;
	return name == OPTION_MAX_ATOMIC_SIZE ? &ep->max_atomic_size : NULL;
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *length)
{
	struct keel_ep *ep = ep_of(fid);
	const size_t *option = find_option(ep, level, name);
	size_t room;

	if (!option)
		return -FI_ENOPROTOOPT;
	if (!length)
		return -FI_EINVAL;
	room = *length;
	*length = sizeof(size_t);
	if (room < sizeof(size_t))
		return -FI_ETOOSMALL;
	if (!value)
		return -FI_EINVAL;
	keel_lock_acquire(lock_of(ep));
	*(size_t *)value = *option;
	keel_lock_release(lock_of(ep));
	return 0;
}

static int ep_setopt(fid_t fid, int level, int name, const void *value, size_t length)
{
	struct keel_ep *ep = ep_of(fid);
	size_t *option = find_option(ep, level, name);

	if (!option)
		return -FI_ENOPROTOOPT;
	if (!value || length != sizeof(size_t) ||
	    (name == OPTION_MAX_ATOMIC_SIZE && *(const size_t *)value > KEEL_ATOMIC_SIZE))
		return -FI_EINVAL;
	keel_lock_acquire(lock_of(ep));
	*option = *(const size_t *)value;
	keel_lock_release(lock_of(ep));
	return 0;
}

static int ep_getname(fid_t fid, void *buffer, size_t *length)
{
	struct keel_ep *ep = ep_of(fid);
	const struct keel_address *address = &ep->endpoint.worker.interface.self.address;
	size_t room;

	if (!length)
		return -FI_EINVAL;
	room = buffer ? *length : 0;
	/* The service thread rewrites the address when a port's LID or GID changes. */
	keel_lock_acquire(lock_of(ep));
	keel_copy(buffer, address, MIN(room, sizeof(*address)));
	keel_lock_release(lock_of(ep));
	*length = sizeof(*address);
	return room < sizeof(*address) ? -FI_ETOOSMALL : 0;
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = keel_ep_ops_open,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = keel_no_tx_context,
	.rx_ctx = keel_no_rx_context,
	.rx_size_left = keel_no_size_left,
	.tx_size_left = keel_no_size_left,
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = keel_no_setname,
	.getname = ep_getname,
	.getpeer = keel_no_getpeer,
	.connect = keel_no_connect,
	.listen = keel_no_listen,
	.accept = keel_no_accept,
	.reject = keel_no_reject,
	.shutdown = keel_no_shutdown,
	.join = keel_no_join,
};

static void follow_info(struct keel_ep *ep, const struct fi_info *info)
{
	struct keel_endpoint *endpoint = &ep->endpoint;

	ep->caps = keel_caps_with_modifiers(info->caps);
	if (info->tx_attr) {
		ep->send_op_flags = info->tx_attr->op_flags & KEEL_SEND_OP_FLAGS;
		endpoint->orders_rma = info->tx_attr->msg_order & KEEL_PACKET_ORDERS;
	}
	if (info->rx_attr)
		ep->receive_op_flags = info->rx_attr->op_flags & KEEL_RECEIVE_OP_FLAGS;
	endpoint->any_source = ep->caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
	endpoint->reports_source = ep->caps & FI_SOURCE;
}

int keel_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		 void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_endpoint *endpoint;
	struct keel_ep *ep;
	int error;

	if (!info || !result || (info->caps & ~KEEL_CAPS) ||
	    (info->ep_attr && info->ep_attr->type != FI_EP_RDM))
		return -FI_EINVAL;
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	endpoint = &ep->endpoint;
	endpoint->fid = (struct fid_ep){
		.fid = {FI_CLASS_EP, context, &ep_fid_ops},
		.ops = &ep_ops,
		.cm = &cm_ops,
		.msg = &keel_msg_ops,
		.rma = &keel_rma_ops,
		.tagged = &keel_tagged_ops,
		.atomic = &keel_atomic_ops,
	};
	endpoint->domain = keel_domain_of(domain);
	endpoint->send_cq = endpoint->receive_cq = &no_cq;
	endpoint->min_multi_receive = DEFAULT_MIN_MULTI_RECEIVE;
	ep->max_atomic_size = KEEL_ATOMIC_SIZE;
	follow_info(ep, info);
	keel_lock_acquire(lock_of(ep));
	error = ep->caps & FI_RMA_EVENT ? keel_region_disable_rdma(endpoint->domain) : 0;
	if (!error)
		error = keel_endpoint_open(endpoint);
	keel_lock_release(lock_of(ep));
	if (error) {
		free(ep);
		return error;
	}
	atomic_fetch_add(&endpoint->domain->users, 1);
	*result = &endpoint->fid;
	return 0;
}
