/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * NVIDIA's GPUs, through the driver API of libcuda.so.1. keel works in a GPU's primary context,
 * which it makes current only for the length of a call, so any thread will do.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/sysfs.h"
#include "base/thread.h"
#include "mem/gpu.h"

/* With KEEL_CUDA_H the same code compiles against the toolkit's header, to check what follows. */
#ifdef KEEL_CUDA_H
#include KEEL_CUDA_H
#define CONSTANT(name, value) _Static_assert((name) == (value), #name);
#else
#define CONSTANT(name, value)  \
	enum {                 \
		name = (value) \
	};
typedef unsigned int CUresult, CUdevice_attribute, CUpointer_attribute, CUmemRangeHandleType,
	CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope, CUstreamCaptureMode;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct {
	char reserved[KEEL_IPC_HANDLE_SIZE];
} CUipcMemHandle;
#endif

_Static_assert(sizeof(CUipcMemHandle) == KEEL_IPC_HANDLE_SIZE && sizeof(CUresult) == 4 &&
		       sizeof(CUdevice) == 4 && sizeof(CUdeviceptr) == 8,
	       "the driver's types");

CONSTANT(CUDA_ERROR_OUT_OF_MEMORY, 2)
CONSTANT(CUDA_ERROR_NOT_READY, 600)
CONSTANT(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)
CONSTANT(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117)
CONSTANT(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)
CONSTANT(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)
CONSTANT(CU_EVENT_DISABLE_TIMING, 2)
CONSTANT(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)
CONSTANT(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)
CONSTANT(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)
CONSTANT(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)
CONSTANT(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)
CONSTANT(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)
CONSTANT(CU_MEMHOSTREGISTER_PORTABLE, 1)
CONSTANT(CU_MEMORYTYPE_HOST, 1)
CONSTANT(CU_MEMORYTYPE_DEVICE, 2)
CONSTANT(CU_POINTER_ATTRIBUTE_CONTEXT, 1)
CONSTANT(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)
CONSTANT(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)
CONSTANT(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)
CONSTANT(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)
CONSTANT(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)
CONSTANT(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)
CONSTANT(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)
CONSTANT(CU_STREAM_CAPTURE_MODE_RELAXED, 2)
CONSTANT(CU_STREAM_NON_BLOCKING, 1)

