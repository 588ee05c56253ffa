/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The addresses behind the IP names in an endpoint's address vector. A name is looked up when it is
 * first used, unless its endpoint has introduced itself. Every function needs the engine's lock.
 */
#ifndef KEEL_PROTO_DIRECTORY_H
#define KEEL_PROTO_DIRECTORY_H

#include "proto/types.h"

/* Returns 0, -FI_EAGAIN while the look-up goes on, or once the error with which that has ended. */
int keel_directory_find(struct keel_endpoint *endpoint, const struct keel_address *name,
			const struct keel_address **address);

/*
 * Programs expect a first send to be accepted. So for a second the first attempt sets the
 * endpoint's `awaits_lookup`, and the call then takes this nap, without the lock, and is repeated.
 */
KEEL_COLD void keel_directory_nap(void);

/* Adds or replaces. False if memory is short. */
bool keel_directory_add(struct keel_endpoint *endpoint, const struct keel_address *name,
			const struct keel_address *address);

/* These take a name's id. The first two return NULL unless its address is known. */
const struct keel_address *keel_directory_address(const struct keel_endpoint *endpoint,
						  uint64_t id);
const struct keel_address *keel_directory_name(const struct keel_endpoint *endpoint, uint64_t id);
void keel_directory_forget(struct keel_endpoint *endpoint, uint64_t id);

void keel_directory_destroy(struct keel_endpoint *endpoint);

#endif
