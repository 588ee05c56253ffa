/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the protocols send to a peer, over any transport. Where a function takes the lane's data
 * path, a constant leaves only that one's code. The session must be open unless a comment says
 * otherwise.
 */
#ifndef KEEL_CORE_SEND_H
#define KEEL_CORE_SEND_H

#include "core/dispatch.h"
#include "core/stripe.h"
#include "transport/shm/fast.h"
#include "transport/shm/shm.h"

/* A body of at most this size may use the `short` functions, which make no call on a leaf path. */
#define KEEL_SHORT_BODY KEEL_RC_SHORT_BODY

/* Below this, one side alone has copied a same-node message before the other has heard of it. */
#define KEEL_COOPERATION_MINIMUM (32 << 10)

KEEL_INLINE bool keel_peer_is_open(const struct keel_peer *peer)
{
	return peer->session.open;
}

/* In any state: whether the peer wants only RTS packets for now. */
static inline bool keel_peer_is_paused(const struct keel_peer *peer)
{
	return keel_peer_shares_memory(peer)
		       ? keel_peer_is_open(peer) && atomic_load(&peer->lane.shm.theirs->pauses)
		       : peer->session.paused;
}

/* In any state: the longest message that is faster as packets than as a transfer. */
KEEL_INLINE size_t keel_peer_eager_limit(const struct keel_peer *peer)
{
	return keel_peer_shares_memory(peer) && peer->lane.shm.mask + 1 >= KEEL_SHM_LARGE_RING
		       ? 64 << 10
		       : 32 << 10;
}

/* In any state: the classes of longer messages that the peer wants eagerly too, a bit for each. */
KEEL_INLINE unsigned int keel_peer_copied_classes(const struct keel_peer *peer)
{
	return peer->cm.state == KEEL_CM_SHM_CONNECTED
		       ? atomic_load_explicit(&peer->lane.shm.theirs->copied_classes,
					      memory_order_relaxed)
		       : 0;
}

/* In any state. The peer reads this cache line for each packet, so it is written only to change. */
static inline void keel_peer_ask_for_copies(struct keel_peer *peer, unsigned int class, bool copies)
{
	if (peer->cm.state == KEEL_CM_SHM_CONNECTED &&
	    (atomic_load(&peer->lane.shm.mine->copied_classes) >> class & 1) != copies)
		atomic_fetch_xor(&peer->lane.shm.mine->copied_classes, 1 << class);
}

/* The most payload for the next middle fragment. Each costs a ring's writer a cache miss. */
KEEL_INLINE uint32_t keel_peer_longest_fragment(const struct keel_peer *peer)
{
	return keel_peer_shares_memory(peer)
		       ? keel_shm_longest_fragment(peer->lane.shm.mask, peer->lane.shm.sent)
		       : KEEL_MAX_PAYLOAD;
}

/* Whether a committed packet no longer depends on its sender, and so is transmit-complete. */
KEEL_INLINE bool keel_datapath_transmits_at_once(enum keel_datapath datapath)
{
	return datapath == KEEL_DATAPATH_SHM;
}

/* Whether a long packet would leave room for an injected one. */
static inline bool keel_peer_has_headroom(struct keel_peer *peer)
{
	struct keel_lane *lane = &peer->lane;

	if (keel_peer_shares_memory(peer))
		return keel_shm_reserve(lane,
					keel_shm_record_size(KEEL_MAX_BODY + KEEL_MAX_BODY / 2));
	keel_session_take_acks(peer);
	/* Only an ack that was requested is worth waiting for. The long packet will request one. */
	return (keel_session_unacknowledged(&peer->session) < keel_peer_worker(peer)->window / 2 ||
		!keel_session_expects_ack(&peer->session)) &&
	       (lane->datapath == KEEL_DATAPATH_TABLE || lane->connectionless ||
		keel_rc_has_room_for_two(&lane->rc));
}

/* Whether there is a bounce buffer for a packet's payload, or the transport needs none. */
static inline bool keel_peer_can_bounce(struct keel_peer *peer)
{
	return keel_peer_shares_memory(peer) ||
	       keel_session_next_bounce(keel_peer_worker(peer), peer);
}

/* Room for the body of one packet, or NULL for now. Committing it with the same length sends it. */
KEEL_INLINE uint8_t *keel_peer_reserve(enum keel_datapath datapath, struct keel_worker *worker,
				       struct keel_peer *peer, uint32_t length)
{
	return datapath == KEEL_DATAPATH_SHM
		       ? keel_shm_reserve(&peer->lane, keel_shm_record_size(length))
		       : keel_session_reserve(datapath, worker, peer, length);
}

/*
 * How much of a body's start to write last. A ring's reader polls that cache line, and would take
 * it back during a long copy.
 */
KEEL_INLINE uint32_t keel_peer_polled_bytes(enum keel_datapath datapath, uint32_t length)
{
	return datapath == KEEL_DATAPATH_SHM && length > KEEL_SHM_LONGEST_PREFETCHED
		       ? KEEL_CACHE_LINE - sizeof(struct keel_shm_record)
		       : 0;
}

