/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/progress.h"

#include "base/yield.h"
#include "core/parking.h"
#include "core/scheduler.h"
#include "core/worker.h"
#include "proto/atomic.h"
#include "proto/cancel.h"
#include "proto/channel.h"
#include "proto/engine.h"
#include "proto/exposure.h"
#include "proto/ipc.h"
#include "proto/pieces.h"
#include "proto/prefetch.h"
#include "proto/rendezvous.h"
#include "proto/short.h"
#include "proto/unexpected.h"

/* From one ring or CQ in one call, so that none starves the rest or the application. */
#define BATCH 64

static const struct {
	keel_handler *handle;
	uint32_t header_size;
} packet_types[KEEL_PACKET_TYPES] = {
	[0] = {keel_eager_arrived, 0},
	[KEEL_HAS_TAG] = {keel_eager_arrived, sizeof(uint64_t)},
	[KEEL_HAS_DATA] = {keel_eager_arrived, sizeof(uint64_t)},
	[KEEL_HAS_TAG | KEEL_HAS_DATA] = {keel_eager_arrived, 2 * sizeof(uint64_t)},
	[KEEL_FIRST_FRAGMENT] = {keel_first_fragment_arrived, sizeof(struct keel_envelope)},
	[KEEL_MIDDLE_FRAGMENT] = {keel_middle_fragment_arrived, 0},
	[KEEL_RTS] = {keel_rts_arrived, sizeof(struct keel_rts)},
	[KEEL_RTR] = {keel_rtr_arrived, sizeof(struct keel_rtr)},
	[KEEL_ATP] = {keel_atp_arrived, sizeof(struct keel_status)},
	[KEEL_CTS] = {keel_cts_arrived, sizeof(struct keel_cts)},
	[KEEL_DATA] = {keel_reply_data_arrived, sizeof(struct keel_data)},
	[KEEL_FIN] = {keel_reply_fin_arrived, sizeof(struct keel_status)},
	[KEEL_WRITE] = {keel_rma_write_arrived, sizeof(struct keel_access)},
	[KEEL_READ] = {keel_rma_read_arrived, sizeof(struct keel_access)},
	[KEEL_ATOMIC] = {keel_atomic_arrived, sizeof(struct keel_access)},
	[KEEL_CANCEL] = {keel_cancel_arrived, sizeof(struct keel_status)},
	[KEEL_MATCHED] = {keel_fence_matched_arrived, sizeof(struct keel_status)},
	[KEEL_RKEY_REQUEST] = {keel_exposure_request_arrived, sizeof(struct keel_rkey_request)},
	[KEEL_GRANT] = {keel_rkey_grant_arrived, sizeof(struct keel_grant)},
	[KEEL_REVOKE] = {keel_rkey_revoke_arrived, sizeof(struct keel_status)},
	[KEEL_INTRODUCTION] = {keel_introduction_arrived, sizeof(struct keel_address)},
	[KEEL_CHANNEL] = {keel_channel_switch_arrived, sizeof(struct keel_status)},
	[KEEL_SHUTDOWN] = {keel_channel_shutdown_arrived, sizeof(struct keel_status)},
	[KEEL_PULL] = {keel_pull_arrived, sizeof(struct keel_cts)},
	[KEEL_PIECE] = {keel_piece_arrived, sizeof(struct keel_piece)},
	[KEEL_UNMAP] = {keel_ipc_unmap_arrived, sizeof(struct keel_status)},
	[KEEL_ABORT] = {keel_rma_abort_arrived, sizeof(struct keel_status)},
	[KEEL_CLOSING] = {keel_prefetch_closing_arrived, sizeof(struct keel_status)},
};

static void take_transfers(struct keel_endpoint *endpoint)
{
	for (struct keel_transfer *transfer;
	     (transfer = keel_worker_take_transfer(&endpoint->worker));) {
		struct keel_op *op = container_of(transfer, struct keel_op, transfer);

		if (transfer->is_short || op->kind == KEEL_OP_RMA)
			keel_rma_transfer_finished(endpoint, op);
		else
			keel_rendezvous_transfer_finished(endpoint, op);
	}
}

KEEL_INLINE enum keel_handling dispatch(struct keel_endpoint *endpoint,
					const struct keel_packet *packet)
{
	enum keel_handling handling = KEEL_MALFORMED;

	/* Intel MPI loses count if a response completes before the send that it responds to. */
	if (packet->peer->session.awaits_ack) {
		keel_poll_catch_up(packet);
		keel_sendq_acknowledged(endpoint, keel_endpoint_peer_of(packet->peer));
	}
	if (packet->type < KEEL_PACKET_TYPES &&
	    packet->length >= packet_types[packet->type].header_size)
		handling = packet_types[packet->type].handle(endpoint, packet);
	if (keel_unlikely(handling == KEEL_RETRY))
		keel_report("out of memory: incoming messages are held back");
	/* A same-node transfer is over already, and the peer waits to hear of it. */
	if (endpoint->worker.interface.finished_transfers)
		take_transfers(endpoint);
	return handling;
}

