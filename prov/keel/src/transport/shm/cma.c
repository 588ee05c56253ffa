/* SPDX-License-Identifier: BSD-2-Clause */
/* Transfers by cross-memory attach (CMA). */
#include <string.h>
#include <sys/uio.h>

#include "transport/shm/shm.h"

/* What one progress call moves, and so what a small message may wait behind. */
#define SLICE ((size_t)2 << 20)

static bool copy(pid_t pid, void *local, uint64_t remote, size_t length, bool write)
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

static void note_refusal(struct keel_lane *lane)
{
	lane->shm.cma = KEEL_SHM_CMA_REFUSED;
	lane->interface->stats.attach_refusals++;
	KEEL_INFO("cross-memory attach to pid %d is refused: large messages from it will be "
		  "copied\n",
		  lane->shm.pid);
}

/* Across pid namespaces the pid may be another process's, so a known value must come back. */
bool keel_shm_has_cma(struct keel_lane *lane)
{
	struct keel_shm_lane *shm = &lane->shm;
	uint64_t id = 0;

	if (shm->cma == KEEL_SHM_CMA_UNTRIED) {
		if (shm->pid > 0 && copy(shm->pid, &id, shm->id_location, sizeof(id), false) &&
		    id == lane->remote->address.id)
			shm->cma = KEEL_SHM_CMA_WORKS;
		else
			note_refusal(lane);
	}
	return shm->cma == KEEL_SHM_CMA_WORKS;
}

/* Returns whether the transfer is over. */
static bool move_slice(struct keel_lane *lane, struct keel_transfer *transfer)
{
	struct keel_shm_lane *shm = &lane->shm;
	size_t length = MIN(transfer->remote.length - transfer->completed, SLICE);

	if (!keel_shm_has_cma(lane) || atomic_load(&shm->theirs->closed)) {
		transfer->error = FI_EOPNOTSUPP;
	} else if (!copy(shm->pid, (char *)transfer->local + transfer->completed,
			 transfer->remote.address + transfer->completed, length, transfer->write)) {
		/* Any other error concerns only this buffer, or this moment. */
		if (errno == EPERM || errno == EACCES || errno == ENOSYS)
			note_refusal(lane);
		transfer->error = FI_EOPNOTSUPP;
	}
	/* Once the peer has closed, its buffers may hold anything. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&shm->theirs->closed))
		transfer->error = FI_EOPNOTSUPP;
	if (!transfer->error)
		lane->traffic->other_bytes += length;
	transfer->completed += length;
	return transfer->error || transfer->completed == transfer->remote.length;
}

void keel_shm_transfer(struct keel_lane *lane, struct keel_transfer *transfer)
{
	if (move_slice(lane, transfer)) {
		keel_transfer_finish(lane->interface, transfer);
		return;
	}
	transfer->lane = lane;
	DL_APPEND(lane->interface->shm.transfers, transfer);
	lane->interface->pending |= KEEL_PENDING_CMA;
}

static void end_transfer(struct keel_interface *interface, struct keel_transfer *transfer)
{
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list that holds it is not empty
	DL_DELETE(interface->shm.transfers, transfer);
	if (!interface->shm.transfers)
		interface->pending &= ~KEEL_PENDING_CMA;
	keel_transfer_finish(interface, transfer);
}

void keel_shm_continue_transfer(struct keel_interface *interface)
{
	struct keel_transfer *transfer = interface->shm.transfers;

	if (move_slice(transfer->lane, transfer))
		end_transfer(interface, transfer);
}

void keel_shm_abandon_transfers(struct keel_lane *lane)
{
	struct keel_transfer *transfer, *next;

	DL_FOREACH_SAFE(lane->interface->shm.transfers, transfer, next) {
		if (transfer->lane == lane) {
			transfer->error = FI_EOPNOTSUPP;
			end_transfer(lane->interface, transfer);
		}
	}
}