/* A ring's reader sends no acks, so the poll watches how far it has got. */
KEEL_INLINE void keel_peer_watch_ring(struct keel_worker *worker, struct keel_peer *peer,
				      uint32_t size)
{
	peer->session.watched_until = peer->lane.shm.sent + size;
	if (peer->session.watched)
		return;
	peer->session.watched = true;
	peer->session.next = worker->watched;
	worker->watched = peer;
	worker->interface.pending |= KEEL_PENDING_SHM_ACKS;
}

/* With `wants_ack`, KEEL_PEER_ACKNOWLEDGED follows once the peer has consumed the packet. */
KEEL_INLINE void keel_peer_commit(enum keel_datapath datapath, struct keel_worker *worker,
				  struct keel_peer *peer, uint8_t *body, uint32_t type,
				  uint32_t length, bool wants_ack)
{
	uint32_t size = keel_shm_record_size(length);

	if (wants_ack)
		peer->session.awaits_ack = true;
	if (datapath != KEEL_DATAPATH_SHM) {
		keel_session_commit(datapath, worker, peer, body, type, length, wants_ack);
		return;
	}
	if (wants_ack)
		keel_peer_watch_ring(worker, peer, size);
	worker->interface.stats.shm_packets++;
	if (keel_shm_commit(&peer->lane.shm, body, type, length, size))
		keel_shm_wake(&peer->lane);
	keel_shm_prefetch_next(&peer->lane.shm, size);
}

/* After a commit, when short packets are likely to follow. */
KEEL_INLINE void keel_peer_expect_short(enum keel_datapath datapath, struct keel_worker *worker,
					struct keel_peer *peer)
{
	if (datapath != KEEL_DATAPATH_SHM && datapath != KEEL_DATAPATH_TABLE)
		keel_session_reserve_batch(datapath, worker, peer);
}

/* After NULL, keel_peer_reserve() may still find room. Otherwise the commit must follow. */
KEEL_INLINE uint8_t *keel_peer_reserve_short(enum keel_datapath datapath,
					     struct keel_worker *worker, struct keel_peer *peer)
{
	if (datapath == KEEL_DATAPATH_SHM)
		return keel_shm_reserve(&peer->lane, KEEL_CACHE_LINE);
	if (datapath == KEEL_DATAPATH_TABLE ||
	    keel_unlikely(!worker->inline_packets.free || !keel_qp_in_batch(&peer->lane.rc.qp)))
		return NULL;
	return (uint8_t *)keel_pool_take(&worker->inline_packets) +
	       offsetof(struct keel_tx_packet, body);
}

/* The caller counts it. True if the peer sleeps; the caller must then call keel_peer_wake(). */
KEEL_INLINE bool keel_peer_commit_short(enum keel_datapath datapath, struct keel_worker *worker,
					struct keel_peer *peer, uint8_t *body, uint32_t type,
					uint32_t length, bool wants_ack)
{
	struct keel_tx_packet *packet;

	if (wants_ack)
		peer->session.awaits_ack = true;
	if (datapath == KEEL_DATAPATH_SHM) {
		if (wants_ack)
			keel_peer_watch_ring(worker, peer, KEEL_CACHE_LINE);
		return keel_shm_commit(&peer->lane.shm, body, type, length, KEEL_CACHE_LINE);
	}
	packet = keel_session_enqueue(&peer->session, body, type, length, wants_ack);
	if (wants_ack)
		peer->session.eager_acks = true;
	if (datapath == KEEL_DATAPATH_DC) {
		worker->interface.stats.dc_packets++;
		keel_dc_post_short(&peer->lane.dc, packet, length + sizeof(packet->header));
	} else {
		keel_rc_post_short(keel_datapath_driver(datapath), &peer->lane.rc, packet,
				   length + sizeof(packet->header));
	}
	return false;
}

static inline void keel_peer_wake(struct keel_peer *peer)
{
	keel_shm_wake(&peer->lane);
}

/* Stands for all packets that have been committed. Positions work in any state. */
KEEL_INLINE uint32_t keel_peer_position(enum keel_datapath datapath, const struct keel_peer *peer)
{
	return datapath == KEEL_DATAPATH_SHM ? peer->lane.shm.sent : peer->session.sent;
}

/* The position up to which the peer is known to have consumed packets. */
static inline uint32_t keel_peer_consumed(struct keel_peer *peer)
{
	if (keel_peer_shares_memory(peer))
		return atomic_load(&peer->lane.shm.theirs->consumed);
	keel_session_take_acks(peer);
	return peer->session.acknowledged;
}

static inline bool keel_peer_half_a_window_since(const struct keel_peer *peer, uint32_t position)
{
	return keel_peer_shares_memory(peer)
		       ? peer->lane.shm.sent - position > peer->lane.shm.mask / 2
		       : (uint16_t)(peer->session.sent - position) >=
				 keel_peer_worker(peer)->window / 2;
}

