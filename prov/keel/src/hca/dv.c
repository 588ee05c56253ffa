/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/dv.h"

#include <dlfcn.h>

#include "base/log.h"

void *keel_dv_find(struct keel_dv_library *library, const char *name, const char *version)
{
	/* Only the copy that libibverbs has loaded knows its adapters. The handle stays open. */
	void *handle = dlopen(library->soname, RTLD_NOW | RTLD_NOLOAD);
	void *function = handle ? dlvsym(handle, name, version) : NULL;

	if (!function) {
		KEEL_INFO("%s@%s is not found: %s\n", name, version,
			  handle ? dlerror() : "libibverbs has not loaded its library");
		library->missing_name = name;
		library->missing_version = version;
	}
	return function;
}

bool keel_dv_is_complete(const struct keel_dv_library *library, const struct keel_adapter *adapter)
{
	if (library->missing_name)
		keel_report("libibverbs has loaded no %s with %s@%s, so verbs is used on %s",
			    library->soname, library->missing_name, library->missing_version,
			    adapter->name);
	return !library->missing_name;
}
