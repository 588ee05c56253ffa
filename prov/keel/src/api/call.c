/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/call.h"

#include "api/av.h"
#include "api/transfer.h"

struct keel_endpoint *keel_call_endpoint(struct keel_endpoint *endpoint)
{
	struct keel_ep *ep = keel_ep_of(endpoint);

	ep = ep->origin ? ep->origin : ep;
	if (ep->av && ep->av->named)
		keel_named_av_catch_up(ep->av);
	return &ep->endpoint;
}

static ssize_t start_on_worker(struct keel_endpoint *endpoint, const struct keel_call *call)
{
	if (call->kind == FI_MSG)
		return keel_send(endpoint, &call->message);
	return call->kind == FI_RMA ? keel_rma(endpoint, &call->rma)
				    : keel_atomic(endpoint, &call->atomic);
}

static ssize_t start_on_channel(struct keel_channel *channel, struct keel_call *call)
{
	struct keel_endpoint *carrier = channel->carrier;
	uint64_t flags = *keel_call_flags(call);
	ssize_t result;

	/* A fence would hold up the peer's other connections too. */
	if (flags & FI_FENCE)
		return -FI_EBADFLAGS;
	if (channel->error)
		return -channel->error;
	if ((flags & FI_COMPLETION) && keel_cq_is_full(channel->front->send_cq))
		return -FI_EAGAIN;
	*(call->kind == FI_MSG ? &call->message.address : &call->rma.address) = channel->index;
	carrier->calling = channel->front;
	result = start_on_worker(carrier, call);
	carrier->calling = NULL;
	if (!result && call->kind == FI_MSG && (flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT) {
		const struct keel_peer *peer = &channel->peer->core;

		channel->inject_position = keel_peer_position(peer->lane.datapath, peer);
		channel->inject_flags = FI_SEND | (flags & (FI_MSG | FI_TAGGED));
	}
	return result;
}

static ssize_t start(struct keel_endpoint *endpoint, struct keel_call *call)
{
	return endpoint->channel ? start_on_channel(endpoint->channel, call)
				 : start_on_worker(endpoint, call);
}

ssize_t keel_call_start(struct keel_endpoint *endpoint, struct keel_call *call)
{
	KEEL_TRANSFER(endpoint, start(endpoint, call));
}

ssize_t keel_call_start_aside(struct keel_endpoint *endpoint, struct keel_call *call)
{
	ssize_t result, lent;

	keel_lock_acquire(keel_engine_lock(endpoint->engine));
	/* The call has been accepted, so a full CQ must not refuse it. */
	lent = keel_cq_is_full(endpoint->send_cq) ? 1 - endpoint->send_cq->room : 0;
	if (lent)
		endpoint->send_cq->room += lent;
	result = start(endpoint, call);
	if (lent)
		endpoint->send_cq->room -= lent;
	if (result == -FI_EAGAIN)
		keel_progress_engine(endpoint->engine, NULL);
	keel_lock_release(keel_engine_lock(endpoint->engine));
	return result;
}

ssize_t keel_call_submit(struct keel_endpoint *endpoint, struct keel_call *call)
{
	endpoint = keel_call_endpoint(endpoint);
	return *keel_call_flags(call) & FI_TRIGGER ? keel_trigger_hold(keel_ep_of(endpoint), call)
						   : keel_call_start(endpoint, call);
}

void keel_call_fail(struct keel_endpoint *endpoint, struct keel_call *call, int error)
{
	uint64_t flags = *keel_call_flags(call);
	uint64_t entry_flags = call->kind == FI_MSG ? FI_SEND | (flags & (FI_MSG | FI_TAGGED))
						    : call->kind | (flags & (FI_READ | FI_WRITE));
	struct keel_engine *engine = endpoint->engine;

	keel_lock_acquire(keel_engine_lock(engine));
	if (keel_op_available(engine)) {
		struct keel_op *op = keel_op_new(engine, KEEL_OP_SEND, keel_call_context(call),
						 entry_flags, flags);

		op->error = error;
		keel_op_complete(endpoint, op);
	} else {
		keel_report("out of memory: a triggered operation has failed without a completion");
	}
	keel_lock_release(keel_engine_lock(engine));
}
