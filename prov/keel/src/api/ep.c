/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's control calls. */
#include "api/ep.h"

#include <stdlib.h>

#include "api/call.h"
#include "api/format.h"
#include "api/limits.h"
#include "api/unsupported.h"
#include "core/announce.h"
#include "proto/cancel.h"
#include "proto/endpoint.h"
#include "proto/receive.h"

#define DEFAULT_MIN_MULTI_RECEIVE 64

/* FI_OPT_MAX_ATOMIC_SIZE, which older headers lack. */
#define OPTION_MAX_ATOMIC_SIZE 15
/* The same for FI_OPT_CUDA_API_PERMITTED. */
#define OPTION_CUDA_API_PERMITTED 10

/* Stands for a CQ that is not bound: it is never full, and takes no entry. */
static struct keel_cq no_cq = {.room = SSIZE_MAX};

#define BOTH_DIRECTIONS (FI_TRANSMIT | FI_RECV)

struct keel_ep *keel_ep_behind(struct fid *fid)
{
	struct keel_ep *ep = fid->fclass == FI_CLASS_SEP || fid->fclass == FI_CLASS_RX_CTX
				     ? container_of(fid, struct keel_ep_handle, fid.fid)->ep
				     : container_of(fid, struct keel_ep, endpoint.fid.fid);

	return ep->origin ? ep->origin : ep;
}

static uint64_t directions_of(const struct fid *fid)
{
	if (fid->fclass == FI_CLASS_TX_CTX)
		return FI_TRANSMIT;
	return fid->fclass == FI_CLASS_EP ? BOTH_DIRECTIONS : FI_RECV;
}

static uint64_t modifiers_of(uint64_t directions)
{
	return (directions & FI_TRANSMIT ? KEEL_SEND_MODIFIERS : 0) |
	       (directions & FI_RECV ? KEEL_RECEIVE_MODIFIERS : 0);
}

static int bind_av(struct keel_ep *ep, struct keel_av *av)
{
	/* A context has its scalable endpoint's. */
	if (ep->av == av && ep->endpoint.fid.fid.fclass == FI_CLASS_TX_CTX)
		return 0;
	if (ep->av || av->domain != ep->domain || ep->connection)
		return -FI_EINVAL;
	ep->av = av;
	ep->endpoint.is_indirect = av->named;
	atomic_fetch_add(&av->users, 1);
	return 0;
}

/* Programs pass a context the flags of both directions too. */
static int bind_cq(struct keel_ep *ep, struct fid *cq, uint64_t flags, uint64_t directions)
{
	struct keel_endpoint *endpoint = &ep->endpoint;
	uint64_t completion = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	struct keel_cq *share;
	int error;

	directions &= flags;
	if ((flags & ~(BOTH_DIRECTIONS | FI_SELECTIVE_COMPLETION)) || !directions)
		return -FI_EBADFLAGS;
	if (((directions & FI_TRANSMIT) && endpoint->send_cq != &no_cq) ||
	    ((directions & FI_RECV) && endpoint->receive_cq != &no_cq))
		return -FI_EINVAL;
	if (directions & FI_TRANSMIT) {
		error = keel_cq_bind(cq, ep, &share);
		if (error)
			return error;
		endpoint->send_cq = share;
		ep->send_completion = completion;
	}
	if (directions & FI_RECV) {
		error = keel_cq_bind(cq, ep, &share);
		if (error)
			return error;
		endpoint->receive_cq = share;
		endpoint->receive_completion = completion;
	}
	return 0;
}

/* The adapter counts nothing, so a counter is too late for accesses that peers hold rkeys for. */
static bool may_miss(const struct keel_ep *ep, uint64_t flags)
{
	if (ep->caps & FI_RMA_EVENT)
		return (flags & FI_REMOTE_READ) && ep->endpoint.has_granted;
	return (flags & KEEL_REMOTE_ACCESS) && (ep->enabled & FI_RECV);
}

