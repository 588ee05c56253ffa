/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What every link offers: ordered, exactly-once packets and bulk moves to one peer.
 * Every function but the domain's needs the domain's lock.
 */
#ifndef KEEL_LINK_LINK_H
#define KEEL_LINK_LINK_H

#include "link/rc/receive.h"
#include "link/rc/send.h"
#include "link/shm/ring.h"

int keel_link_domain_open(struct keel_link_domain *domain, bool shared_by_threads);
void keel_link_domain_close(struct keel_link_domain *domain);

/* In a child of fork(), closing what the parent opened must leave it alone: the parent uses it. */
bool keel_link_domain_is_inherited(const struct keel_link_domain *domain);

int keel_link_open(struct keel_link *link, struct keel_link_domain *domain, size_t peer_size,
		   bool (*progress)(struct keel_link *link));

/*
 * Says goodbye. Repeat it, with progress, until it returns true: the peer has all that was sent,
 * or is gone. Unless `courteous`, it does not wait for the goodbye itself to arrive.
 */
bool keel_link_flush(struct keel_link_peer *peer, bool courteous);

/* Ends every connection. The peers stay, gone, and their events can still be taken. */
void keel_link_stop(struct keel_link *link);
void keel_link_close(struct keel_link *link);

/* From now on, anything that arrives wakes the service thread. Progress once more afterwards. */
void keel_link_arm(struct keel_link *link);

/* Whether the quick polls can tell that there is nothing to do. */
KEEL_INLINE bool keel_link_is_quiet(struct keel_link *link)
{
	return !keel_direct_has_work(link->quick_queues) && keel_shm_is_quiet(&link->shm) &&
	       !link->attention;
}

/* Changes with every packet that is sent. */
uint64_t keel_link_activity(const struct keel_link *link);

/* The counters as the application sees them. */
struct keel_stats keel_link_stats(const struct keel_link *link);

static inline bool keel_link_is_open(const struct keel_link_peer *peer)
{
	return peer->path == FI_KEEL_PATH_SHM ? peer->shm.state == KEEL_SHM_CONNECTED
					      : peer->rc.open;
}

/* For an open connection: whether the peer has asked us only to announce our messages. */
static inline bool keel_link_is_held(const struct keel_link_peer *peer)
{
	return peer->path == FI_KEEL_PATH_SHM ? atomic_load(&peer->shm.theirs->holds)
					      : peer->rc.held;
}

/* The longest message that is faster as packets than as a bulk move. */
KEEL_INLINE size_t keel_link_longest_worth_copying(const struct keel_link_peer *peer)
{
	return peer->path == FI_KEEL_PATH_SHM && peer->shm.mask + 1 >= KEEL_SHM_LARGE_RING
		       ? 64 << 10
		       : 32 << 10;
}

/* For an open connection: whether a long packet would leave room for an injected one. */
static inline bool keel_link_has_headroom(struct keel_link_peer *peer)
{
	struct keel_rc_connection *rc = &peer->rc;

	if (peer->path == FI_KEEL_PATH_SHM)
		return keel_shm_reserve(&peer->shm,
					keel_shm_record_size(KEEL_MAX_BODY + KEEL_MAX_BODY / 2));
	keel_rc_take_acks(rc);
	/* Only an acknowledgement that was asked for is worth waiting for. The packet will ask. */
	return ((uint16_t)(rc->sent - rc->acknowledged) < peer->link->rc.window / 2 ||
		!keel_rc_has_asked(rc)) &&
	       keel_qp_room(&rc->qp) > 2 * KEEL_MAX_REQUEST_SLOTS + KEEL_RC_SPARE_SLOTS;
}

KEEL_INLINE enum keel_driver keel_path_driver(enum fi_keel_path path)
{
	return path == FI_KEEL_PATH_MLX5 ? KEEL_DRIVER_MLX5 : KEEL_DRIVER_VERBS;
}

/* Allocates what keel_link_reserve() would otherwise turn a packet down for. */
KEEL_INLINE bool keel_link_prepare(enum fi_keel_path path, struct keel_link *link)
{
	return path == FI_KEEL_PATH_SHM || keel_likely(link->rc.small_packets.free) ||
	       keel_pool_grow(&link->rc.small_packets);
}

/*
 * Room for the body of one packet on an open connection, or NULL for now. Committing it with the
 * same length sends it. `path` is the peer's; a constant leaves only that path's code.
 */
KEEL_INLINE uint8_t *keel_link_reserve(enum fi_keel_path path, struct keel_link *link,
				       struct keel_link_peer *peer, uint32_t length)
{
	return path == FI_KEEL_PATH_SHM ? keel_shm_reserve(&peer->shm, keel_shm_record_size(length))
					: keel_rc_reserve(link, &peer->rc, length);
}

/* With `wants_ack`, KEEL_EVENT_ACKNOWLEDGED follows once the peer has consumed the packet. */
KEEL_INLINE void keel_link_commit(enum fi_keel_path path, struct keel_link *link,
				  struct keel_link_peer *peer, uint8_t *body, uint32_t type,
				  uint32_t length, bool wants_ack)
{
	if (wants_ack)
		peer->awaits_ack = true;
	if (path != FI_KEEL_PATH_SHM) {
		keel_rc_commit(keel_path_driver(path), link, &peer->rc, body, type, length,
			       wants_ack);
		return;
	}
	link->stats.shm_packets++;
	if (keel_shm_commit(link, &peer->shm, body, type, length, keel_shm_record_size(length),
			    wants_ack))
		keel_shm_wake(&peer->shm);
	keel_shm_prepare_next(&peer->shm, keel_shm_record_size(length));
}

