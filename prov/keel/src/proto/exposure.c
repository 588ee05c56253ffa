/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/exposure.h"

#include <stdlib.h>

#include "base/thread.h"
#include "core/table.h"
#include "hca/pinned.h"
#include "proto/engine.h"
#include "proto/reply.h"

/* Above every virtual address, at which other registrations lie. */
#define FIRST_ADDRESS (UINT64_C(1) << 62)
/* An adapter uses huge pages only if both addresses of a byte have the same offset in one. */
#define HUGE_PAGE (UINT64_C(2) << 20)
/* madvise() raises its event before it drops the pages, so the new ones are not pinned at once. */
#define SETTLING_TIME KEEL_SECOND
#define MOST_CLOSED_KEYS 1024

static struct keel_range range_of(const struct keel_region *region)
{
	return (struct keel_range){(uintptr_t)region->start,
				   (uintptr_t)region->start + region->length};
}

/*
 * An adapter gives an rkey out again, but no two regions get the same addresses from here. So a
 * peer that still holds the rkey of a closed region reaches no memory with it.
 */
static uint64_t unused_address(struct keel_regions *regions, const struct keel_region *region)
{
	uint64_t address = roundup(MAX(regions->last_address, FIRST_ADDRESS), HUGE_PAGE) +
			   (uintptr_t)region->start % HUGE_PAGE;

	regions->last_address = address + region->length;
	return address;
}

static uint32_t register_with(struct keel_engine *engine, struct keel_region *region,
			      unsigned int adapter)
{
	struct keel_mr_entry **registration = &region->registrations[adapter];
	struct keel_resources *resources = &engine->resources;
	unsigned int rights = keel_remote_rights(region->access & FI_REMOTE_READ,
						 region->access & FI_REMOTE_WRITE);

	if (!region->adapter_address)
		region->adapter_address = unused_address(engine->regions, region);
	if (!(region->tried & 1U << adapter))
		*registration =
			region->memory.gpu
				? keel_gpu_cache_register(&resources->mr_cache, &region->memory,
							  &resources->hca.adapters[adapter],
							  range_of(region), region->adapter_address,
							  rights)
				: keel_mr_cache_register(
					  &resources->mr_cache, &engine->regions->rooms[adapter],
					  &resources->hca.adapters[adapter], range_of(region),
					  region->adapter_address, rights);
	region->tried |= 1U << adapter;
	return *registration ? (*registration)->mr->rkey : 0;
}

static void deregister(struct keel_engine *engine, struct keel_region *region)
{
	for (size_t i = 0; i < count_of(region->registrations); i++) {
		keel_mr_cache_release(&engine->resources.mr_cache, region->registrations[i]);
		region->registrations[i] = NULL;
	}
	region->tried = 0;
	region->adapter_address = 0;
}

static bool can_be_pinned(const struct keel_region *region)
{
	return region->length && region->sure_access &&
	       region->sure_access == (region->access & KEEL_REMOTE_ACCESS);
}

uint64_t keel_exposure_make_key(struct keel_engine *engine, struct keel_region *region)
{
	bool needs_flush = keel_region_needs_flush(region);
	uint64_t key = 0;

	if (!can_be_pinned(region))
		return 0;
	pthread_mutex_lock(&engine->regions->mutex);
	region->adapter_address = (uintptr_t)region->start;
	for (unsigned int i = 0;
	     i < MIN(engine->resources.hca.adapter_count, needs_flush ? 1 : KEEL_KEY_ADAPTERS); i++)
		key |= (uint64_t)register_with(engine, region, i) << 32 * i;
	if (key && needs_flush)
		key |= (uint64_t)KEEL_FLUSHED_KEY << 32;
	pthread_mutex_unlock(&engine->regions->mutex);
	return key;
}

/* Without FI_MR_ALLOCATED a region's pages may be replaced. False unless that would be noticed. */
static bool follow_pages(struct keel_engine *engine, struct keel_region *region)
{
	struct keel_mr_cache *mr_cache = &engine->resources.mr_cache;
	struct keel_region *guard = &engine->regions->guard;

	if (keel_mr_cache_has_changed(mr_cache, range_of(region), &region->position)) {
		deregister(engine, region);
		region->not_before = keel_now() + SETTLING_TIME;
	}
	if (region->tried)
		return true;
	if (keel_now() < region->not_before ||
	    !keel_mr_cache_follow(mr_cache, range_of(region), &region->position))
		return false;
	guard->start = (uint8_t *)&mr_cache->changes->state;
	guard->length = sizeof(mr_cache->changes->state);
	guard->access = FI_REMOTE_READ;
	return true;
}

/* The target does not notice what the adapter does, so what it may count has to come by packets. */
static uint64_t uncounted_access(const struct keel_endpoint *endpoint,
				 const struct keel_region *region)
{
	/* A carrier does not know which counters its fronts have. */
	if (endpoint->counters[KEEL_COUNT_REMOTE_READ] ||
	    (endpoint->reports_accesses && endpoint->channels))
		return 0;
	if (endpoint->reports_accesses || endpoint->counters[KEEL_COUNT_REMOTE_WRITE] ||
	    region->counter)
		return FI_REMOTE_READ;
	return KEEL_REMOTE_ACCESS;
}

static uint64_t access_to_grant(const struct keel_endpoint *endpoint,
				const struct keel_region *region)
{
	/* Nothing tells that device memory has been replaced. */
	if (region->memory.gpu && (!endpoint->engine->regions->allocated || endpoint->forbids_p2p))
		return 0;
	if (!can_be_pinned(region) ||
	    (endpoint->engine->resources.keys_hold_rkeys && region->key >> 32 == KEEL_SOFTWARE_KEY))
		return 0;
	return region->access & uncounted_access(endpoint, region);
}

