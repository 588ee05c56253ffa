/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/gpu.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/log.h"
#include "base/params.h"

static const struct keel_gpu_vendor *const vendors[] = {&keel_cuda};
static struct keel_gpus gpus;

static void discover(void)
{
	KEEL_UNCANCELLABLE;
	const char *fault = NULL;

	for (size_t i = 0; i < count_of(vendors); i++) {
		size_t count = 0;

		fault = vendors[i]->discover(gpus.list + gpus.count, KEEL_MAX_GPUS - gpus.count,
					     &count);
		for (; count; count--, gpus.count++) {
			gpus.list[gpus.count].vendor = vendors[i];
			gpus.list[gpus.count].number = gpus.count + 1;
		}
	}
	if (!gpus.count) {
		gpus.fault = fault ? fault : "the driver finds no GPU";
		return;
	}
	gpus.forbids_p2p = keel_switch_is_on(getenv("FI_HMEM_DISABLE_P2P"));
	if (getrandom(&gpus.process, sizeof(gpus.process), 0) != sizeof(gpus.process))
		gpus = (struct keel_gpus){.fault = "getrandom() fails"};
}

const struct keel_gpus *keel_gpus(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, discover);
	return &gpus;
}

static const struct keel_gpu *find(enum fi_hmem_iface iface, int ordinal)
{
	for (size_t i = 0; i < keel_gpus()->count; i++)
		if (gpus.list[i].vendor->iface == iface &&
		    (ordinal < 0 || gpus.list[i].ordinal == ordinal))
			return &gpus.list[i];
	return NULL;
}

const struct keel_gpu *keel_gpu_chosen(void)
{
	for (size_t i = 0; i < count_of(vendors); i++) {
		int ordinal = find(vendors[i]->iface, -1) ? vendors[i]->chosen() : -1;

		if (ordinal >= 0)
			return find(vendors[i]->iface, ordinal);
	}
	return NULL;
}

/* The driver says which GPU it is, as MPIs do not always fill that in. */
int keel_gpu_locate(enum fi_hmem_iface iface, struct keel_range range, uint8_t *number)
{
	const struct keel_gpu *gpu = find(iface, -1);
	struct keel_allocation first, last;

	*number = 0;
	if (!gpu) {
		keel_report("cannot register memory of fi_hmem_iface %d: only FI_HMEM_SYSTEM and "
			    "FI_HMEM_CUDA are supported",
			    iface);
		return -FI_ENOSYS;
	}
	if (range.end <= range.start)
		return range.end == range.start ? 0 : -FI_EINVAL;
	first = gpu->vendor->query((void *)range.start);
	last = range.end <= first.range.end ? first : gpu->vendor->query((void *)(range.end - 1));
	if (first.kind == KEEL_MEMORY_HOST)
		return 0;
	gpu = first.kind && last.kind == first.kind ? find(iface, first.ordinal) : NULL;
	if (!gpu) {
		keel_report("cannot register %zu bytes at %p as device memory: the GPU's driver "
			    "has not allocated them",
			    keel_range_length(range), (void *)range.start);
		return -FI_EFAULT;
	}
	gpu->vendor->adopt(&first);
	*number = gpu->number;
	return 0;
}

/* A reserved range can hold several mappings, each with an id of its own. */
bool keel_gpu_allocation(const struct keel_gpu *gpu, struct keel_range range,
			 struct keel_allocation *allocation)
{
	*allocation = gpu->vendor->query((void *)range.start);
	return allocation->kind == KEEL_MEMORY_DEVICE &&
	       keel_gpu_still_has(gpu, range.end - 1, allocation->id);
}
