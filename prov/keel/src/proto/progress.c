/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/progress.h"

#include "base/yield.h"
#include "proto/atomic.h"
#include "proto/cancel.h"
#include "proto/fence.h"
#include "proto/prefetch.h"
#include "proto/rendezvous.h"
#include "proto/teardown.h"

/* From one ring or CQ in one call, so that none starves the rest or the application. */
#define BATCH 64

static const struct {
	keel_handler *handle;
	uint32_t header_size;
} packet_types[KEEL_PACKET_TYPES] = {
	[0] = {keel_receive_eager, 0},
	[KEEL_HAS_TAG] = {keel_receive_eager, sizeof(uint64_t)},
	[KEEL_HAS_DATA] = {keel_receive_eager, sizeof(uint64_t)},
	[KEEL_HAS_TAG | KEEL_HAS_DATA] = {keel_receive_eager, 2 * sizeof(uint64_t)},
	[KEEL_START] = {keel_receive_start, sizeof(struct keel_envelope)},
	[KEEL_MORE] = {keel_receive_more, 0},
	[KEEL_RENDEZVOUS] = {keel_receive_rendezvous, sizeof(struct keel_rendezvous)},
	[KEEL_HELP] = {keel_rendezvous_help, sizeof(struct keel_help)},
	[KEEL_HELPED] = {keel_rendezvous_helped, sizeof(struct keel_verdict)},
	[KEEL_PULL] = {keel_rendezvous_pull, sizeof(struct keel_pull)},
	[KEEL_DATA] = {keel_reply_data_arrived, sizeof(struct keel_data)},
	[KEEL_DONE] = {keel_reply_done_arrived, sizeof(struct keel_verdict)},
	[KEEL_WRITE] = {keel_rma_write_arrived, sizeof(struct keel_access)},
	[KEEL_READ] = {keel_rma_read_arrived, sizeof(struct keel_access)},
	[KEEL_ATOMIC] = {keel_atomic_arrived, sizeof(struct keel_access)},
	[KEEL_CANCEL] = {keel_cancel_arrived, sizeof(struct keel_verdict)},
	[KEEL_MATCHED] = {keel_fence_matched_arrived, sizeof(struct keel_verdict)},
	[KEEL_CLOSING] = {keel_prefetch_closing_arrived, sizeof(struct keel_verdict)},
};

static void take_bulks(struct keel_endpoint *endpoint)
{
	struct keel_link *link = &endpoint->link;

	while (link->finished_bulks) {
		struct keel_bulk *bulk = link->finished_bulks;
		struct keel_op *op = container_of(bulk, struct keel_op, bulk);

		DL_DELETE(link->finished_bulks, bulk);
		if (op->kind == KEEL_OP_RMA)
			keel_rma_moved(endpoint, op);
		else
			keel_rendezvous_moved(endpoint, op);
	}
}

KEEL_INLINE enum keel_handling dispatch(struct keel_endpoint *endpoint,
					const struct keel_packet *packet)
{
	enum keel_handling handling = KEEL_MALFORMED;

	/* Intel MPI loses count if an answer completes before the send that it answers. */
	if (packet->peer->awaits_ack) {
		keel_link_catch_up(packet);
		keel_peer_acknowledged(endpoint, keel_peer_of(packet->peer));
	}
	if (packet->type < KEEL_PACKET_TYPES &&
	    packet->length >= packet_types[packet->type].header_size)
		handling = packet_types[packet->type].handle(endpoint, packet);
	if (keel_unlikely(handling == KEEL_RETRY))
		keel_report("out of memory: incoming messages are held back");
	/* A same-node move is over already, and the peer waits to hear of it. */
	if (endpoint->link.finished_bulks)
		take_bulks(endpoint);
	return handling;
}

/* False if it has to stay for now. */
static KEEL_NOINLINE bool take_packet(struct keel_endpoint *endpoint, struct keel_rc_rail *rail,
				      const struct keel_packet *packet)
{
	enum keel_handling handling = dispatch(endpoint, packet);

	if (handling == KEEL_HANDLED) {
		keel_rc_consume(rail->queues.driver, rail, packet);
	} else if (handling == KEEL_MALFORMED) {
		/* Dropped without its sequence number, so that those behind it are dropped too. */
		keel_link_reject(packet->peer, "a malformed packet");
		keel_rc_handle_other(rail);
	}
	return handling != KEEL_RETRY;
}

static KEEL_NOINLINE bool step_ring(struct keel_endpoint *endpoint, struct keel_shm_reader *ring)
{
	struct keel_packet packet;
	enum keel_handling handling =
		keel_shm_peek(ring, &packet) ? dispatch(endpoint, &packet) : KEEL_MALFORMED;

	if (handling == KEEL_HANDLED) {
		keel_shm_consume(ring, keel_shm_record_size(packet.length));
		/* Long packets are handed back one by one, so that both copies overlap. */
		if (packet.length >= KEEL_MAX_PAYLOAD)
			keel_shm_release(ring);
	} else if (handling == KEEL_MALFORMED) {
		keel_link_reject(packet.peer, "a malformed packet");
	}
	return handling != KEEL_RETRY;
}

