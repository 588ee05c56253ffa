/* SPDX-License-Identifier: BSD-2-Clause */
/* The same-node link's state. */
#ifndef KEEL_LINK_SHM_TYPES_H
#define KEEL_LINK_SHM_TYPES_H

#include "base/service.h"
#include "base/stats.h"
#include "link/shm/wire.h"
#include "link/shortage.h"

/* This many rings are polled. Senders into the others ring the bell. */
#define KEEL_SHM_POLLED 2
#define KEEL_SHM_BELL_BITS 128
#define KEEL_SHM_WORD_BITS 64

/* A set of bits of the bell. */
__extension__ typedef unsigned __int128 keel_shm_bits;

/* Positions count bytes and wrap at 32 bits. */
struct keel_shm_reader {
	const struct keel_shm_record *next_record;
	uint32_t next_mark;
	uint32_t mask;
	const uint8_t *ring;
	struct keel_link_peer *peer;
};

struct keel_shm_connection {
	struct keel_shm_reader unpolled; /* finds no record while the reader is among the polled */
	struct keel_shm_reader *reader;
	uint32_t mask;
	uint32_t sent, send_limit;
	uint8_t *send_ring;
	struct keel_shm_side *mine, *theirs;
	struct keel_shm_inbox *their_inbox;
	_Atomic uint64_t *their_bell;
	uint64_t their_bit;

	struct keel_shm_connection *prev, *next; /* among those that share a bit of our bell */

	struct keel_shm_connection *next_awaiting;
	bool awaiting;
	uint32_t awaited, acknowledged;
	uint32_t mark_at_tick;
	uint8_t bell_bit;

	enum {
		KEEL_SHM_ATTACH_UNTRIED,
		KEEL_SHM_ATTACH_WORKS,
		KEEL_SHM_ATTACH_REFUSED
	} attach;
	pid_t pid;
	uint64_t id_location;
	uint64_t last_ticket;

	enum {
		KEEL_SHM_IDLE,
		KEEL_SHM_RETRYING,
		KEEL_SHM_CALLING,
		KEEL_SHM_WELCOMED, /* until the caller is ready */
		KEEL_SHM_CONNECTED
	} state;
	struct keel_shm_channel *channel;
	uint64_t short_since;	  /* when a shortage first kept it from connecting */
	struct keel_watch socket; /* without a callback if there is none */
	struct keel_timer retry;
};

struct keel_shm {
	struct keel_shm_reader
		polled[KEEL_SHM_POLLED]; /* a free one has no peer, and finds no record */
	struct keel_shm_inbox *inbox;	 /* never NULL */
	keel_shm_bits rung, rung_later;	 /* for this round and for the next */
	keel_shm_bits bits_with_rings;
	keel_shm_bits bits_given; /* also to connections that are still being made */
	struct keel_traffic traffic;
	struct keel_shm_connection *awaiting; /* an acknowledgement */
	struct keel_bulk *moves;	      /* those that take more than one slice */
	struct keel_shm_connection *by_bell_bit[KEEL_SHM_BELL_BITS];
	keel_shm_bits suspect_bits; /* of rings that stopped being polled since the last tick */
	unsigned int ticks;
	unsigned int connection_count;
	unsigned int next_shared_bit;
	bool crowded; /* a ring that rang found no free place among the polled */
	bool may_sleep;
	bool has_connected;

	bool enabled;
	int inbox_fd;
	struct keel_watch listener;
	struct keel_timer resume_listening;
	struct keel_timer liveness;
	struct keel_shortage shortage;
	struct keel_shm_caller *callers; /* accepted, but not yet known */
};

#endif