static int bind_counter(struct keel_ep *ep, struct fid *counter, uint64_t flags,
			uint64_t directions)
{
	struct keel_counter **counters = ep->endpoint.counters;
	int error = 0;

	if (flags & ~modifiers_of(BOTH_DIRECTIONS))
		return -FI_EBADFLAGS;
	flags &= modifiers_of(directions);
	if (may_miss(ep, flags))
		return -FI_EOPBADSTATE;
	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++)
		if ((flags & keel_counted_flags[i]) && counters[i])
			return -FI_EINVAL;
	for (size_t i = 0; i < KEEL_COUNTED_KINDS && !error; i++) {
		if (flags & keel_counted_flags[i]) {
			error = keel_counter_bind(counter, ep, &counters[i]);
			ep->endpoint.counts |= !error;
		}
	}
	keel_endpoint_follow_bindings(&ep->endpoint);
	return error;
}

static int bind_object(struct keel_ep *ep, struct fid *other, uint64_t flags, uint64_t directions)
{
	size_t fclass = other ? other->fclass : FI_CLASS_UNSPEC;

	/* Sandia OpenSHMEM binds these two late, which verbs;ofi_rxm allows. */
	if ((ep->enabled & directions) && fclass != FI_CLASS_CNTR && fclass != FI_CLASS_STX_CTX)
		return -FI_EOPBADSTATE;
	switch (fclass) {
	case FI_CLASS_AV:
		return bind_av(ep, container_of(other, struct keel_av, fid.fid));
	case FI_CLASS_CQ:
		return bind_cq(ep, other, flags, directions);
	case FI_CLASS_CNTR:
		return bind_counter(ep, other, flags, directions);
	case FI_CLASS_EQ:
		keel_eq_bind(&ep->eq, other);
		return 0;
	case FI_CLASS_STX_CTX:
	case FI_CLASS_SRX_CTX:
		return keel_shared_bind(ep, other);
	default:
		return -FI_EINVAL;
	}
}

int keel_ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct keel_ep *ep = keel_ep_behind(fid);
	int result;

	keel_lock_acquire(keel_ep_lock(ep));
	result = bind_object(ep, other, flags, directions_of(fid));
	keel_lock_release(keel_ep_lock(ep));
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
	ep->endpoint.receive_flags = ep->receive_op_flags | ep->endpoint.receive_completion;
	keel_endpoint_follow_bindings(&ep->endpoint);
	keel_aliases_follow(ep);
}

/* fi_endpoint(3) asks for a CQ in any case. Programs that bind only counters are served too. */
static bool reports_completions(const struct keel_ep *ep, uint64_t directions)
{
	const struct keel_endpoint *endpoint = &ep->endpoint;
	uint64_t unreported = (endpoint->send_cq == &no_cq ? KEEL_SEND_MODIFIERS : 0) |
			      (endpoint->receive_cq == &no_cq ? FI_RECV : 0);

	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++)
		if (endpoint->counters[i])
			unreported &= ~keel_counted_flags[i];
	return !(ep->caps & unreported & modifiers_of(directions));
}

/* NULL if it has none yet. */
static struct keel_av_table *av_table_for(struct keel_ep *ep)
{
	if (ep->connection)
		return ep->endpoint.channel->carrier->av_table;
	return ep->av ? &ep->av->av_table : NULL;
}

static int start_serving(struct keel_ep *ep, struct keel_endpoint *receiver)
{
	struct keel_endpoint *endpoint = &ep->endpoint;
	int error = 0;

	if (ep->connection && !ep->eq)
		keel_eq_bind(&ep->eq, (struct fid *)ep->domain->eq);
	if (ep->connection)
		error = ep->eq ? 0 : -FI_ENOEQ;
	else if (!ep->first_context)
		error = keel_ep_listen(ep);
	if (error)
		return error;
	if (ep->first_context)
		endpoint->forbids_p2p |= ep->first_context->endpoint.forbids_p2p;
	endpoint->av_table = av_table_for(ep);
	keel_endpoint_enable(endpoint, receiver);
	if (!ep->connection)
		keel_announce_from(&endpoint->worker, 0);
	return 0;
}

int keel_ep_enable(struct keel_ep *ep, uint64_t directions)
{
	struct keel_endpoint *endpoint = &ep->endpoint;
	struct keel_endpoint *receiver = ep->srx ? &ep->srx->endpoint : endpoint;
	int error;

	if (directions && (ep->enabled & directions) == directions)
		return 0;
	if (!av_table_for(ep))
		return -FI_ENOAV;
	if (!reports_completions(ep, directions))
		return -FI_ENOCQ;
	if (receiver->stand_in != receiver && receiver->stand_in->av_table != av_table_for(ep)) {
		keel_report(
			"the endpoints of a shared receive context must have one address vector, "
			"or all be connected ones");
		return -FI_EINVAL;
	}
	error = endpoint->av_table ? 0 : start_serving(ep, receiver);
	if (error)
		return error;
	ep->enabled |= directions;
	apply_op_flags(ep);
	update_cq(endpoint->send_cq);
	update_cq(endpoint->receive_cq);
	return 0;
}

