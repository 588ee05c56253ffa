/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/pinned.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/log.h"

void *keel_pages_map(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;
	/* After a fork, copy-on-write must not move them away from under the adapter. */
	madvise(pages, size, MADV_DONTFORK);
	return pages;
}

void keel_pages_unmap(void *pages, size_t size)
{
	if (pages)
		munmap(pages, size);
}

int keel_verbs_failure(const struct keel_adapter *adapter, const char *action)
{
	int error = errno ? errno : EIO;
	char cure[128] = "";
	struct rlimit limit;

	if ((error == ENOMEM || error == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		keel_append(cure, sizeof(cure),
			    "; locked memory is limited to %ju KiB: raise it with ulimit -l",
			    (uintmax_t)limit.rlim_cur / 1024);
	keel_report("cannot %s on %s: %s%s", action, adapter->name, strerror(error), cure);
	return -error;
}