/* Copies the CQ's queued completions to the sink, as later ones must not overtake them. */
KEEL_INLINE void flush_into(struct keel_cq *cq, struct keel_sink *sink)
{
	size_t copied = keel_cq_copy_out(cq, sink->next, sink->end - sink->next,
					 sizeof(*sink->next), sink->sources);

	sink->next += copied;
	sink->sources = sink->sources ? sink->sources + copied : NULL;
	if (cq->first)
		sink->end = sink->next;
}

KEEL_INLINE bool has_room(const struct keel_endpoint *endpoint, struct keel_sink *sink)
{
	if (endpoint->receive_cq->first && sink->next != sink->end)
		flush_into(endpoint->receive_cq, sink);
	return sink->next != sink->end;
}

KEEL_INLINE bool is_sound(enum keel_source source, const void *queue,
			  const struct keel_packet *packet)
{
	return keel_packet_is_sound(packet) ||
	       (packet->type == KEEL_MIDDLE_FRAGMENT &&
		keel_poll_fits_fragment(source, queue, packet->length));
}

/* Gives the queue's next packet to its handler. False if it must stay in the queue for now. */
KEEL_INLINE bool take_general(enum keel_source source, struct keel_endpoint *endpoint, void *queue,
			      struct keel_packet packet)
{
	enum keel_handling handling = dispatch(endpoint, &packet);

	if (handling == KEEL_HANDLED)
		keel_poll_consume(source, queue, false, &packet);
	else if (handling == KEEL_MALFORMED)
		keel_poll_reject(source, queue, packet.peer);
	return handling != KEEL_RETRY;
}

/* For a queue that has a completion. It stops once it has filled a sink that had room. */
KEEL_INLINE bool poll_queue(enum keel_source source, struct keel_endpoint *endpoint, void *queue,
			    struct keel_sink *sink)
{
	bool direct = has_room(endpoint, sink), worked = true;
	struct keel_packet packet;
	struct keel_peer *sleeper;
	int others = 0;

	do {
		bool is_next = keel_poll_peek(source, queue, false, &packet);

		keel_poll_fetch_ahead(source, queue);
		if (is_next && direct &&
		    keel_likely(keel_fast_deliver(false, endpoint, &packet, sink->next))) {
			++*endpoint->receive_count;
			if (keel_unlikely(sink->sources))
				*sink->sources++ = keel_endpoint_source(endpoint, packet.peer);
			keel_poll_consume(source, queue, false, &packet);
			if (++sink->next == sink->end)
				break;
			continue;
		}
		if (is_next && is_sound(source, queue, &packet)
			    ? !take_general(source, endpoint, queue, packet)
			    : !keel_poll_other(source, queue)) {
			worked = others;
			break;
		}
		if (++others == BATCH || (direct && !has_room(endpoint, sink)))
			break;
	} while (keel_poll_has_completion(source, queue));
	sleeper = keel_poll_release(source, queue);
	if (sleeper)
		keel_peer_wake(sleeper);
	return worked;
}

#define DEFINE_POLL(source)                                                                  \
	static KEEL_NOINLINE bool poll_##source(struct keel_endpoint *endpoint, void *queue, \
						struct keel_sink *sink)                      \
	{                                                                                    \
		return poll_queue(source, endpoint, queue, sink);                            \
	}
KEEL_SOURCES(DEFINE_POLL)

KEEL_INLINE bool poll_source(enum keel_source source,
			     bool (*poll)(struct keel_endpoint *, void *, struct keel_sink *),
			     struct keel_endpoint *endpoint, struct keel_sink *sink)
{
	struct keel_interface *interface = &endpoint->worker.interface;
	bool stops_when_full = keel_poll_can_resume(source) && sink->next != sink->end,
	     worked = false;
	struct keel_cursor cursor = keel_poll_start(source, interface);

	for (void *queue; (queue = keel_poll_next_queue(source, interface, &cursor));) {
		worked |= poll(endpoint, queue, sink);
		if (stops_when_full && sink->next == sink->end)
			break;
	}
	keel_poll_end(source, interface, &cursor);
	return worked;
}

