/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/registry.h"

#include <stdlib.h>

#include "hca/pinned.h"

struct keel_registration *keel_registry_acquire(struct keel_registry *registry,
						struct keel_adapter *adapter, const void *address,
						size_t length, unsigned int access)
{
	struct keel_registration *registration = malloc(sizeof(*registration));

	if (!registration)
		return NULL;
	registration->adapter = adapter;
	registration->mr = ibv_reg_mr(adapter->pd, (void *)address, length, access);
	if (registration->mr)
		return registration;
	if (!registry->warned)
		keel_verbs_failure(adapter, "register a buffer, which will be copied instead,");
	registry->warned = true;
	free(registration);
	return NULL;
}

void keel_registry_release(struct keel_registry *registry KEEL_UNUSED,
			   struct keel_registration *registration)
{
	if (!registration)
		return;
	ibv_dereg_mr(registration->mr);
	free(registration);
}