int keel_ep_exchange_op_flags(struct keel_ep *ep, uint64_t *flags, bool set)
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
	/* The fast paths do not look for FI_TRIGGER, and only an alias never takes them. */
	if (wanted &
	    ~(sends ? KEEL_SEND_OP_FLAGS | (ep->origin ? FI_TRIGGER : 0) : KEEL_RECEIVE_OP_FLAGS))
		return -FI_EBADFLAGS;
	*current = wanted;
	if (!ep->origin)
		apply_op_flags(ep);
	return 0;
}

int keel_ep_control(struct fid *fid, int command, void *argument)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *ep = keel_ep_behind(fid);
	int result = -FI_ENOSYS;

	keel_lock_acquire(keel_ep_lock(ep));
	if (command == FI_ENABLE)
		result = keel_ep_enable(ep, directions_of(fid));
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		result = keel_ep_exchange_op_flags(ep, argument, command == FI_SETOPSFLAG);
	else if (command == FI_ALIAS && fid->fclass == FI_CLASS_EP)
		result = keel_alias_open(ep, argument);
	keel_lock_release(keel_ep_lock(ep));
	return result;
}

static void unbind_cq(struct keel_cq **place)
{
	struct keel_cq *cq = *place;

	*place = &no_cq;
	update_cq(cq);
	if (cq != &no_cq)
		keel_cq_unbind(cq);
}

void keel_ep_unbind(struct keel_ep *ep, uint64_t directions)
{
	struct keel_endpoint *endpoint = &ep->endpoint;

	if (directions & FI_TRANSMIT)
		unbind_cq(&endpoint->send_cq);
	if (directions & FI_RECV)
		unbind_cq(&endpoint->receive_cq);
	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++) {
		if (endpoint->counters[i] && (keel_counted_flags[i] & modifiers_of(directions))) {
			keel_counter_unbind(endpoint->counters[i]);
			endpoint->counters[i] = NULL;
		}
	}
	ep->enabled &= ~directions;
	keel_endpoint_follow_bindings(endpoint);
}

int keel_ep_stop(struct keel_ep *ep)
{
	struct keel_endpoint *endpoint = &ep->endpoint;
	int result;

	keel_triggers_drop(ep);
	keel_lock_acquire(keel_ep_lock(ep));
	keel_listener_close(&ep->listener);
	result = keel_endpoint_flush(endpoint);
	if (endpoint->engine->resources.params.stats)
		keel_ep_print_stats(endpoint);
	keel_endpoint_close(endpoint);
	keel_ep_unbind(ep, BOTH_DIRECTIONS);
	keel_shared_unbind(ep);
	keel_lock_release(keel_ep_lock(ep));
	return result;
}

void keel_ep_destroy(struct keel_ep *ep)
{
	if (ep->av)
		atomic_fetch_sub(&ep->av->users, 1);
	keel_eq_bind(&ep->eq, NULL);
	atomic_fetch_sub(&ep->endpoint.engine->users, 1);
	atomic_fetch_sub(&ep->domain->users, 1);
	free(ep);
}

static int ep_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *ep = keel_ep_behind(fid);
	int result;

	if (keel_ep_is_inherited(ep))
		return 0;
	if (ep->aliases)
		return -FI_EBUSY;
	result = ep->connection ? keel_connection_close(ep) : keel_ep_stop(ep);
	keel_ep_destroy(ep);
	return result;
}

/* An operation that is already under way completes as usual. */
static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct keel_ep *ep = keel_ep_behind(fid);
	uint64_t directions = directions_of(fid);
	int result = 0;
	bool fast;

	if ((ep->caps & FI_TRIGGER) && (directions & FI_TRANSMIT) &&
	    keel_trigger_cancel(ep, context))
		return 0;
	fast = keel_lock_enter(keel_ep_lock(ep));
	if (!((directions & FI_RECV) && keel_receive_cancel(ep->endpoint.stand_in, context)) &&
	    (directions & FI_TRANSMIT))
		result = keel_cancel_send(&ep->endpoint, context);
	keel_lock_leave(keel_ep_lock(ep), fast);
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