/* Where completions go without passing through the CQ. With `direct` false, none does. */
struct sink {
	struct fi_cq_tagged_entry *next, *end;
	bool worked;
};

/* Later completions must not overtake those queued in the CQ. True if the sink takes no more. */
KEEL_INLINE bool pass_on_queued(const struct keel_endpoint *endpoint, struct sink *sink,
				bool direct)
{
	struct keel_cq *cq = endpoint->receive_cq;

	if (!direct || !cq->first)
		return false;
	sink->next += keel_cq_copy_out(cq, (uint8_t *)sink->next, sink->end - sink->next,
				       sizeof(*sink->next), NULL);
	if (cq->first)
		sink->end = sink->next;
	return sink->next == sink->end;
}

KEEL_INLINE void poll_rail(enum keel_driver driver, struct keel_endpoint *endpoint,
			   struct keel_rc_rail *rail, struct sink *sink, bool direct)
{
	/* Only a copy's address is passed on, so that this can stay in registers. */
	struct keel_packet packet;

	/* Asked first, so that what is not a packet cannot turn into one before it is handled. */
	for (int others = 0; others < BATCH && keel_driver_has_work(driver, &rail->queues);) {
		if (!keel_rc_peek(driver, rail, &packet)) {
			keel_rc_handle_other(rail);
		} else if (direct &&
			   keel_likely(keel_receive_into(endpoint, &packet, false, sink->next))) {
			keel_rc_consume(driver, rail, &packet);
			if (++sink->next == sink->end)
				return;
			continue;
		} else if (!take_packet(endpoint, rail,
					&(struct keel_packet){packet.peer, packet.body,
							      packet.length, packet.type})) {
			return;
		}
		sink->worked = true;
		others++;
		if (pass_on_queued(endpoint, sink, direct))
			return;
	}
}

/* For a ring that has a record. */
KEEL_INLINE void poll_ring(struct keel_endpoint *endpoint, struct keel_shm_reader *ring,
			   struct sink *sink, bool direct)
{
	struct keel_packet packet;
	int others = 0;

	do {
		if (direct && keel_shm_peek(ring, &packet) &&
		    keel_likely(keel_receive_into(endpoint, &packet, false, sink->next))) {
			keel_shm_consume(ring, keel_shm_record_size(packet.length));
			if (++sink->next == sink->end)
				break;
			continue;
		}
		if (!step_ring(endpoint, ring))
			break;
		sink->worked = true;
		if (++others == BATCH || pass_on_queued(endpoint, sink, direct))
			break;
	} while (keel_shm_has_record(ring));
	keel_shm_release(ring);
}

KEEL_INLINE bool is_full(const struct keel_endpoint *endpoint, const struct sink *sink, bool direct)
{
	return direct && (sink->next == sink->end || endpoint->receive_cq->first);
}

/* The rings that share the round's first bit. */
KEEL_INLINE void poll_rung(struct keel_endpoint *endpoint, struct sink *sink, bool direct)
{
	struct keel_link *link = &endpoint->link;
	struct keel_shm_connection *connection;

	DL_FOREACH(keel_shm_first_rung(&link->shm), connection) {
		if (!keel_shm_has_record(&connection->unpolled))
			continue;
		if (keel_shm_may_poll_more(&link->shm))
			keel_shm_try_to_poll(&link->shm, connection);
		poll_ring(endpoint, connection->reader, sink, direct);
		if (is_full(endpoint, sink, direct)) {
			keel_shm_put_off(link);
			return;
		}
		keel_shm_queue_if_unread(link, connection);
	}
	link->shm.rung &= link->shm.rung - 1;
}

KEEL_INLINE void poll_rings(struct keel_endpoint *endpoint, struct sink *sink, bool direct)
{
	struct keel_link *link = &endpoint->link;
	struct keel_shm *shm = &link->shm;

	for (size_t i = 0; i < KEEL_SHM_POLLED; i++)
		if (keel_shm_has_record(&shm->polled[i]) && !is_full(endpoint, sink, direct))
			poll_ring(endpoint, &shm->polled[i], sink, direct);
	if (!(link->attention & KEEL_ATTEND_RUNG) && !keel_shm_bell(shm))
		return;
	/* What is left of the last round, and a whole new one. */
	for (bool started = false; !is_full(endpoint, sink, direct) && (shm->rung || !started);) {
		if (shm->rung) {
			poll_rung(endpoint, sink, direct);
		} else {
			keel_shm_start_round(shm);
			started = true;
		}
	}
	keel_shm_pause_round(link);
}

