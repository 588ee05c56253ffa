/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/ah_cache.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"

/* A handle holds the next hop, which may change. */
#define HANDLE_LIFETIME KEEL_SECOND

/*
 * A domain retries its failed handles one by one, spaced by this many times what an attempt took.
 * More would leave the lock free for longer, but delay the recovery once the neighbour is back.
 */
#define RETRY_SPACING 3

static void forget(struct keel_ah_entry *entry)
{
	if (entry->handle)
		ibv_destroy_ah(entry->handle);
	*entry = (struct keel_ah_entry){0};
}

void keel_ah_cache_forget(struct keel_ah_cache *cache)
{
	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++)
		forget(&cache->table[i]);
}

static bool leads_to(const struct keel_ah_entry *entry, const struct keel_port_address *remote)
{
	return !memcmp(&entry->remote, remote, sizeof(*remote));
}

/*
 * Allows one early ibv_create_ah() for each backoff period. With more, a neighbour that we hear but
 * cannot reach would block us for a second for each datagram.
 */
static void allow_early_retry(struct keel_ah_entry *entry)
{
	if (entry->failed && entry->early_retry == KEEL_AH_RETRY_NONE)
		entry->early_retry = KEEL_AH_RETRY_ALLOWED;
}

static void note_failure(struct keel_hca *hca, struct keel_ah_entry *entry, uint64_t start)
{
	entry->failed = true;
	if (start < entry->expiry) {
		entry->early_retry = KEEL_AH_RETRY_USED;
		return;
	}
	entry->early_retry = KEEL_AH_RETRY_NONE;
	entry->expiry = MAX(start, hca->last_ah_retry) + RETRY_SPACING * (keel_now() - start);
	hca->last_ah_retry = entry->expiry;
}

/* Neighbours that fell silent together, behind one switch, also come back together. */
static void note_recovery(struct keel_ah_cache *cache)
{
	cache->hca->last_ah_retry = 0;
	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++)
		allow_early_retry(&cache->table[i]);
}

static struct keel_ah_entry *make_handle(struct keel_ah_cache *cache, struct keel_ah_entry *entry,
					 const struct keel_port *port)
{
	struct ibv_ah_attr attributes = keel_port_ah_attr(port, &entry->remote);
	uint64_t start = keel_now();

	entry->handle = ibv_create_ah(port->adapter->pd, &attributes);
	if (!entry->handle) {
		KEEL_INFO("no route from %s: %s\n", port->adapter->name, strerror(errno));
		note_failure(cache->hca, entry, start);
		return NULL;
	}
	if (entry->failed)
		note_recovery(cache);
	entry->failed = false;
	entry->expiry = start + HANDLE_LIFETIME;
	return entry;
}

/* The entry of least worth is replaced. Expired ones count as empty, so they do not pile up. */
static uint64_t worth(const struct keel_ah_entry *entry, uint64_t now)
{
	if (entry->sends)
		return UINT64_MAX;
	return entry->failed || now < entry->expiry ? entry->expiry : 0;
}

struct keel_ah_entry *keel_ah_cache_find(struct keel_ah_cache *cache, const struct keel_port *port,
					 const struct keel_port_address *remote)
{
	struct keel_ah_entry *spare = cache->table;
	uint64_t now = keel_now();

	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++) {
		struct keel_ah_entry *entry = &cache->table[i];

		if (entry->failed && leads_to(entry, remote))
			return now >= entry->expiry || entry->early_retry == KEEL_AH_RETRY_ALLOWED
				       ? make_handle(cache, entry, port)
				       : NULL;
		if (now < entry->expiry && leads_to(entry, remote))
			return entry;
		if (worth(entry, now) < worth(spare, now))
			spare = entry;
	}
	forget(spare);
	spare->remote = *remote;
	return make_handle(cache, spare, port);
}

void keel_ah_cache_heard_from(struct keel_ah_cache *cache, const struct keel_port_address *remote)
{
	for (size_t i = 0; i < KEEL_AH_ENTRIES; i++)
		if (leads_to(&cache->table[i], remote))
			allow_early_retry(&cache->table[i]);
}