int keel_option_give(size_t option, void *value, size_t *length)
{
	size_t room;

	if (!length)
		return -FI_EINVAL;
	room = *length;
	*length = sizeof(size_t);
	if (room < sizeof(size_t))
		return -FI_ETOOSMALL;
	if (!value)
		return -FI_EINVAL;
	*(size_t *)value = option;
	return 0;
}

static bool is_gpu_option(const struct keel_ep *ep, int level, int name)
{
	return ep->domain->regions.has_gpus && level == FI_OPT_ENDPOINT &&
	       (name == FI_OPT_FI_HMEM_P2P || name == OPTION_CUDA_API_PERMITTED);
}

static int get_p2p(struct keel_ep *ep, void *value, size_t *length)
{
	size_t room = length ? *length : 0;

	if (!length || !value)
		return -FI_EINVAL;
	*length = sizeof(int);
	if (room < sizeof(int))
		return -FI_ETOOSMALL;
	keel_lock_acquire(keel_ep_lock(ep));
	*(int *)value = keel_gpus()->forbids_p2p ? FI_HMEM_P2P_DISABLED : ep->p2p_mode;
	keel_lock_release(keel_ep_lock(ep));
	return 0;
}

/* Short messages and atomics are always copied through the host, by calls of the driver's. */
static int set_gpu_option(struct keel_ep *ep, int name, const void *value, size_t length)
{
	int mode;

	if (!value || length != (name == FI_OPT_FI_HMEM_P2P ? sizeof(int) : sizeof(bool)))
		return -FI_EINVAL;
	if (name == OPTION_CUDA_API_PERMITTED)
		return *(const bool *)value ? 0 : -FI_EOPNOTSUPP;
	mode = *(const int *)value;
	if (mode < FI_HMEM_P2P_ENABLED || mode > FI_HMEM_P2P_DISABLED)
		return -FI_EINVAL;
	if (mode == FI_HMEM_P2P_REQUIRED)
		return -FI_EOPNOTSUPP;
	keel_lock_acquire(keel_ep_lock(ep));
	ep->p2p_mode = mode;
	ep->endpoint.forbids_p2p = mode == FI_HMEM_P2P_DISABLED;
	keel_lock_release(keel_ep_lock(ep));
	return 0;
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *length)
{
	struct keel_ep *ep = keel_ep_behind(fid);
	const size_t *option = find_option(ep, level, name);
	int result;

	if (ep->connection && level == FI_OPT_ENDPOINT && name == FI_OPT_CM_DATA_SIZE)
		return keel_option_give(KEEL_CM_DATA_SIZE, value, length);
	if (is_gpu_option(ep, level, name) && name == FI_OPT_FI_HMEM_P2P)
		return get_p2p(ep, value, length);
	if (!option)
		return -FI_ENOPROTOOPT;
	keel_lock_acquire(keel_ep_lock(ep));
	result = keel_option_give(*option, value, length);
	keel_lock_release(keel_ep_lock(ep));
	return result;
}

static int ep_setopt(fid_t fid, int level, int name, const void *value, size_t length)
{
	struct keel_ep *ep = keel_ep_behind(fid);
	size_t *option = find_option(ep, level, name);

	if (is_gpu_option(ep, level, name))
		return set_gpu_option(ep, name, value, length);
	if (!option)
		return -FI_ENOPROTOOPT;
	if (!value || length != sizeof(size_t) ||
	    (name == OPTION_MAX_ATOMIC_SIZE && *(const size_t *)value > KEEL_ATOMIC_SIZE))
		return -FI_EINVAL;
	keel_lock_acquire(keel_ep_lock(ep));
	*option = *(const size_t *)value;
	keel_lock_release(keel_ep_lock(ep));
	return 0;
}

static struct fi_ops ep_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = keel_ep_bind,
	.control = keel_ep_control,
	.ops_open = keel_ep_ops_open,
};

struct fi_ops_ep keel_ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = keel_tx_context,
	.rx_ctx = keel_rx_context,
	.rx_size_left = keel_no_size_left,
	.tx_size_left = keel_no_size_left,
};