static void expose(struct keel_engine *engine, struct keel_region *region, unsigned int adapter,
		   bool to_stripe, struct keel_grant *grant)
{
	const struct keel_hca *hca = &engine->resources.hca;
	unsigned int near = region->memory.gpu ? keel_gpu_cache_nearest(&engine->resources.mr_cache,
									region->memory.gpu, hca)
					       : UINT_MAX;
	struct keel_region *guard = &engine->regions->guard;

	if (!engine->regions->allocated) {
		if (!follow_pages(engine, region) || !register_with(engine, guard, adapter))
			return;
		grant->guard_address = guard->adapter_address;
		grant->guard_rkey = register_with(engine, guard, adapter);
		grant->guard_value = region->position;
		grant->present_value = atomic_load(&engine->resources.mr_cache.changes->state);
	}
	grant->iov.rkeys[adapter] = register_with(engine, region, adapter);
	for (unsigned int i = 0; i < hca->port_count && to_stripe && grant->iov.rkeys[adapter];
	     i++) {
		unsigned int other = hca->ports[i].adapter->index;

		if (hca->ports[i].stripes && (near >> other & 1))
			grant->iov.rkeys[other] = register_with(engine, region, other);
	}
	grant->iov.address = region->adapter_address;
	grant->iov.length = region->length;
	grant->base = region->base;
}

/* A holder that is missing from the list finds out by a refused access instead. */
static void note_holder(struct keel_region *region, uint64_t id)
{
	if (!region->holders && (region->holders = malloc(sizeof(*region->holders))))
		keel_map_init(region->holders);
	if (region->holders)
		keel_map_put(region->holders, id, region->holders);
}

static enum keel_outcome transmit_grant(struct keel_endpoint *endpoint KEEL_UNUSED,
					struct keel_op *op)
{
	return keel_packet_send(op->peer, KEEL_GRANT, &op->grant, sizeof(op->grant)) ? KEEL_FINISHED
										     : KEEL_BLOCKED;
}

enum keel_handling keel_exposure_request_arrived(struct keel_endpoint *endpoint,
						 const struct keel_packet *packet)
{
	KEEL_UNCANCELLABLE;
	const struct keel_rkey_request *request = (const void *)packet->body;
	struct keel_regions *regions = endpoint->engine->regions;
	struct keel_region *region = keel_map_get(&regions->by_key, request->key);
	struct keel_peer *peer = packet->peer;
	struct keel_op *op;

	if (keel_peer_shares_memory(peer))
		return KEEL_MALFORMED;
	op = keel_reply_new_notice(endpoint, KEEL_GRANT, 0);
	if (!op)
		return KEEL_RETRY;
	op->grant = (struct keel_grant){.key = request->key, .adapter = peer->lane.adapter->index};
	op->transmit = transmit_grant;
	if (region) {
		uint64_t access;

		pthread_mutex_lock(&regions->mutex);
		note_holder(region, peer->party.address.id);
		access = access_to_grant(endpoint, region);
		if (access)
			expose(endpoint->engine, region, op->grant.adapter, request->to_stripe,
			       &op->grant);
		op->grant.readable = !!(access & FI_REMOTE_READ);
		op->grant.writable = !!(access & FI_REMOTE_WRITE);
		op->grant.needs_flush = keel_region_needs_flush(region);
		endpoint->has_granted |= !!access;
		pthread_mutex_unlock(&regions->mutex);
	}
	keel_reply_send_notice(endpoint, keel_endpoint_peer_of(peer), op);
	return KEEL_HANDLED;
}

static void free_holders(struct keel_map *holders)
{
	if (holders)
		keel_map_destroy(holders);
	free(holders);
}

void keel_exposure_forget_holders(struct keel_regions *regions)
{
	struct keel_map *closed = &regions->holders_by_key;

	for (size_t i = 0; i <= closed->mask; i++)
		free_holders(closed->slots[i].value);
	keel_map_destroy(closed);
	keel_map_init(closed);
}

/* The holders are told only if the key comes back, as most regions close when the job ends. */
void keel_exposure_end(struct keel_engine *first, struct keel_region *region)
{
	struct keel_regions *regions = first->regions;

	deregister(first, region);
	if (regions->holders_by_key.count == MOST_CLOSED_KEYS)
		keel_exposure_forget_holders(regions);
	if (region->holders &&
	    !keel_map_put(&regions->holders_by_key, region->key, region->holders))
		free_holders(region->holders);
	region->holders = NULL;
}

static void revoke_from(struct keel_endpoint *endpoint, const struct keel_map *holders,
			uint64_t key)
{
	for (size_t i = 0; i <= holders->mask; i++) {
		struct keel_peer *peer =
			holders->slots[i].value
				? keel_peer_recall(&endpoint->worker, holders->slots[i].key)
				: NULL;
		struct keel_op *notice = peer && keel_peer_is_open(peer)
						 ? keel_reply_new_notice(endpoint, KEEL_REVOKE, key)
						 : NULL;

		if (notice)
			keel_reply_send_notice(endpoint, keel_endpoint_peer_of(peer), notice);
	}
}

void keel_exposure_revoke(struct keel_engine *first, uint64_t key)
{
	struct keel_map *holders = keel_map_get(&first->regions->holders_by_key, key);
	struct keel_endpoint *endpoint;

	if (!holders)
		return;
	KEEL_FOR_EACH_ENGINE(first, engine)
		DL_FOREACH(engine->endpoints, endpoint)
			revoke_from(endpoint, holders, key);
	keel_map_remove(&first->regions->holders_by_key, key);
	free_holders(holders);
}