/* Each by the symbol that cuda.h makes of its plain name. The drivers of CUDA 12 have them all. */
#define FUNCTIONS(X)                                                                         \
	X(cuCtxGetDevice, CUdevice *)                                                        \
	X(cuCtxGetId, CUcontext, unsigned long long *)                                       \
	X(cuCtxPopCurrent_v2, CUcontext *)                                                   \
	X(cuCtxPushCurrent_v2, CUcontext)                                                    \
	X(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                         \
	X(cuDeviceGetCount, int *)                                                           \
	X(cuDeviceGetName, char *, int, CUdevice)                                            \
	X(cuDeviceGetPCIBusId, char *, int, CUdevice)                                        \
	X(cuDevicePrimaryCtxGetState, CUdevice, unsigned int *, int *)                       \
	X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                            \
	X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                   \
	X(cuEventCreate, CUevent *, unsigned int)                                            \
	X(cuEventDestroy_v2, CUevent)                                                        \
	X(cuEventQuery, CUevent)                                                             \
	X(cuEventRecord, CUevent, CUstream)                                                  \
	X(cuFlushGPUDirectRDMAWrites, CUflushGPUDirectRDMAWritesTarget,                      \
	  CUflushGPUDirectRDMAWritesScope)                                                   \
	X(cuGetErrorName, CUresult, const char **)                                           \
	X(cuInit, unsigned int)                                                              \
	X(cuIpcCloseMemHandle, CUdeviceptr)                                                  \
	X(cuIpcGetMemHandle, CUipcMemHandle *, CUdeviceptr)                                  \
	X(cuIpcOpenMemHandle_v2, CUdeviceptr *, CUipcMemHandle, unsigned int)                \
	X(cuMemGetHandleForAddressRange, void *, CUdeviceptr, size_t, CUmemRangeHandleType,  \
	  unsigned long long)                                                                \
	X(cuMemHostRegister_v2, void *, size_t, unsigned int)                                \
	X(cuMemHostUnregister, void *)                                                       \
	X(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                         \
	X(cuPointerGetAttributes, unsigned int, CUpointer_attribute *, void **, CUdeviceptr) \
	X(cuPointerSetAttribute, const void *, CUpointer_attribute, CUdeviceptr)             \
	X(cuStreamCreate, CUstream *, unsigned int)                                          \
	X(cuStreamDestroy_v2, CUstream)                                                      \
	X(cuStreamSynchronize, CUstream)                                                     \
	X(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *)

#define SPARE_EVENTS 32

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared
#ifdef KEEL_CUDA_H
#define COMPARE(name, ...)                                                                    \
	_Static_assert(__builtin_types_compatible_p(__typeof__(name), CUresult(__VA_ARGS__)), \
		       #name);
FUNCTIONS(COMPARE)
#endif

static struct {
#define POINTER(name, ...) CUresult (*name)(__VA_ARGS__);
	FUNCTIONS(POINTER)
} driver;
// NOLINTEND(bugprone-macro-parentheses)

struct keel_gpu_queues {
	CUdevice device;
	CUcontext context;
	unsigned long long context_id; /* to which the streams and events belong */
	CUstream streams[KEEL_STREAMS];
	CUevent spare_events[SPARE_EVENTS];
	size_t spare_count;
};

static const char *name_of(CUresult result)
{
	const char *name = NULL;

	if (result)
		driver.cuGetErrorName(result, &name);
	return name || !result ? name : "an unknown error of CUDA's";
}

static const char *load(void)
{
#define FIND(name, ...)                             \
	if (!(driver.name = dlsym(library, #name))) \
		return "libcuda.so.1 lacks " #name ": keel needs the driver of CUDA 12 or later";

	void *library = dlopen("libcuda.so.1", RTLD_NOW);

	if (!library)
		return "libcuda.so.1 cannot be loaded";
	FUNCTIONS(FIND)
	return NULL;
}

static int attribute(CUdevice device, CUdevice_attribute which)
{
	int value;

	return driver.cuDeviceGetAttribute(&value, which, device) ? 0 : value;
}

static void describe(struct keel_gpu *gpu, CUdevice device)
{
	char text[KEEL_SYSFS_SIZE];

	*gpu = (struct keel_gpu){
		.ordinal = device,
		.exports_dmabuf = attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED),
		.has_peer_memory =
			attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) &&
			*keel_sysfs_read(text, "/sys/module/nvidia_peermem/version"),
	};
	driver.cuDeviceGetName(gpu->name, sizeof(gpu->name) - 1, device);
	driver.cuDeviceGetPCIBusId(gpu->bus_id, sizeof(gpu->bus_id) - 1, device);
	for (char *letter = gpu->bus_id; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	if (attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
	    CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)
		gpu->writes = KEEL_WRITES_ORDERED;
	else if (attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
		 CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST)
		gpu->writes = KEEL_WRITES_NEED_FLUSH;
}

static const char *discover(struct keel_gpu *gpus, size_t room, size_t *count)
{
	const char *wanted = getenv("FI_HMEM"); /* libfabric's list of interfaces */
	const char *fault = wanted && *wanted && !strcasestr(wanted, "cuda")
				    ? "the variable FI_HMEM does not list cuda"
				    : load();
	int found = 0;

	if (!fault)
		fault = name_of(driver.cuInit(0));
	if (!fault)
		fault = name_of(driver.cuDeviceGetCount(&found));
	*count = fault ? 0 : MIN((size_t)found, room);
	for (size_t i = 0; i < *count; i++)
		describe(&gpus[i], (CUdevice)i);
	return fault;
}

/* The thread's context, else the only one there is, else the only GPU that the job was given. */
static int chosen(void)
{
	int count = 0, in_use = 0, active;
	unsigned int flags;
	CUdevice device;

	if (!driver.cuCtxGetDevice(&device))
		return device;
	driver.cuDeviceGetCount(&count);
	for (CUdevice each = 0; each < count; each++) {
		if (!driver.cuDevicePrimaryCtxGetState(each, &flags, &active) && active) {
			device = each;
			in_use++;
		}
	}
	if (in_use == 1)
		return device;
	return count == 1 && getenv("CUDA_VISIBLE_DEVICES") ? 0 : -1;
}

static struct keel_allocation query(const void *address)
{
	KEEL_UNCANCELLABLE;
	CUpointer_attribute which[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_BUFFER_ID,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
		CU_POINTER_ATTRIBUTE_CONTEXT};
	struct keel_allocation found = {0};
	unsigned int type = 0, managed = 0;
	size_t size = 0;
	void *values[] = {&type, &managed,	&found.ordinal, &found.id, &found.range.start,
			  &size, &found.context};

	if (driver.cuPointerGetAttributes(count_of(which), which, values, (uintptr_t)address) ||
	    !type)
		return (struct keel_allocation){0};
	found.range.end = found.range.start + size;
	if (managed)
		found.kind = KEEL_MEMORY_MANAGED;
	else if (type == CU_MEMORYTYPE_DEVICE)
		found.kind = KEEL_MEMORY_DEVICE;
	else if (type == CU_MEMORYTYPE_HOST)
		found.kind = KEEL_MEMORY_HOST;
	return found;
}

/* In any mode but the relaxed one, a call could invalidate a graph that a thread is capturing. */
static CUresult enter_context(CUcontext context, CUstreamCaptureMode *callers_mode)
{
	CUresult result = driver.cuCtxPushCurrent_v2(context);

	if (!result) {
		*callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
		driver.cuThreadExchangeStreamCaptureMode(callers_mode);
	}
	return result;
}

static const char *leave(CUstreamCaptureMode callers_mode, CUresult result)
{
	CUcontext context;

	driver.cuThreadExchangeStreamCaptureMode(&callers_mode);
	driver.cuCtxPopCurrent_v2(&context);
	return name_of(result);
}

/* Mappings of the virtual-memory API refuse this, and belong to no context. */
static void adopt(const struct keel_allocation *allocation)
{
	KEEL_UNCANCELLABLE;
	const unsigned int on = 1;
	CUstreamCaptureMode mode;

	if (allocation->context && !enter_context(allocation->context, &mode))
		leave(mode, driver.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
							 allocation->range.start));
}

static CUresult enter_owner(const struct keel_allocation *allocation, CUstreamCaptureMode *mode)
{
	CUcontext context = allocation->context;
	CUresult result =
		context ? 0 : driver.cuDevicePrimaryCtxRetain(&context, allocation->ordinal);

	if (!result && (result = enter_context(context, mode)) && !allocation->context)
		driver.cuDevicePrimaryCtxRelease_v2(allocation->ordinal);
	return result;
}

static const char *leave_owner(const struct keel_allocation *allocation, CUstreamCaptureMode mode,
			       CUresult result)
{
	const char *fault = leave(mode, result);

	if (!allocation->context)
		driver.cuDevicePrimaryCtxRelease_v2(allocation->ordinal);
	return fault;
}

static const char *export_dmabuf(const struct keel_allocation *allocation, struct keel_range pages,
				 int *fd)
{
	KEEL_UNCANCELLABLE;
	CUstreamCaptureMode mode;
	CUresult result = enter_owner(allocation, &mode);

	return result ? name_of(result)
		      : leave_owner(allocation, mode,
				    driver.cuMemGetHandleForAddressRange(
					    fd, pages.start, keel_range_length(pages),
					    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
}

static const char *export_ipc(const struct keel_allocation *allocation,
			      uint8_t handle[KEEL_IPC_HANDLE_SIZE])
{
	KEEL_UNCANCELLABLE;
	CUstreamCaptureMode mode;
	CUresult result = enter_owner(allocation, &mode);

	return result ? name_of(result)
		      : leave_owner(allocation, mode,
				    driver.cuIpcGetMemHandle((CUipcMemHandle *)handle,
							     allocation->range.start));
}

/* cudaDeviceReset() destroys all streams and events, and gives the context a new id. */
static CUresult enter(struct keel_gpu_queues *queues, CUstreamCaptureMode *mode)
{
	unsigned long long id;
	CUresult result = driver.cuCtxGetId(queues->context, &id);

	if (result)
		return result;
	if (id != queues->context_id)
		*queues = (struct keel_gpu_queues){
			.device = queues->device, .context = queues->context, .context_id = id};
	return enter_context(queues->context, mode);
}

/* Returns the name of what the call has returned, with the queues' context current. */
#define RETURN_IN_CONTEXT(queues, call)                                   \
	do {                                                              \
		KEEL_UNCANCELLABLE;                                       \
		CUstreamCaptureMode mode_;                                \
		CUresult entered_ = enter(queues, &mode_);                \
                                                                          \
		return entered_ ? name_of(entered_) : leave(mode_, call); \
	} while (0)

static const char *open_queues(const struct keel_gpu *gpu, struct keel_gpu_queues **result)
{
	KEEL_UNCANCELLABLE;
	struct keel_gpu_queues *queues = calloc(1, sizeof(*queues));
	CUresult error = queues ? driver.cuDevicePrimaryCtxRetain(&queues->context, gpu->ordinal)
				: CUDA_ERROR_OUT_OF_MEMORY;

	if (error) {
		free(queues);
		return name_of(error);
	}
	queues->device = gpu->ordinal;
	*result = queues;
	return NULL;
}

static void close_queues(struct keel_gpu_queues *queues)
{
	KEEL_UNCANCELLABLE;
	CUstreamCaptureMode mode;

	if (!enter(queues, &mode)) {
		while (queues->spare_count)
			driver.cuEventDestroy_v2(queues->spare_events[--queues->spare_count]);
		for (size_t i = 0; i < KEEL_STREAMS; i++)
			if (queues->streams[i])
				driver.cuStreamDestroy_v2(queues->streams[i]);
		leave(mode, 0);
	}
	driver.cuDevicePrimaryCtxRelease_v2(queues->device);
	free(queues);
}

static CUresult enqueue(CUstream *stream, void *to, const void *from, size_t length)
{
	CUresult result = *stream ? 0 : driver.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING);

	return result ? result
		      : driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, *stream);
}

static const char *start_copy(struct keel_gpu_queues *queues, enum keel_stream stream, void *to,
			      const void *from, size_t length)
{
	RETURN_IN_CONTEXT(queues, enqueue(&queues->streams[stream], to, from, length));
}

static const char *drain(struct keel_gpu_queues *queues, enum keel_stream stream)
{
	RETURN_IN_CONTEXT(queues, queues->streams[stream]
					  ? driver.cuStreamSynchronize(queues->streams[stream])
					  : 0);
}

static void put_back(struct keel_gpu_queues *queues, CUevent event)
{
	if (queues->spare_count < SPARE_EVENTS)
		queues->spare_events[queues->spare_count++] = event;
	else
		driver.cuEventDestroy_v2(event);
}

static CUresult record(struct keel_gpu_queues *queues, CUstream stream, void **recorded)
{
	CUevent event = queues->spare_count ? queues->spare_events[--queues->spare_count] : NULL;
	CUresult result = event ? 0 : driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);

	if (!result && (result = driver.cuEventRecord(event, stream)))
		put_back(queues, event);
	*recorded = result ? NULL : event;
	return result;
}

static const char *mark(struct keel_gpu_queues *queues, enum keel_stream stream, void **event)
{
	RETURN_IN_CONTEXT(queues, record(queues, queues->streams[stream], event));
}

static CUresult poll_event(struct keel_gpu_queues *queues, CUevent event, void **unfinished)
{
	CUresult result = driver.cuEventQuery(event);

	if (result == CUDA_ERROR_NOT_READY) {
		*unfinished = event;
		return 0;
	}
	put_back(queues, event);
	return result;
}

static const char *test(struct keel_gpu_queues *queues, void **event)
{
	CUevent recorded = *event;

	*event = NULL;
	RETURN_IN_CONTEXT(queues, poll_event(queues, recorded, event));
}

static const char *flush_writes(struct keel_gpu_queues *queues)
{
	RETURN_IN_CONTEXT(queues, driver.cuFlushGPUDirectRDMAWrites(
					  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
					  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
}

static const char *pin(struct keel_gpu_queues *queues, void *pages, size_t size)
{
	RETURN_IN_CONTEXT(queues,
			  driver.cuMemHostRegister_v2(pages, size, CU_MEMHOSTREGISTER_PORTABLE));
}

static void unpin(struct keel_gpu_queues *queues, void *pages)
{
	KEEL_UNCANCELLABLE;
	CUstreamCaptureMode mode;

	if (!enter(queues, &mode))
		leave(mode, driver.cuMemHostUnregister(pages));
}

static uint64_t generation(const struct keel_gpu_queues *queues)
{
	KEEL_UNCANCELLABLE;
	unsigned long long id;

	return driver.cuCtxGetId(queues->context, &id) ? UINT64_MAX : id;
}

static const char *open_ipc(struct keel_gpu_queues *queues,
			    const uint8_t handle[KEEL_IPC_HANDLE_SIZE], void **start)
{
	CUipcMemHandle copy;

	memcpy(&copy, handle, sizeof(copy));
	RETURN_IN_CONTEXT(queues, driver.cuIpcOpenMemHandle_v2((CUdeviceptr *)start, copy,
							       CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
}

static void close_ipc(struct keel_gpu_queues *queues, void *start)
{
	KEEL_UNCANCELLABLE;
	CUstreamCaptureMode mode;

	if (!enter(queues, &mode))
		leave(mode, driver.cuIpcCloseMemHandle((uintptr_t)start));
}

const struct keel_gpu_vendor keel_cuda = {
	.iface = FI_HMEM_CUDA,
	.discover = discover,
	.chosen = chosen,
	.query = query,
	.adopt = adopt,
	.export_dmabuf = export_dmabuf,
	.export_ipc = export_ipc,
	.open = open_queues,
	.close = close_queues,
	.start_copy = start_copy,
	.drain = drain,
	.mark = mark,
	.test = test,
	.flush_writes = flush_writes,
	.pin = pin,
	.unpin = unpin,
	.generation = generation,
	.open_ipc = open_ipc,
	.close_ipc = close_ipc,
};