struct fi_ops_cm keel_ep_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = keel_ep_setname,
	.getname = keel_ep_getname,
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
	endpoint->reports_strangers = ep->caps & FI_SOURCE_ERR;
	endpoint->reports_accesses = ep->caps & FI_RMA_EVENT;
	ep->shares_sends = info->ep_attr && info->ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT;
	ep->shares_receives = info->ep_attr && info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT;
}

bool keel_ep_info_fits(const struct keel_domain *domain, const struct fi_info *info)
{
	return info && !(info->caps & ~KEEL_CAPS) &&
	       (!domain || domain->regions.has_gpus || !(info->caps & FI_HMEM)) &&
	       (!info->ep_attr || info->ep_attr->type == FI_EP_RDM ||
		info->ep_attr->type == FI_EP_DGRAM ||
		(info->ep_attr->type == FI_EP_MSG && !(info->caps & KEEL_UNCONNECTED_CAPS)));
}

static struct keel_engine *take_engine(struct keel_domain *domain, bool own_engine)
{
	struct keel_engine *first = domain->engines, *engine = first;

	keel_lock_acquire(keel_engine_lock(first));
	if (own_engine && domain->has_threads)
		engine = keel_engines_choose(first);
	if (engine != first) {
		keel_lock_acquire(keel_engine_lock(engine));
		own_engine = keel_counters_join_engine(domain, engine);
		keel_lock_release(keel_engine_lock(engine));
		engine = own_engine ? engine : first;
	}
	atomic_fetch_add(&engine->users, 1);
	keel_lock_release(keel_engine_lock(first));
	return engine;
}

struct keel_ep *keel_ep_create(struct keel_domain *domain, const struct fi_info *info,
			       bool own_engine)
{
	struct keel_ep *ep = keel_allocate_apart(sizeof(*ep));
	struct keel_endpoint *endpoint;

	if (!ep)
		return NULL;
	endpoint = &ep->endpoint;
	endpoint->fid = (struct fid_ep){
		.fid = {FI_CLASS_EP, NULL, &ep_fid_ops},
		.ops = &keel_ep_ops,
		.cm = &keel_ep_cm_ops,
		.msg = &keel_msg_ops,
		.rma = &keel_rma_ops,
		.tagged = &keel_tagged_ops,
		.atomic = &keel_atomic_ops,
	};
	follow_info(ep, info);
	endpoint->engine = take_engine(domain, own_engine && !ep->shares_receives);
	endpoint->send_cq = endpoint->receive_cq = &no_cq;
	endpoint->min_multi_receive = DEFAULT_MIN_MULTI_RECEIVE;
	ep->domain = domain;
	ep->address_format = domain->address_format;
	keel_listener_init(&ep->listener);
	ep->max_atomic_size = KEEL_ATOMIC_SIZE;
	atomic_fetch_add(&domain->users, 1);
	return ep;
}

int keel_ep_allow_events(struct keel_ep *ep)
{
	int error;

	if (!(ep->caps & FI_RMA_EVENT))
		return 0;
	keel_engines_lock(ep->domain->engines);
	error = keel_regions_disable_rdma(ep->domain->engines);
	keel_engines_unlock(ep->domain->engines);
	return error;
}

int keel_ep_start(struct keel_ep *ep, const struct keel_context *context)
{
	int error = keel_ep_allow_events(ep);

	if (error)
		return error;
	keel_lock_acquire(keel_ep_lock(ep));
	error = keel_endpoint_open(&ep->endpoint, context);
	keel_lock_release(keel_ep_lock(ep));
	return error;
}

int keel_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		 void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_address source;
	struct keel_ep *ep;
	bool is_connected;
	int error;

	if (!result || !keel_ep_info_fits(keel_domain_of(domain), info) ||
	    !keel_format_read_source(info, &source))
		return -FI_EINVAL;
	is_connected = info->ep_attr && info->ep_attr->type == FI_EP_MSG;
	ep = keel_ep_create(keel_domain_of(domain), info, !is_connected);
	if (!ep)
		return -FI_ENOMEM;
	ep->source = source;
	/* Without an address vector, its format need not be the domain's. */
	if (is_connected)
		ep->address_format = info->addr_format;
	error = is_connected ? keel_connection_open(ep, info) : keel_ep_start(ep, NULL);
	if (error) {
		keel_ep_destroy(ep);
		return error;
	}
	ep->endpoint.fid.fid.context = context;
	*result = &ep->endpoint.fid;
	return 0;
}
