/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/fork.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/log.h"
#include "hca/pinned.h"
#include "mem/mappings.h"

static bool kernel_copies_pinned_pages(void)
{
	struct utsname system;

	/* libibverbs knows of backports too, but only where it can use RDMA netlink. */
	return (!uname(&system) && strverscmp(system.release, "5.12") >= 0) ||
	       ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
}

static bool starts_a_mapping(uintptr_t address)
{
	struct keel_mappings mappings;
	struct keel_mapping mapping;
	bool found;

	if (!keel_mappings_open(&mappings))
		return false;
	found = keel_mappings_find(&mappings, address, &mapping);
	keel_mappings_close(&mappings);
	return found && mapping.range.start == address;
}

/* libibverbs may report IBV_FORK_UNNEEDED and still use MADV_DONTFORK, which splits a mapping. */
static bool verbs_hides_pages(struct keel_adapter *adapter)
{
	size_t size = getpagesize();
	uint8_t *pages =
		mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;
	bool hides;

	if (pages == MAP_FAILED)
		return false;
	mr = keel_pages_register(adapter, pages + size, size, 0);
	hides = mr && starts_a_mapping((uintptr_t)pages + size);
	if (mr)
		ibv_dereg_mr(mr);
	munmap(pages, 2 * size);
	return hides;
}

void keel_fork_prepare_early(void)
{
	const char *providers = getenv("FI_PROVIDER");
	bool ruled_out =
		providers && *providers && (*providers == '^') == !!strstr(providers, "keel");

	if (!ruled_out && !kernel_copies_pinned_pages())
		ibv_fork_init();
}

enum keel_fork_policy keel_fork_prepare(struct keel_adapter *adapter)
{
	int error;

	if (kernel_copies_pinned_pages())
		return verbs_hides_pages(adapter) ? KEEL_FORK_UNHIDE : KEEL_FORK_HARMLESS;
	/* The drivers' rings and keel's buffers are whole pages, which a child does not miss. */
	error = ibv_fork_init();
	if (error)
		keel_report(
			"fork() is not safe in this process: the kernel is older than 5.12, and "
			"libibverbs cannot protect its queues (%s); set RDMAV_FORK_SAFE=1",
			strerror(error));
	return getenv("RDMAV_FORK_SAFE") ? KEEL_FORK_HIDE : KEEL_FORK_COPY;
}
