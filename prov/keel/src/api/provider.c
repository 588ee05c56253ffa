/* SPDX-License-Identifier: BSD-2-Clause */
/* The library's one entry point. It runs in every libfabric program, so it does next to nothing. */
#include "api/objects.h"
#include "base/log.h"
#include "mem/fork.h"

#define RELEASE FI_VERSION(0, 1)

/* The newest API that keel has been checked against, whatever headers it is built with. */
#define NEWEST_API FI_VERSION(2, 6)

FI_EXT_INI;

FI_EXT_INI
{
	uint32_t library = fi_version();

	keel_provider.version = RELEASE;
	/* A lower value than the library's would hide keel from MPIs that ask for that. */
	keel_provider.fi_version = MAX(library, (uint32_t)NEWEST_API);
	keel_provider.getinfo = keel_getinfo;
	keel_provider.fabric = keel_fabric_open;
	keel_params_define();
	keel_fork_prepare_early();
	return &keel_provider;
}
