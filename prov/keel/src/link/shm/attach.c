/* SPDX-License-Identifier: BSD-2-Clause */
/* Bulk moves by cross-memory attach. */
#include <string.h>
#include <sys/uio.h>
#include <utlist.h>

#include "link/shm/ring.h"
#include "link/shm/shm.h"

/* What one progress call moves, and so what a small message may wait behind. */
#define SLICE ((size_t)2 << 20)

static bool transfer(pid_t pid, void *local, uint64_t remote, size_t length, bool write)
{
	/* The kernel stops at a page that it cannot reach. */
	for (size_t done = 0; done < length;) {
		struct iovec ours = {(char *)local + done, length - done};
		struct iovec theirs = {(void *)(uintptr_t)(remote + done), length - done};
		ssize_t moved = write ? process_vm_writev(pid, &ours, 1, &theirs, 1, 0)
				      : process_vm_readv(pid, &ours, 1, &theirs, 1, 0);

		if (moved <= 0)
			return false;
		done += moved;
	}
	return true;
}

static void give_up(struct keel_link_peer *peer)
{
	peer->shm.attach = KEEL_SHM_ATTACH_REFUSED;
	peer->link->stats.attach_refusals++;
	KEEL_INFO("cross-memory attach to pid %d is refused: large messages from it will be "
		  "copied\n",
		  peer->shm.pid);
}

/* Across pid namespaces the pid may be another process's, so a known value must come back. */
bool keel_shm_can_attach(struct keel_link_peer *peer)
{
	struct keel_shm_connection *connection = &peer->shm;
	uint64_t id = 0;

	if (connection->attach == KEEL_SHM_ATTACH_UNTRIED) {
		if (connection->pid > 0 &&
		    transfer(connection->pid, &id, connection->id_location, sizeof(id), false) &&
		    id == peer->address.id)
			connection->attach = KEEL_SHM_ATTACH_WORKS;
		else
			give_up(peer);
	}
	return connection->attach == KEEL_SHM_ATTACH_WORKS;
}

/* Returns whether the bulk is over. */
static bool move_slice(struct keel_link_peer *peer, struct keel_bulk *bulk)
{
	struct keel_shm_connection *connection = &peer->shm;
	size_t length = MIN(bulk->remote.length - bulk->completed, SLICE);

	if (!keel_shm_can_attach(peer) || atomic_load(&connection->theirs->closed)) {
		bulk->error = FI_EOPNOTSUPP;
	} else if (!transfer(connection->pid, (char *)bulk->local + bulk->completed,
			     bulk->remote.address + bulk->completed, length, bulk->write)) {
		/* Other errors are this buffer's or this moment's. */
		if (errno == EPERM || errno == EACCES || errno == ENOSYS)
			give_up(peer);
		bulk->error = FI_EOPNOTSUPP;
	}
	/* Once it has closed, its buffers may hold anything. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&connection->theirs->closed))
		bulk->error = FI_EOPNOTSUPP;
	if (!bulk->error)
		peer->link->shm.traffic.other_bytes += length;
	bulk->completed += length;
	return bulk->error || bulk->completed == bulk->remote.length;
}

void keel_shm_move(struct keel_link_peer *peer, struct keel_bulk *bulk)
{
	if (move_slice(peer, bulk)) {
		keel_link_finish_bulk(peer->link, bulk);
		return;
	}
	bulk->peer = peer;
	DL_APPEND(peer->link->shm.moves, bulk);
	peer->link->attention |= KEEL_ATTEND_SHM_MOVES;
}

static void end_move(struct keel_link *link, struct keel_bulk *bulk)
{
	DL_DELETE(link->shm.moves, bulk);
	if (!link->shm.moves)
		link->attention &= ~KEEL_ATTEND_SHM_MOVES;
	keel_link_finish_bulk(link, bulk);
}

void keel_shm_continue_move(struct keel_link *link)
{
	struct keel_bulk *bulk = link->shm.moves;

	if (move_slice(bulk->peer, bulk))
		end_move(link, bulk);
}

void keel_shm_abandon_moves(struct keel_link_peer *peer)
{
	struct keel_bulk *bulk, *next;

	DL_FOREACH_SAFE(peer->link->shm.moves, bulk, next) {
		if (bulk->peer == peer) {
			bulk->error = FI_EOPNOTSUPP;
			end_move(peer->link, bulk);
		}
	}
}