bool keel_progress_events(struct keel_endpoint *endpoint)
{
	struct keel_worker *worker = &endpoint->worker;

	if (!(worker->interface.pending & KEEL_PENDING_PEER_EVENTS))
		return false;
	for (take_transfers(endpoint); worker->events; take_transfers(endpoint)) {
		struct keel_peer *peer = worker->events;
		uint8_t events = peer->events;

		worker->events = peer->next_event;
		peer->events = 0;
		if (events & KEEL_PEER_CONFIRMED)
			keel_short_rma_confirmed(endpoint, keel_endpoint_peer_of(peer));
		if (events & KEEL_PEER_GONE)
			keel_teardown_peer(endpoint, keel_endpoint_peer_of(peer));
		else if (events & KEEL_PEER_ACKNOWLEDGED)
			keel_sendq_acknowledged(endpoint, keel_endpoint_peer_of(peer));
	}
	worker->interface.pending &= ~KEEL_PENDING_PEER_EVENTS;
	return true;
}

static KEEL_NOINLINE bool do_pending(struct keel_endpoint *endpoint)
{
	struct keel_worker *worker = &endpoint->worker;
	bool worked = (worker->interface.pending & KEEL_PENDING_SENDS) && keel_poll_sends(worker);

	/* A copy ends without an event, so nobody may sleep while one is under way. */
	if (keel_unlikely(worker->interface.pending & KEEL_PENDING_GPU)) {
		keel_gpu_poll_copies(endpoint);
		worked = true;
	}
	worked |= keel_progress_events(endpoint);
	if (worker->interface.pending & KEEL_PENDING_PROTOCOLS)
		worked |= keel_sendq_retry_blocked(endpoint);
	/* The scheduler is last, as the packets above may have carried its acks along. */
	if (worker->interface.pending & KEEL_PENDING_SESSIONS)
		worked |= keel_scheduler_run(worker);
	return worked;
}

bool keel_progress_into(struct keel_endpoint *endpoint, struct keel_sink *sink)
{
#define POLL(source)                           \
	if (keel_poll_uses(source, interface)) \
		worked |= poll_source(source, poll_##source, endpoint, sink);
	const struct keel_interface *interface = &endpoint->worker.interface;
	bool worked = false;

	KEEL_SOURCES(POLL)
	if (interface->pending & ~KEEL_PENDING_RAILS)
		worked |= do_pending(endpoint);
	if (worked)
		endpoint->engine->worked = true;
	return worked;
}

bool keel_progress(struct keel_endpoint *endpoint)
{
	return keel_progress_into(endpoint, &(struct keel_sink){0});
}

static bool feeds(const struct keel_endpoint *endpoint, const void *consumer)
{
	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++)
		if (endpoint->counters[i] == consumer)
			return true;
	return endpoint->send_cq == consumer || endpoint->receive_cq == consumer ||
	       endpoint->channels;
}

/* Upkeep, and progress on every endpoint. True if nothing has happened since the last tick. */
static bool tick(struct keel_engine *engine)
{
	struct keel_endpoint *endpoint;
	uint64_t activity = 0;
	bool idle;

	DL_FOREACH(engine->endpoints, endpoint) {
		keel_poll_tick(&endpoint->worker);
		activity += keel_worker_activity(&endpoint->worker);
		if (keel_progress_is_due(endpoint))
			keel_progress(endpoint);
		if (endpoint->demand.peers || endpoint->demand.timer.due)
			keel_demand_tick(endpoint);
		if (endpoint->worker.parking.visits)
			keel_parking_visit(&endpoint->worker);
	}
	engine->ticks++;
	idle = !engine->worked && activity == engine->activity;
	engine->activity = activity;
	engine->worked = false;
	return idle;
}

/* A thread that has several endpoints may wait on one for what another has to answer. */
static bool tick_own_engines(struct keel_engine *engine)
{
	pthread_t self = pthread_self();
	bool idle = tick(engine);

	if (atomic_load(&engine->poller) != self)
		atomic_store(&engine->poller, self);
	KEEL_FOR_EACH_ENGINE(engine->first, other) {
		if (other != engine && atomic_load(&other->poller) == self &&
		    keel_lock_try_enter(keel_engine_lock(other))) {
			idle &= tick(other);
			keel_lock_leave_fast(keel_engine_lock(other));
		}
	}
	return idle;
}

bool keel_progress_engine(struct keel_engine *engine, const void *consumer)
{
	struct keel_endpoint *endpoint;

	if (keel_progress_tick_due(engine))
		return keel_yield_is_due(tick_own_engines(engine), &engine->polls_until_tick);
	DL_FOREACH(engine->endpoints, endpoint)
		if ((!consumer || feeds(endpoint, consumer)) && keel_progress_is_due(endpoint))
			keel_progress(endpoint);
	return false;
}