bool keel_progress_events(struct keel_endpoint *endpoint)
{
	struct keel_link *link = &endpoint->link;

	if (!(link->attention & KEEL_ATTEND_EVENTS))
		return false;
	for (take_bulks(endpoint); link->events; take_bulks(endpoint)) {
		struct keel_link_peer *peer = link->events;
		uint8_t events = peer->events;

		link->events = peer->next_event;
		peer->events = 0;
		if (events & KEEL_EVENT_GONE)
			keel_peer_gone(endpoint, keel_peer_of(peer));
		else
			keel_peer_acknowledged(endpoint, keel_peer_of(peer));
	}
	link->attention &= ~KEEL_ATTEND_EVENTS;
	return true;
}

static KEEL_NOINLINE bool attend(struct keel_endpoint *endpoint)
{
	struct keel_link *link = &endpoint->link;
	bool worked = link->attention & KEEL_ATTEND_SHM_MOVES;

	if (worked)
		keel_shm_continue_move(link);
	if (link->attention & KEEL_ATTEND_SENDS)
		worked |= keel_rc_reap_sends(link);
	if (link->attention & KEEL_ATTEND_SHM_ACKS)
		keel_shm_check_acks(link);
	worked |= keel_progress_events(endpoint);
	if (link->attention & KEEL_ATTEND_ABOVE)
		worked |= keel_peer_retry_blocked(endpoint);
	/* Last, as the packets above may have carried the acknowledgements along. */
	if (link->attention & KEEL_ATTEND_RC_BUSY)
		worked |= keel_rc_attend(link);
	return worked;
}

bool keel_progress(struct keel_endpoint *endpoint)
{
	struct keel_rc *rc = &endpoint->link.rc;
	struct sink sink = {0};

	for (size_t i = 0; i < count_of(rc->rails); i++)
		if (rc->rails[i] && rc->rails[i]->polled)
			poll_rail(rc->rails[i]->queues.driver, endpoint, rc->rails[i], &sink,
				  false);
	poll_rings(endpoint, &sink, false);
	sink.worked |= attend(endpoint);
	endpoint->domain->worked |= sink.worked;
	return sink.worked;
}

static KEEL_NOINLINE struct sink poll_verbs_into(struct keel_endpoint *endpoint, struct sink sink)
{
	poll_rail(KEEL_DRIVER_VERBS, endpoint, endpoint->link.rc.primary, &sink, true);
	return sink;
}

static KEEL_NOINLINE struct sink poll_mlx4_into(struct keel_endpoint *endpoint, struct sink sink)
{
	poll_rail(KEEL_DRIVER_MLX4, endpoint, endpoint->link.rc.primary, &sink, true);
	return sink;
}

static KEEL_NOINLINE struct sink poll_rings_into(struct keel_endpoint *endpoint, struct sink sink)
{
	poll_rings(endpoint, &sink, true);
	return sink;
}

size_t keel_progress_into(struct keel_endpoint *endpoint, struct fi_cq_tagged_entry *entries,
			  size_t count)
{
	struct keel_link *link = &endpoint->link;
	struct sink sink = {entries, entries + count, false};

	if (keel_direct_has_work(link->quick_queues)) {
		if (link->quick_driver == KEEL_DRIVER_MLX5)
			poll_rail(KEEL_DRIVER_MLX5, endpoint, link->rc.primary, &sink, true);
		else
			sink = poll_mlx4_into(endpoint, sink);
	} else if ((link->attention & KEEL_ATTEND_VERBS) &&
		   keel_verbs_has_work(&link->rc.primary->queues)) {
		sink = poll_verbs_into(endpoint, sink);
	}
	if (link->shm.has_connected &&
	    (!keel_shm_is_quiet(&link->shm) || (link->attention & KEEL_ATTEND_RUNG)))
		sink = poll_rings_into(endpoint, sink);
	if (link->attention & ~KEEL_ATTEND_VERBS)
		sink.worked |= attend(endpoint);
	if (sink.worked || sink.next != entries)
		endpoint->domain->worked = true;
	return sink.next - entries;
}

static bool feeds(const struct keel_endpoint *endpoint, const void *consumer)
{
	for (size_t i = 0; i < KEEL_COUNTED_KINDS; i++)
		if (endpoint->counters[i] == consumer)
			return true;
	return endpoint->send_cq == consumer || endpoint->receive_cq == consumer;
}

bool keel_progress_domain(struct keel_domain *domain, const void *consumer)
{
	bool tick = keel_progress_tick_due(domain), idle;
	uint64_t activity = 0;
	struct keel_endpoint *endpoint;

	DL_FOREACH(domain->endpoints, endpoint) {
		if (tick) {
			keel_shm_tick(&endpoint->link);
			activity += keel_link_activity(&endpoint->link);
		}
		if ((tick || !consumer || feeds(endpoint, consumer)) &&
		    !keel_link_is_quiet(&endpoint->link))
			keel_progress(endpoint);
	}
	if (!tick)
		return false;
	domain->ticks++;
	idle = !domain->worked && activity == domain->activity;
	domain->activity = activity;
	domain->worked = false;
	return keel_yield_is_due(idle, &domain->polls_until_tick);
}

void keel_progress_yield(void)
{
	keel_yield();
}
