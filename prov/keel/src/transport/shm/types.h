/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm transport's share of an interface and of a lane. */
#ifndef KEEL_TRANSPORT_SHM_TYPES_H
#define KEEL_TRANSPORT_SHM_TYPES_H

#include "base/service.h"
#include "base/stats.h"
#include "transport/shm/wire.h"
#include "transport/shortage.h"

/* This many rings are polled. Whoever writes into another also sets a bit of the doorbell. */
#define KEEL_SHM_POLLED 2
#define KEEL_SHM_DOORBELL_BITS 128
#define KEEL_SHM_WORD_BITS 64

/* A set of the doorbell's bits. */
__extension__ typedef unsigned __int128 keel_shm_bits;

/* The receiving end of a ring. Positions count bytes and wrap at 32 bits. */
struct keel_shm_reader {
	const struct keel_shm_record *next_record;
	uint32_t next_mark;
	uint32_t mask;
	const uint8_t *ring;
	struct keel_lane *lane;
};

struct keel_shm_lane {
	uint32_t mask;
	uint32_t sent, send_limit, acknowledged; /* positions in the ring that we write */
	uint8_t *send_ring;
	struct keel_shm_side *mine, *theirs;
	struct keel_shm_inbox *their_inbox;
	_Atomic uint64_t *their_doorbell;
	uint64_t their_bit;

	struct keel_shm_reader unpolled; /* finds no record while the reader is among the polled */
	struct keel_shm_reader *reader;
	struct keel_shm_lane *prev, *next; /* among those that share a bit of our doorbell */
	uint32_t mark_at_tick;
	uint8_t doorbell_bit;

	enum {
		KEEL_SHM_CMA_UNTRIED,
		KEEL_SHM_CMA_WORKS,
		KEEL_SHM_CMA_REFUSED
	} cma;
	pid_t pid;
	uint64_t id_location;
	uint64_t last_ticket;

	/* How far the handshake on the socket has got. */
	enum {
		KEEL_SHM_IDLE,
		KEEL_SHM_RETRYING,
		KEEL_SHM_HELLO_SENT,
		KEEL_SHM_WELCOME_SENT,
		KEEL_SHM_MAPPED, /* on both sides; KEEL_LANE_UP has been raised */
		KEEL_SHM_ACTIVE, /* its ring is read */
	} phase;
	bool has_fallback; /* the fabric could serve instead */
	struct keel_shm_segment *segment;
	uint64_t short_since;	  /* when a shortage first kept it from connecting */
	struct keel_watch socket; /* without a callback if there is none */
	struct keel_timer retry;
};

struct keel_shm {
	struct keel_shm_reader polled[KEEL_SHM_POLLED]; /* a free one has no lane, and no record */
	struct keel_shm_inbox *inbox;			/* never NULL */
	keel_shm_bits ready, ready_later; /* bits to visit in this round, and in the next */
	keel_shm_bits bits_with_rings;
	keel_shm_bits bits_given; /* also to lanes that are still connecting */
	struct keel_traffic traffic;
	struct keel_transfer *transfers; /* those that take more than one slice */
	struct keel_shm_lane *by_bit[KEEL_SHM_DOORBELL_BITS];
	keel_shm_bits suspect_bits; /* of rings that stopped being polled since the last tick */
	unsigned int ticks;
	unsigned int lane_count;
	unsigned int next_shared_bit;
	bool crowded; /* a ring with a record found no free place among the polled */
	bool may_sleep;
	bool has_connected;

	bool enabled;
	int inbox_fd;
	struct keel_watch listener;
	struct keel_timer resume_listening;
	struct keel_shortage shortage;
	struct keel_shm_client *clients, *readable_clients; /* accepted, but not yet heard */
};

#endif
