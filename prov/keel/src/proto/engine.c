/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/engine.h"

#include <sys/sysinfo.h>

#include "base/apart.h"
#include "core/worker.h"
#include "proto/inspect.h"
#include "proto/wait.h"

/* A few threads get an engine each even on a machine with fewer processors. */
#define FEWEST_ENGINES 8

static void start(struct keel_engine *engine, struct keel_engine *first)
{
	engine->first = first;
	atomic_init(&engine->poller, pthread_self());
	keel_pool_init(&engine->ops, sizeof(struct keel_op));
	keel_wait_init(engine);
	keel_inspect_start(engine);
}

int keel_engines_open(struct keel_engine **first, struct keel_regions *regions,
		      bool shared_by_threads, bool automatic_progress)
{
	struct keel_engine *engine = keel_allocate_apart(sizeof(*engine));
	int error =
		engine ? keel_resources_open(&engine->resources, shared_by_threads) : -FI_ENOMEM;

	if (error) {
		free(engine);
		return error;
	}
	engine->regions = regions;
	engine->automatic_progress = automatic_progress;
	start(engine, engine);
	*first = engine;
	return 0;
}

static struct keel_engine *add(struct keel_engine *first, struct keel_engine *last)
{
	struct keel_engine *engine = keel_allocate_apart(sizeof(*engine));

	if (!engine || keel_resources_open_beside(&engine->resources, &first->resources)) {
		free(engine);
		return NULL;
	}
	engine->regions = first->regions;
	engine->automatic_progress = first->automatic_progress;
	start(engine, first);
	atomic_store(&last->next, engine);
	return engine;
}

struct keel_engine *keel_engines_choose(struct keel_engine *first)
{
	struct keel_engine *best = first, *last = first, *added = NULL;
	int count = 0;

	KEEL_FOR_EACH_ENGINE(first, each) {
		if (atomic_load(&each->users) < atomic_load(&best->users))
			best = each;
		last = each;
		count++;
	}
	if (atomic_load(&best->users) && count < MAX(get_nprocs_conf(), FEWEST_ENGINES))
		added = add(first, last);
	return added ? added : best;
}

static void close_one(struct keel_engine *engine)
{
	keel_inquiry_close(&engine->inquiry);
	keel_resources_close(&engine->resources);
	keel_copier_close(&engine->copier);
	keel_pool_destroy(&engine->ops);
	free(engine->ops_by_index);
	free(engine);
}

/* The first one goes last, as the others use its adapters. */
void keel_engines_close(struct keel_engine *first)
{
	for (struct keel_engine *engine = atomic_load(&first->next), *next; engine; engine = next) {
		next = atomic_load(&engine->next);
		close_one(engine);
	}
	close_one(first);
}
