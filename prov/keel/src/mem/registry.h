/* SPDX-License-Identifier: BSD-2-Clause */
/* Registrations of the application's memory, for as long as a transfer or a region needs them. */
#ifndef KEEL_MEM_REGISTRY_H
#define KEEL_MEM_REGISTRY_H

#include "hca/port.h"

/* A domain's registrations. Every function needs the domain's lock. */
struct keel_registry {
	bool warned;
};

struct keel_registration {
	struct ibv_mr *mr;
	struct keel_adapter *adapter;
};

/*
 * Makes a range usable by the adapter with the IBV_ACCESS_* rights in `access`. Returns NULL if
 * that is not possible, and the caller copies instead.
 */
struct keel_registration *keel_registry_acquire(struct keel_registry *registry,
						struct keel_adapter *adapter, const void *address,
						size_t length, unsigned int access);

/* Takes NULL too. */
void keel_registry_release(struct keel_registry *registry, struct keel_registration *registration);

#endif
