/* SPDX-License-Identifier: BSD-2-Clause */
/* The node's GPUs, and all that keel asks of a vendor's driver. Each vendor has one file. */
#ifndef KEEL_MEM_GPU_H
#define KEEL_MEM_GPU_H

#include <rdma/fi_domain.h>

#include "mem/mappings.h"

#define KEEL_MAX_GPUS 32
#define KEEL_IPC_HANDLE_SIZE 64

struct keel_gpu {
	const struct keel_gpu_vendor *vendor;
	uint8_t number; /* from 1; in a buffer, 0 stands for host memory */
	int ordinal;	/* the vendor's */
	char name[64];
	char bus_id[16]; /* as in /sys/bus/pci/devices */
	bool exports_dmabuf, has_peer_memory;
	/* What it takes for an adapter's completed writes to be visible on the GPU. */
	enum {
		KEEL_WRITES_UNORDERED,
		KEEL_WRITES_NEED_FLUSH,
		KEEL_WRITES_ORDERED
	} writes;
};

/* What a driver knows of an address. */
struct keel_allocation {
	enum {
		KEEL_MEMORY_UNKNOWN,
		KEEL_MEMORY_HOST,
		KEEL_MEMORY_MANAGED, /* its pages migrate, so only the driver's copies reach it */
		KEEL_MEMORY_DEVICE
	} kind;
	int ordinal;
	uint64_t id; /* which no other allocation of the process has, or will have */
	struct keel_range range;
	void *context; /* the vendor's */
};

/* The copies on one stream run in order, and do not wait for the application's kernels. */
enum keel_stream {
	KEEL_STREAM_NOW, /* for those that the caller waits for */
	KEEL_STREAM_IN,
	KEEL_STREAM_OUT,
	KEEL_STREAM_ACROSS,
	KEEL_STREAMS
};

/* One user's streams on one GPU. Any thread may use it, but only one at a time. */
struct keel_gpu_queues;

/* A function that returns text returns NULL, or the name of the driver's error. */
struct keel_gpu_vendor {
	enum fi_hmem_iface iface;
	/* Loads the driver, and fills in all but `vendor` and `number`. It creates no context. */
	const char *(*discover)(struct keel_gpu *gpus, size_t room, size_t *count);
	/* The ordinal of the one GPU that the process has settled on, or -1. */
	int (*chosen)(void);
	struct keel_allocation (*query)(const void *address);
	/* Has the application's own copies to the allocation finish before they return. */
	void (*adopt)(const struct keel_allocation *allocation);
	const char *(*export_dmabuf)(const struct keel_allocation *allocation,
				     struct keel_range pages, int *fd);
	const char *(*export_ipc)(const struct keel_allocation *allocation,
				  uint8_t handle[KEEL_IPC_HANDLE_SIZE]);

	const char *(*open)(const struct keel_gpu *gpu, struct keel_gpu_queues **queues);
	void (*close)(struct keel_gpu_queues *queues);
	const char *(*start_copy)(struct keel_gpu_queues *queues, enum keel_stream stream, void *to,
				  const void *from, size_t length);
	const char *(*drain)(struct keel_gpu_queues *queues, enum keel_stream stream);
	/* Marks the stream's present end. A test clears the event once it has passed, or failed. */
	const char *(*mark)(struct keel_gpu_queues *queues, enum keel_stream stream, void **event);
	const char *(*test)(struct keel_gpu_queues *queues, void **event);
	const char *(*flush_writes)(struct keel_gpu_queues *queues);
	/* Pinned host memory serves all of the vendor's GPUs. */
	const char *(*pin)(struct keel_gpu_queues *queues, void *pages, size_t size);
	void (*unpin)(struct keel_gpu_queues *queues, void *pages);
	/* Changes when the application resets the GPU, which ends all IPC mappings on it. */
	uint64_t (*generation)(const struct keel_gpu_queues *queues);
	const char *(*open_ipc)(struct keel_gpu_queues *queues,
				const uint8_t handle[KEEL_IPC_HANDLE_SIZE], void **start);
	void (*close_ipc)(struct keel_gpu_queues *queues, void *start);
};

extern const struct keel_gpu_vendor keel_cuda;

struct keel_gpus {
	size_t count;
	struct keel_gpu list[KEEL_MAX_GPUS];
	const char *fault; /* why there is none, or NULL */
	bool forbids_p2p;  /* by libfabric's FI_HMEM_DISABLE_P2P */
	uint64_t process;  /* random, to tell this process's memory from another's */
};

/* The first call loads and starts the drivers, which takes long where there is a GPU. */
const struct keel_gpus *keel_gpus(void);

static inline const struct keel_gpu *keel_gpu_at(unsigned int number)
{
	return &keel_gpus()->list[number - 1];
}

/* The one GPU that the process has settled on, or NULL. */
const struct keel_gpu *keel_gpu_chosen(void);

/*
 * Finds the GPU of memory that the application registers, or 0 for host memory. Returns 0, or a
 * negative error that it has reported.
 */
int keel_gpu_locate(enum fi_hmem_iface iface, struct keel_range range, uint8_t *number);

/* Whether the range lies in one allocation of device memory, which is then filled in. */
bool keel_gpu_allocation(const struct keel_gpu *gpu, struct keel_range range,
			 struct keel_allocation *allocation);

/* Whether the allocation that had this id at this address still exists. */
static inline bool keel_gpu_still_has(const struct keel_gpu *gpu, uintptr_t address, uint64_t id)
{
	struct keel_allocation allocation = gpu->vendor->query((void *)address);

	return allocation.kind == KEEL_MEMORY_DEVICE && allocation.id == id;
}

#endif
