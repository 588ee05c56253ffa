/* SPDX-License-Identifier: BSD-2-Clause */
/* The insides of the stand-in libcuda.so.1. One lock guards them all. */
#ifndef SIM_CUDA_DRIVER_H
#define SIM_CUDA_DRIVER_H

#include "cuda/api.h"
#include "gpu.h"

#include <sys/param.h>
#include <sys/queue.h>

#define DEVICE_MEMORY (UINT64_C(16) << 30) /* for each process, on all of its GPUs together */

#define REQUIRE(condition, error)     \
	do {                          \
		if (!(condition))     \
			return error; \
	} while (0)

#define TRY(call)                          \
	do {                               \
		CUresult failure = (call); \
		if (failure)               \
			return failure;    \
	} while (0)

/* Holds the lock until the function returns. */
#define LOCK() __attribute__((cleanup(driver_unlock), unused)) int locked = driver_lock()
#define ENTER() \
	LOCK(); \
	REQUIRE(board, CUDA_ERROR_NOT_INITIALIZED)
/* Also declares the thread's context, as "current". */
#define ENTER_CONTEXT()    \
	CUcontext current; \
	ENTER();           \
	TRY(context_current(&current))

struct CUctx_st {
	CUdevice device;
	bool alive, primary;
	unsigned int flags, retained;
	uint64_t id;
	CUstream default_stream;
	SLIST_ENTRY(CUctx_st) link;
};

/* A place in a stream: all of its work up to a number, and the time when that is over. */
struct milestone {
	CUstream stream;
	uint64_t number, due;
};

/* One end of a copy: a place in a block, or in host memory. */
struct place {
	struct gpu_block *block;
	uint64_t offset;
};

struct work {
	STAILQ_ENTRY(work) link;
	uint64_t number;
	struct milestone awaited;
	struct place to, from;
	size_t size;
	bool fills;
	uint32_t pattern;
	uint8_t staged[]; /* a pageable source, as it was at the call */
};

struct CUstream_st {
	CUcontext context; /* NULL once it is destroyed */
	bool blocking;
	uint64_t due;
	STAILQ_HEAD(, work) queue;
	SLIST_ENTRY(CUstream_st) link;
};

enum memory_kind {
	MEMORY_DEVICE,
	MEMORY_IMPORTED,
	MEMORY_HOST_ALLOCATED,
	MEMORY_HOST_REGISTERED,
};

struct allocation {
	CUdeviceptr base;
	size_t size;
	enum memory_kind kind;
	CUcontext context;
	uint64_t buffer_id;
	bool sync_memops;
	unsigned int opens;
	struct gpu_block *block; /* NULL for host memory */
	struct gpu_reference reference;
};

/* device.c */
extern struct gpu_board *board; /* NULL before cuInit(), and in a forked child */

int driver_lock(void);
void driver_unlock(const int *unused);
/* NULL if the process sees no such device. */
struct gpu_state *device_state(CUdevice device);

static inline bool is_refused(enum gpu_refusal refusal)
{
	return board->refusals >> refusal & 1;
}

static inline void count(CUcontext context, enum gpu_counter counter, uint64_t amount)
{
	device_state(context->device)->counters[counter] += amount;
}

/* context.c */
CUresult context_current(CUcontext *context);

/* memory.c */
struct allocation *memory_find(CUdeviceptr address);
/* The allocation whose pages hold the range, which may begin before it and end after it. */
struct allocation *memory_find_pages(CUdeviceptr address, size_t size);
/* In the order of addresses; NULL after the last. */
struct allocation *memory_at(size_t index);
/* Gives a block an address in this process. On failure it closes the block and returns NULL. */
struct allocation *memory_map(CUcontext context, enum memory_kind kind, struct gpu_block *block,
			      const struct gpu_reference *reference);
void memory_release(struct allocation *allocation);
void memory_release_context(CUcontext context);

/* sharing.c */
void sharing_offer_peer_memory(void);

/* stream.c */
CUstream stream_create(CUcontext context, bool blocking);
/* Turns the names of the default stream into that of the current context. */
CUresult stream_resolve(CUstream *stream);
struct milestone stream_end(CUstream stream);
void stream_add(CUstream stream, struct work *work, uint64_t due);
uint64_t stream_clock(void);
/* These do the work up to a milestone: at once, only if it is due, and when it is. */
void stream_reach(struct milestone milestone);
CUresult stream_poll(struct milestone milestone);
void stream_wait(struct milestone milestone);
/* Does all the work of a context, or with NULL of the process, at once. */
void stream_drain(CUcontext context);
void stream_wait_context(CUcontext context);
void stream_destroy_context(CUcontext context);

/* event.c */
void event_destroy_context(CUcontext context);

/* copy.c */
void copy_execute(const struct work *work);

#endif
