/* SPDX-License-Identifier: BSD-2-Clause */
/* Sender ids, which name the lane of a packet that a target has received, and their guards. */
#include <stdlib.h>

#include "hca/pinned.h"
#include "transport/dc/dc.h"

#define FIRST_GUARDS (KEEL_DC_SLOTS >> (KEEL_DC_GUARD_CHUNKS - 1))
#define FEWEST_SLOTS 64U

/* With so many slots at rest, an id comes round again only after a million other lanes. */
#define RESTING_SLOTS 256

static struct keel_dc_senders *senders_of(const struct keel_lane *lane)
{
	return lane->rc.rail->senders;
}

static uint32_t index_of(const struct keel_lane *lane)
{
	return lane->dc.route.sender_id % KEEL_DC_SLOTS;
}

static unsigned int chunk_of(uint32_t index)
{
	return index < FIRST_GUARDS ? 0 : 32 - __builtin_clz(index / FIRST_GUARDS);
}

static uint32_t start_of(unsigned int chunk)
{
	return chunk ? FIRST_GUARDS << (chunk - 1) : 0;
}

static size_t size_of(unsigned int chunk)
{
	return (chunk ? start_of(chunk) : FIRST_GUARDS) * sizeof(struct keel_dc_guard);
}

/* Peers may read these pages, so they hold nothing else. */
static int add_guards(struct keel_dc_senders *senders, struct keel_adapter *adapter,
		      unsigned int chunk)
{
	void *pages = keel_pages_map(size_of(chunk));
	int error;

	if (pages)
		senders->guards[chunk] =
			keel_pages_register(adapter, pages, size_of(chunk),
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	if (senders->guards[chunk])
		return 0;
	error = errno;
	keel_pages_unmap(pages, size_of(chunk));
	return -error;
}

/* Returns the new slot's index, or a negative errno. */
static int32_t add_slot(struct keel_dc_senders *senders, struct keel_adapter *adapter)
{
	uint32_t index = senders->count;
	int result;

	if (index == KEEL_DC_SLOTS)
		return -ENOSPC;
	result = senders->guards[chunk_of(index)] ? 0
						  : add_guards(senders, adapter, chunk_of(index));
	if (result)
		return result;
	if (index == senders->capacity) {
		uint32_t capacity = MAX(2 * index, FEWEST_SLOTS);
		struct keel_dc_slot *slots = reallocarray(senders->slots, capacity, sizeof(*slots));

		if (!slots)
			return -ENOMEM;
		senders->slots = slots;
		senders->capacity = capacity;
	}
	senders->slots[senders->count++].sender_id = index;
	return (int32_t)index;
}

bool keel_dc_senders_are_full(const struct keel_dc_senders *senders)
{
	return senders->count == KEEL_DC_SLOTS && senders->free_count <= RESTING_SLOTS;
}

void keel_dc_resume_sender(struct keel_lane *lane)
{
	struct keel_dc_senders *senders = senders_of(lane);
	uint32_t index = index_of(lane);
	const struct ibv_mr *guards = senders->guards[chunk_of(index)];

	senders->slots[index].lane = lane;
	senders->slots[index].state = KEEL_DC_OPEN;
	lane->dc.guard = (struct keel_dc_guard *)guards->addr + (index - start_of(chunk_of(index)));
	lane->dc.guard_lkey = guards->lkey;
}

int keel_dc_add_sender(struct keel_lane *lane)
{
	struct keel_dc_senders *senders = senders_of(lane);
	int32_t index = (int32_t)senders->first_free;
	struct keel_dc_slot *slot;

	if (senders->free_count > RESTING_SLOTS) {
		senders->first_free = senders->slots[index].next_free;
		senders->free_count--;
	} else if ((index = add_slot(senders, lane->rc.rail->queues.adapter)) < 0) {
		return index;
	}
	slot = &senders->slots[index];
	/* The count skips 0, as an id of 0 stands for none. */
	do
		slot->sender_id += KEEL_DC_SLOTS;
	while (slot->sender_id < KEEL_DC_SLOTS);
	lane->dc.route.sender_id = slot->sender_id;
	keel_dc_resume_sender(lane);
	lane->dc.guard->ours = slot->sender_id;
	return 0;
}

void keel_dc_remove_sender(struct keel_lane *lane)
{
	struct keel_dc_senders *senders = senders_of(lane);
	uint32_t index = index_of(lane);

	lane->dc.guard->ours = 0;
	/* The guard before whatever the application writes into the buffers that it gets back. */
	keel_publish_barrier();
	senders->slots[index].state = KEEL_DC_FREE;
	if (senders->free_count++)
		senders->slots[senders->last_free].next_free = index;
	else
		senders->first_free = index;
	senders->last_free = index;
}

void keel_dc_park_sender(const struct keel_lane *lane)
{
	struct keel_dc_slot *slot = &senders_of(lane)->slots[index_of(lane)];

	slot->parked_id = lane->remote->address.id;
	slot->state = KEEL_DC_PARKED;
}

uint32_t keel_dc_guard_rkey(const struct keel_lane *lane)
{
	return senders_of(lane)->guards[chunk_of(index_of(lane))]->rkey;
}

void keel_dc_free_senders(struct keel_dc_senders *senders)
{
	for (unsigned int i = 0; i < KEEL_DC_GUARD_CHUNKS && senders->guards[i]; i++) {
		void *pages = senders->guards[i]->addr;

		ibv_dereg_mr(senders->guards[i]);
		keel_pages_unmap(pages, size_of(i));
	}
	free(senders->slots);
}
