/* SPDX-License-Identifier: BSD-2-Clause */
/* What all workers of an engine share: parameters, adapters, the lock and the service thread. */
#include <unistd.h>

#include "core/worker.h"
#include "transport/rc/rc.h"

static int start(struct keel_resources *resources, bool shared_by_threads)
{
	int result;

	keel_lock_init(&resources->lock, shared_by_threads);
	result = keel_service_start(&resources->service, &resources->lock);
	if (result) {
		keel_report("cannot start the service thread: %s", strerror(-result));
		keel_lock_destroy(&resources->lock);
		return result;
	}
	resources->pid = getpid();
	resources->fabric = &keel_rc_transport;
	keel_mr_cache_open(&resources->mr_cache, &resources->hca, &resources->params,
			   &resources->service);
	return 0;
}

static void stop(struct keel_resources *resources)
{
	keel_service_stop(&resources->service);
	keel_mr_cache_close(&resources->mr_cache);
	keel_lock_destroy(&resources->lock);
}

static int start_and_watch(struct keel_resources *resources, bool shared_by_threads)
{
	int result = start(resources, shared_by_threads);

	if (result)
		return result;
	keel_lock_acquire(&resources->lock);
	result = keel_rc_watch_adapters(resources);
	keel_lock_release(&resources->lock);
	if (result)
		stop(resources);
	return result;
}

int keel_resources_open(struct keel_resources *resources, bool shared_by_threads)
{
	int result = keel_params_read(&resources->params);

	if (!result)
		result = keel_hca_open_with_standby(&resources->hca, &resources->params);
	if (result)
		return result;
	resources->first = resources;
	result = start_and_watch(resources, shared_by_threads);
	if (result)
		keel_hca_close(&resources->hca);
	return result;
}

int keel_resources_open_beside(struct keel_resources *resources, struct keel_resources *first)
{
	int result;

	resources->params = first->params;
	resources->keys_hold_rkeys = first->keys_hold_rkeys;
	resources->first = first;
	keel_hca_borrow(&resources->hca, &first->hca, &resources->params);
	result = start_and_watch(resources, true);
	if (!result)
		LL_APPEND(first, resources);
	return result;
}

void keel_resources_close(struct keel_resources *resources)
{
	struct keel_resources *first = resources->first;

	if (resources != first) {
		keel_lock_acquire(&first->lock);
		LL_DELETE(first, resources);
		keel_lock_release(&resources->first->lock);
	}
	stop(resources);
	if (resources == first)
		keel_hca_close(&resources->hca);
}

bool keel_resources_are_inherited(const struct keel_resources *resources)
{
	return resources->pid != getpid();
}
