/* SPDX-License-Identifier: BSD-2-Clause */
/* The addresses of an address vector, by index and by id. */
#ifndef KEEL_PROTO_AV_TABLE_H
#define KEEL_PROTO_AV_TABLE_H

#include "base/map.h"
#include "base/taglist.h"
#include "transport/address.h"

struct keel_av_table {
	struct keel_address *addresses; /* version 0 marks a free index */
	size_t count, capacity;		/* no index from `count` on is in use */
	struct keel_map by_id;
	unsigned int context_bits; /* the highest of an fi_addr_t, which name a receive context */

	bool translates;     /* it has had IP names or user ids, so an id does not tell a source */
	bool needs_user_ids; /* an index without one is reported as FI_ADDR_NOTAVAIL */
	bool keeps_indexes;  /* a removed one is not used again */
	struct keel_map user_ids; /* each plus one, by index */

	/* A binary min-heap. It may also hold indexes from `count` on. */
	fi_addr_t *free_indexes;
	size_t free_count;

	/* Further indexes of ids in by_id: the id is the tag, and the index + 1 the source. */
	struct keel_taglist duplicates;
};

void keel_av_table_init(struct keel_av_table *av_table);
void keel_av_table_destroy(struct keel_av_table *av_table);

/* Takes the lowest free index. FI_ADDR_NOTAVAIL if memory is short. */
fi_addr_t keel_av_table_add(struct keel_av_table *av_table, const struct keel_address *address);
void keel_av_table_remove(struct keel_av_table *av_table, fi_addr_t index);

/* False if memory is short. */
bool keel_av_table_set_user_id(struct keel_av_table *av_table, fi_addr_t index, fi_addr_t user_id);

/* What a completion reports for an index, or for FI_ADDR_NOTAVAIL. */
fi_addr_t keel_av_table_user_id(const struct keel_av_table *av_table, fi_addr_t index);

static inline const struct keel_address *keel_av_table_at(const struct keel_av_table *av_table,
							  fi_addr_t index)
{
	return index < av_table->count && av_table->addresses[index].version
		       ? &av_table->addresses[index]
		       : NULL;
}

static inline fi_addr_t keel_av_table_index(const struct keel_av_table *av_table, fi_addr_t address)
{
	return address & UINT64_MAX >> av_table->context_bits;
}

static inline size_t keel_av_table_context(const struct keel_av_table *av_table, fi_addr_t address)
{
	/* In two steps, as a shift by 64 is undefined. */
	return address >> 1 >> (63 - av_table->context_bits);
}

/* Indexes are stored plus one, so a missing id comes out as FI_ADDR_NOTAVAIL. */
static inline fi_addr_t keel_av_table_find(const struct keel_av_table *av_table, uint64_t id)
{
	return (uintptr_t)keel_map_get(&av_table->by_id, id) - 1;
}

#endif
