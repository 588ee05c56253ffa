/* SPDX-License-Identifier: BSD-2-Clause */
/* The addresses of an address vector, by index and by id. */
#ifndef KEEL_PROTO_DIRECTORY_H
#define KEEL_PROTO_DIRECTORY_H

#include "base/map.h"
#include "base/taglist.h"
#include "link/address.h"

struct keel_directory {
	struct keel_address *addresses; /* version 0 marks a free index */
	size_t count, capacity;		/* no index from `count` on is in use */
	struct keel_map by_id;

	/* A binary min-heap. It may also hold indexes from `count` on. */
	fi_addr_t *free_places;
	size_t free_count;

	/* Further indexes of ids in by_id: the id is the tag, and the index + 1 the source. */
	struct keel_taglist duplicates;
};

void keel_directory_init(struct keel_directory *directory);
void keel_directory_destroy(struct keel_directory *directory);

/* Takes the lowest free index. FI_ADDR_NOTAVAIL if memory is short. */
fi_addr_t keel_directory_add(struct keel_directory *directory, const struct keel_address *address);
void keel_directory_remove(struct keel_directory *directory, fi_addr_t index);

static inline const struct keel_address *keel_directory_at(const struct keel_directory *directory,
							   fi_addr_t index)
{
	return index < directory->count && directory->addresses[index].version
		       ? &directory->addresses[index]
		       : NULL;
}

/* Indexes are stored plus one, so a missing id comes out as FI_ADDR_NOTAVAIL. */
static inline fi_addr_t keel_directory_find(const struct keel_directory *directory, uint64_t id)
{
	return (uintptr_t)keel_map_get(&directory->by_id, id) - 1;
}

#endif