KEEL_INLINE bool keel_peer_has_acknowledged(const struct keel_peer *peer, uint32_t position)
{
	return keel_peer_shares_memory(peer)
		       ? (int32_t)(peer->lane.shm.acknowledged - position) >= 0
		       : (int16_t)(peer->session.acknowledged - position) >= 0;
}

/* On the fabric only: whether a packet before `position`, however old, lacks its ack. */
static inline bool keel_peer_is_outstanding(struct keel_peer *peer, uint32_t position)
{
	keel_session_take_acks(peer);
	return (uint16_t)(position - 1 - peer->session.acknowledged) <
	       keel_session_unacknowledged(&peer->session);
}

/* Lets the peer read a buffer until the registration, which may be NULL, is released. */
KEEL_INLINE bool keel_peer_expose(struct keel_peer *peer, struct iovec buffer,
				  struct keel_remote_iov *iov, struct keel_mr_entry **registration)
{
	struct keel_buffer_use use = {
		peer->lane.adapter, buffer.iov_base, buffer.iov_len, KEEL_USE_EXPOSE, true, 0};
	struct keel_interface *interface = peer->lane.interface;

	*iov = (struct keel_remote_iov){(uintptr_t)buffer.iov_base, buffer.iov_len, {0}};
	*registration = NULL;
	if (keel_peer_shares_memory(peer))
		return true;
	*registration =
		keel_mr_cache_acquire(&interface->resources->mr_cache, &use, &interface->stats);
	if (*registration)
		iov->rkeys[use.adapter->index] = (*registration)->mr->rkey;
	return *registration;
}

/* Whether the peer's adapter could carry out an RMA, given an rkey. */
static inline bool keel_peer_takes_rma(const struct keel_peer *peer, bool write)
{
	return !keel_peer_shares_memory(peer) && !keel_lane_is_loopback(&peer->lane) &&
	       (write ? peer->cm.takes_writes : peer->lane.read_depth);
}

/* In any state. It turns up among the finished transfers, failed or not, and perhaps at once. */
KEEL_INLINE void keel_peer_transfer(struct keel_peer *peer, struct keel_transfer *transfer)
{
	transfer->posted = transfer->completed = 0;
	transfer->registration = NULL;
	transfer->bounce = NULL;
	transfer->stripe = NULL;
	transfer->in_doubt = transfer->striper_waits = transfer->resumed = transfer->is_short =
		false;
	transfer->pieces = 0;
	transfer->error = peer->error;
	if (transfer->error || !transfer->remote.length) {
		keel_transfer_finish(peer->lane.interface, transfer);
	} else if (keel_peer_shares_memory(peer)) {
		keel_shm_transfer(&peer->lane, transfer);
	} else if (transfer->remote.length > KEEL_MAX_PAYLOAD) {
		keel_stripe_add(peer, transfer);
	} else {
		keel_pipeline_add(peer, transfer);
		if (keel_unlikely(!keel_peer_is_open(peer)))
			keel_peer_check_on(peer);
	}
}

/* Whether a transfer needs this processor to go on. */
static inline bool keel_worker_is_copying(const struct keel_worker *worker)
{
	return worker->interface.pending & (KEEL_PENDING_CMA | KEEL_PENDING_GPU);
}

/* The oldest of the worker's finished transfers, or NULL. */
KEEL_INLINE struct keel_transfer *keel_worker_take_transfer(struct keel_worker *worker)
{
	for (struct keel_transfer *transfer; (transfer = worker->interface.finished_transfers);) {
		DL_DELETE(worker->interface.finished_transfers, transfer);
		if (!transfer->striper_waits || (transfer = keel_stripe_collect(transfer)))
			return transfer;
	}
	return NULL;
}

/*
 * In any state. Where both ends can copy a message, half each is faster. The offer returns a
 * ticket, or 0 if that is not so. Exactly one end takes the ticket, and has done so before the next
 * offer.
 */
static inline uint64_t keel_peer_offer_half(struct keel_peer *peer, size_t length)
{
	struct keel_shm_lane *shm = &peer->lane.shm;

	if (peer->cm.state != KEEL_CM_SHM_CONNECTED || shm->mine == shm->theirs ||
	    length < KEEL_COOPERATION_MINIMUM || !keel_shm_has_cma(&peer->lane))
		return 0;
	atomic_store(&shm->mine->offer, ++shm->last_ticket);
	return shm->last_ticket;
}

static inline bool keel_peer_take_ticket(struct keel_peer *peer, uint64_t ticket, bool our_own)
{
	struct keel_shm_lane *shm = &peer->lane.shm;

	/* Our own offer must be withdrawn even if CMA has been refused since. */
	if (peer->cm.state != KEEL_CM_SHM_CONNECTED || (!our_own && !keel_shm_has_cma(&peer->lane)))
		return our_own;
	return atomic_compare_exchange_strong(our_own ? &shm->mine->offer : &shm->theirs->offer,
					      &ticket, 0);
}

#endif
