/* SPDX-License-Identifier: BSD-2-Clause */
/* What all workers of a domain share: parameters, adapters, the lock and the service thread. */
#include <unistd.h>

#include "core/worker.h"
#include "transport/rc/rc.h"

int keel_resources_open(struct keel_resources *resources, bool shared_by_threads)
{
	int result = keel_params_read(&resources->params);

	if (!result)
		result = keel_hca_open_with_standby(&resources->hca, &resources->params);
	if (result)
		return result;
	keel_lock_init(&resources->lock, shared_by_threads);
	result = keel_service_start(&resources->service, &resources->lock);
	if (result) {
		keel_report("cannot start the service thread: %s", strerror(-result));
		keel_lock_destroy(&resources->lock);
		keel_hca_close(&resources->hca);
		return result;
	}
	resources->pid = getpid();
	resources->fabric = &keel_rc_transport;
	keel_mr_cache_open(&resources->mr_cache, &resources->hca, &resources->params,
			   &resources->service);
	keel_lock_acquire(&resources->lock);
	result = keel_rc_watch_adapters(resources);
	keel_lock_release(&resources->lock);
	if (result)
		keel_resources_close(resources);
	return result;
}

void keel_resources_close(struct keel_resources *resources)
{
	keel_service_stop(&resources->service);
	keel_mr_cache_close(&resources->mr_cache);
	keel_lock_destroy(&resources->lock);
	keel_hca_close(&resources->hca);
}

bool keel_resources_are_inherited(const struct keel_resources *resources)
{
	return resources->pid != getpid();
}
