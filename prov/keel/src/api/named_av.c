/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors that the processes of a node share by name. An index is never used twice. */
#include <stdlib.h>

#include "api/av.h"
#include "base/log.h"
#include "base/shared_table.h"
#include "core/worker.h"

/* What `map_addr` points to: programs written for the sockets provider read addresses there. */
static fi_addr_t map[65536];

struct keel_named_av {
	pthread_mutex_t mutex;
	struct keel_shared_table table;
	_Atomic uint64_t changes; /* of the table, when it was last copied */
	uint64_t rewrites;
};

static bool copy_new_records(struct keel_av *av)
{
	const struct keel_shared_table *table = &av->named->table;
	fi_addr_t lowest = av->av_table.count;

	for (fi_addr_t index = lowest; index < table->header->count; index++) {
		struct keel_address address;
		bool is_removed;

		if (!keel_shared_table_read(table, index, &address))
			return false;
		is_removed = !address.version;
		address.version = is_removed ? KEEL_ADDRESS_VERSION : address.version;
		if (keel_av_table_add(&av->av_table, &address) == FI_ADDR_NOTAVAIL)
			return false;
		if (is_removed)
			keel_av_table_remove(&av->av_table, index);
	}
	if (av->av_table.count > lowest)
		keel_av_announce(av, lowest);
	return true;
}

/* In the place of its id, a removed record has the index of the one that was removed before it. */
static void copy_removals(struct keel_av *av)
{
	const struct keel_shared_table *table = &av->named->table;
	fi_addr_t index = table->header->last_rewritten;
	struct keel_address record;

	for (uint64_t left = table->header->rewrites - av->named->rewrites;
	     left && keel_shared_table_read(table, index, &record); left--, index = record.id)
		if (keel_av_table_at(&av->av_table, index))
			keel_av_remove_index(av, index);
}

static void note_state(struct keel_named_av *named)
{
	named->rewrites = named->table.header->rewrites;
	atomic_store(&named->changes, atomic_load(&named->table.header->changes));
}

int keel_named_av_lock(struct keel_av *av)
{
	struct keel_named_av *named = av->named;

	pthread_mutex_lock(&named->mutex);
	keel_shared_table_lock(&named->table);
	keel_engines_lock(av->domain->engines);
	copy_removals(av);
	if (!copy_new_records(av)) {
		keel_named_av_unlock(av);
		return -FI_ENOMEM;
	}
	note_state(named);
	return 0;
}

void keel_named_av_unlock(struct keel_av *av)
{
	keel_engines_unlock(av->domain->engines);
	keel_shared_table_unlock(&av->named->table);
	pthread_mutex_unlock(&av->named->mutex);
}

bool keel_named_av_publish(struct keel_av *av, fi_addr_t index)
{
	struct keel_address record = av->av_table.addresses[index];

	if (!record.version)
		record.id = av->named->table.header->last_rewritten;
	if (!keel_shared_table_write(&av->named->table, index, &record)) {
		keel_report("cannot write to /dev/shm%s: %s", av->named->table.path,
			    strerror(errno));
		return false;
	}
	note_state(av->named);
	return true;
}

void keel_named_av_catch_up(struct keel_av *av)
{
	KEEL_UNCANCELLABLE;

	if (atomic_load(&av->named->changes) != atomic_load(&av->named->table.header->changes) &&
	    !keel_named_av_lock(av))
		keel_named_av_unlock(av);
}

static void fill_map(void)
{
	for (size_t i = 0; i < count_of(map); i++)
		map[i] = i;
}

int keel_named_av_open(struct keel_av *av, struct fi_av_attr *attr)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct keel_named_av *named = calloc(1, sizeof(*named));
	int error = named ? keel_shared_table_open(&named->table, attr->name,
						   sizeof(struct keel_address), !av->is_read_only)
			  : -FI_ENOMEM;

	if (error) {
		keel_report("cannot open the address vector named %s: %s", attr->name,
			    strerror(-error));
		free(named);
		return error;
	}
	pthread_mutex_init(&named->mutex, NULL);
	pthread_once(&once, fill_map);
	if (!attr->map_addr)
		attr->map_addr = map;
	av->named = named;
	av->av_table.keeps_indexes = true;
	return 0;
}

void keel_named_av_close(struct keel_av *av)
{
	if (!keel_resources_are_inherited(&av->domain->engines->resources))
		keel_shared_table_close(&av->named->table);
	free(av->named);
}
