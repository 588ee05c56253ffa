/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/room.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "hca/pinned.h"

/* Enough for small queues on a second adapter after a failover, or for dozens of queue pairs. */
#define RESERVE ((int64_t)2 << 20)

/* A trial pins up to twice the reserve, so that its result serves many small regions. */
#define TRIAL_PIECE ((size_t)512 << 10)
#define TRIAL_PIECES 8
#define TRIAL_LIFETIME KEEL_SECOND

/* The locked-memory limit is the process's, so this counts all domains. */
static atomic_size_t pinned_by_regions;

/* Pages count each time they are registered. Trying also sees what other libraries have pinned. */
static size_t measure(struct keel_adapter *adapter)
{
	void *pages = keel_pages_map(TRIAL_PIECE);
	struct ibv_mr *mrs[TRIAL_PIECES];
	size_t count = 0;

	while (pages && count < TRIAL_PIECES &&
	       (mrs[count] =
			keel_pages_register(adapter, pages, TRIAL_PIECE, IBV_ACCESS_LOCAL_WRITE)))
		count++;
	for (size_t i = 0; i < count; i++)
		ibv_dereg_mr(mrs[i]);
	keel_pages_unmap(pages, TRIAL_PIECE);
	return count * TRIAL_PIECE;
}

/* Regions get at most 3/4 of locked memory, and 1/4 of the MR table, which the node shares. */
bool keel_room_may_fit(const struct keel_room *room, const struct keel_adapter *adapter,
		       size_t bytes)
{
	return (!room->exhausted || room->spare >= (int64_t)bytes ||
		keel_now() >= room->valid_until) &&
	       room->regions < (size_t)adapter->limits.max_mr / 4 &&
	       pinned_by_regions + bytes <= keel_pinned_limit() / 4 * 3;
}

bool keel_room_take(struct keel_room *room, struct keel_adapter *adapter, size_t bytes,
		    size_t evictable)
{
	room->spare -= (int64_t)bytes;
	if (room->spare < 0 || keel_now() >= room->valid_until) {
		size_t found = measure(adapter);

		room->exhausted = found < TRIAL_PIECES * TRIAL_PIECE;
		room->spare = (int64_t)(found + evictable) - RESERVE;
		room->valid_until = keel_now() + TRIAL_LIFETIME;
	}
	if (room->spare < 0) {
		room->spare += (int64_t)bytes;
		return false;
	}
	room->regions++;
	pinned_by_regions += bytes;
	return true;
}

void keel_room_give_back(struct keel_room *room, size_t bytes)
{
	room->regions--;
	room->spare += (int64_t)bytes;
	pinned_by_regions -= bytes;
}