/* Where the application's bytes to this peer are counted. */
KEEL_INLINE struct keel_traffic *keel_link_traffic(enum fi_keel_path path, struct keel_link *link,
						   struct keel_link_peer *peer)
{
	return path == FI_KEEL_PATH_SHM ? &link->shm.traffic : &peer->rc.rail->traffic;
}

/* A body of at most this size can take the next two functions, which count nothing, and call
 * nothing but libibverbs. */
#define KEEL_LINK_TINY_BODY KEEL_RC_PLAIN_BODY

/* After a commit of such a body, when more are likely. */
KEEL_INLINE void keel_link_expect_tiny(enum fi_keel_path path, struct keel_link *link,
				       struct keel_link_peer *peer)
{
	if (path != FI_KEEL_PATH_SHM)
		keel_rc_grant_plain(&link->rc, &peer->rc);
}

/* After NULL, keel_link_reserve() may still find room. */
KEEL_INLINE uint8_t *keel_link_reserve_tiny(enum fi_keel_path path, struct keel_link *link,
					    struct keel_link_peer *peer)
{
	return path == FI_KEEL_PATH_SHM ? keel_shm_reserve(&peer->shm, KEEL_CACHE_LINE)
					: keel_rc_reserve_plain(link, &peer->rc);
}

/* It must follow. Returns true if keel_shm_wake() has to in turn. */
KEEL_INLINE bool keel_link_commit_tiny(enum fi_keel_path path, struct keel_link *link,
				       struct keel_link_peer *peer, uint8_t *body, uint32_t type,
				       uint32_t length, bool wants_ack)
{
	if (wants_ack)
		peer->awaits_ack = true;
	if (path == FI_KEEL_PATH_SHM)
		return keel_shm_commit(link, &peer->shm, body, type, length, KEEL_CACHE_LINE,
				       wants_ack);
	keel_rc_commit_plain(keel_path_driver(path), &peer->rc, body, type, length, wants_ack);
	return false;
}

/* Stands for all packets that have been committed. */
KEEL_INLINE uint32_t keel_link_position(enum fi_keel_path path, const struct keel_link_peer *peer)
{
	return path == FI_KEEL_PATH_SHM ? peer->shm.sent : peer->rc.sent;
}

static inline bool keel_link_half_a_window_since(const struct keel_link_peer *peer,
						 uint32_t position)
{
	return peer->path == FI_KEEL_PATH_SHM
		       ? peer->shm.sent - position > peer->shm.mask / 2
		       : (uint16_t)(peer->rc.sent - position) >= peer->link->rc.window / 2;
}

KEEL_INLINE bool keel_link_acknowledged(const struct keel_link_peer *peer, uint32_t position)
{
	return peer->path == FI_KEEL_PATH_SHM ? (int32_t)(peer->shm.acknowledged - position) >= 0
					      : (int16_t)(peer->rc.acknowledged - position) >= 0;
}

/* On the fabric: the opposite, for a position that may be of any age. */
static inline bool keel_link_is_outstanding(struct keel_link_peer *peer, uint32_t position)
{
	struct keel_rc_connection *rc = &peer->rc;

	keel_rc_take_acks(rc);
	return (uint16_t)(position - 1 - rc->acknowledged) <
	       (uint16_t)(rc->sent - rc->acknowledged);
}

/* Brings keel_link_acknowledged() up to what the peer had consumed when it sent this packet. */
void keel_link_catch_up(const struct keel_packet *packet);

/*
 * Lets a connected peer read a buffer until the registration, which may be NULL, is released.
 * False if that cannot be done.
 */
KEEL_INLINE bool keel_link_expose(struct keel_link_peer *peer, struct iovec buffer,
				  struct keel_window *window,
				  struct keel_registration **registration)
{
	struct keel_buffer_use use = {NULL, buffer.iov_base, buffer.iov_len, KEEL_USE_EXPOSE, true};

	*window = (struct keel_window){(uintptr_t)buffer.iov_base, buffer.iov_len, 0, 0};
	*registration = NULL;
	if (peer->path == FI_KEEL_PATH_SHM)
		return true;
	use.adapter = peer->rc.rail->queues.adapter;
	*registration =
		keel_registry_acquire(&peer->link->domain->registry, &use, &peer->link->stats);
	if (!*registration)
		return false;
	window->rkey = (*registration)->mr->rkey;
	window->adapter = use.adapter->index;
	return true;
}

/* The index of the peer's adapter that serves us. False if none may carry out such an RMA. */
static inline bool keel_link_remote_adapter(const struct keel_link_peer *peer, bool write,
					    unsigned int *adapter)
{
	*adapter = peer->rc.remote_adapter;
	return peer->path != FI_KEEL_PATH_SHM && peer->rc.shares_rkeys &&
	       (!write || peer->rc.takes_writes);
}

/* The bulk turns up in finished_bulks, failed or not, with a later or this same progress. */
void keel_link_move(struct keel_link_peer *peer, struct keel_bulk *bulk);

/* Whether the fabric has a registered buffer for a packet's payload, or the path needs none. */
static inline bool keel_link_can_bounce(struct keel_link_peer *peer)
{
	return peer->path == FI_KEEL_PATH_SHM || keel_rc_next_bounce(peer->link, &peer->rc);
}

/* For an open connection: whether the adapter would get a bulk without further progress. */
static inline bool keel_link_moves_at_once(const struct keel_link_peer *peer)
{
	return keel_rc_posts_at_once(&peer->rc);
}

/*
 * Where both ends can move a bulk, half each is faster. The offer returns a ticket, or 0 if that
 * is not so. Exactly one take succeeds, and it must have happened before the next offer.
 */
uint64_t keel_link_offer_help(struct keel_link_peer *peer, size_t length);
bool keel_link_take_offer(struct keel_link_peer *peer, uint64_t ticket, bool our_own);

#endif
