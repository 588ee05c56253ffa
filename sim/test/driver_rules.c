/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the stand-in libcuda and NVIDIA's must both do. Under keel-sim --gpus 1 this program judges
 * the first, and on a machine with a GPU it judges its own expectations.
 */
#include "test/libcuda.h"

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (4 << 20)
#define SMALL 1000

#define EXPECT(actual, expected) expect(__LINE__, (long long)(actual), (long long)(expected))
#define GIVES(result, name, ...) EXPECT(CU(name)(__VA_ARGS__), CUDA_ERROR_##result)
#define WORKS(name, ...) EXPECT(CU(name)(__VA_ARGS__), CUDA_SUCCESS)

static unsigned int checks, failures;
static CUcontext primary;
static uint8_t pageable[LARGE];

static void expect(int line, long long actual, long long expected)
{
	checks++;
	if (actual == expected)
		return;
	failures++;
	printf("line %d: %lld, not %lld\n", line, actual, expected);
}

static int wait_for(pid_t child)
{
	int status = -1;

	waitpid(child, &status, 0);
	return status;
}

static uint64_t attribute(CUdeviceptr address, CUpointer_attribute which)
{
	uint64_t value = 0;

	WORKS(cuPointerGetAttributes, 1, &which, (void *[]){&value}, address);
	return value;
}

static uint8_t byte_at(CUdeviceptr address)
{
	uint8_t byte = 0;

	WORKS(cuMemcpyDtoH_v2, &byte, address, 1);
	return byte;
}

static void start_driver(void)
{
	WORKS(cuInit, 0);
	if (CU(cuInit)(0))
		exit(EXIT_FAILURE);
}

static void before_init(void)
{
	const char *name = NULL;
	CUcontext context;
	int number;

	WORKS(cuDriverGetVersion, &number);
	WORKS(cuGetErrorName, CUDA_ERROR_NOT_READY, &name);
	EXPECT(name && !strcmp(name, "CUDA_ERROR_NOT_READY"), true);
	GIVES(INVALID_VALUE, cuGetErrorString, 12345, &name);
	GIVES(NOT_INITIALIZED, cuDeviceGetCount, &number);
	GIVES(NOT_INITIALIZED, cuCtxGetCurrent, &context);
	GIVES(NOT_INITIALIZED, cuPointerGetAttribute, &number, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
	      (uintptr_t)pageable);
	GIVES(INVALID_VALUE, cuInit, 1);
	start_driver();
}

static void before_a_context(void)
{
	CUcontext context = (CUcontext)pageable;
	unsigned int flags;
	CUdeviceptr address;
	char bus_id[32] = "";
	CUstream stream;
	CUevent event;
	void *host;
	int number;

	WORKS(cuDeviceGetCount, &number);
	GIVES(INVALID_DEVICE, cuDeviceGet, &number, number);
	WORKS(cuDeviceGetPCIBusId, bus_id, sizeof(bus_id), 0);
	EXPECT(strlen(bus_id), strlen("0000:00:00.0"));
	EXPECT(strpbrk(bus_id, "abcdef"), NULL);
	GIVES(INVALID_VALUE, cuDeviceGetAttribute, &number, 1000, 0);
	WORKS(cuDevicePrimaryCtxGetState, 0, &flags, &number);
	EXPECT(number, false);
	WORKS(cuCtxGetCurrent, &context);
	EXPECT(context, NULL);
	GIVES(INVALID_CONTEXT, cuDevicePrimaryCtxRelease_v2, 0);
	GIVES(INVALID_CONTEXT, cuCtxPopCurrent_v2, &context);
	WORKS(cuDevicePrimaryCtxRetain, &primary, 0);
	GIVES(INVALID_CONTEXT, cuCtxGetDevice, &number);
	GIVES(INVALID_CONTEXT, cuMemAlloc_v2, &address, SMALL);
	GIVES(INVALID_CONTEXT, cuMemHostAlloc, &host, SMALL, 0);
	GIVES(INVALID_CONTEXT, cuMemHostRegister_v2, pageable, SMALL, 0);
	GIVES(INVALID_CONTEXT, cuStreamCreate, &stream, 0);
	GIVES(INVALID_CONTEXT, cuEventCreate, &event, 0);
	GIVES(INVALID_CONTEXT, cuCtxSynchronize);
	WORKS(cuCtxSetCurrent, primary);
}

/* As in a library's own thread. */
static void without_a_current_context(void)
{
	CUdeviceptr address, base;
	CUipcMemHandle handle;
	CUstream stream;
	CUevent event;
	void *host;
	size_t size;

	WORKS(cuMemAlloc_v2, &address, LARGE);
	WORKS(cuMemHostAlloc, &host, SMALL, 0);
	WORKS(cuMemHostRegister_v2, pageable, SMALL, 0);
	WORKS(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	WORKS(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
	WORKS(cuCtxPopCurrent_v2, NULL);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_CONTEXT), primary);
	WORKS(cuPointerSetAttribute, &(int){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
	GIVES(INVALID_CONTEXT, cuMemGetAddressRange_v2, &base, &size, address);
	GIVES(INVALID_CONTEXT, cuIpcGetMemHandle, &handle, address);
	GIVES(INVALID_CONTEXT, cuMemcpyDtoH_v2, host, address, 1);
	GIVES(INVALID_CONTEXT, cuMemcpy, (uintptr_t)host, address, 1);
	GIVES(INVALID_CONTEXT, cuMemsetD8_v2, address, 1, 1);
	GIVES(INVALID_CONTEXT, cuStreamQuery, NULL);
	WORKS(cuMemcpyAsync, (uintptr_t)host, address, 1, stream);
	WORKS(cuMemcpyDtoHAsync_v2, host, address, 1, stream);
	WORKS(cuEventRecord, event, stream);
	WORKS(cuEventSynchronize, event);
	WORKS(cuEventQuery, event);
	WORKS(cuStreamSynchronize, stream);
	WORKS(cuEventDestroy_v2, event);
	WORKS(cuStreamDestroy_v2, stream);
	WORKS(cuMemHostUnregister, pageable);
	WORKS(cuMemFreeHost, host);
	WORKS(cuMemFree_v2, address);
	WORKS(cuCtxPushCurrent_v2, primary);
}

static void pointers(void)
{
	CUdeviceptr address, again, base, host = (uintptr_t)pageable;
	unsigned long long handle;
	uint64_t id, value;
	size_t size;

	GIVES(INVALID_VALUE, cuMemAlloc_v2, &address, 0);
	GIVES(OUT_OF_MEMORY, cuMemAlloc_v2, &address, (size_t)1 << 44);
	WORKS(cuMemAlloc_v2, &address, SMALL);
	WORKS(cuMemGetAddressRange_v2, &base, &size, address + SMALL - 1);
	EXPECT(base, address);
	EXPECT(size, SMALL);
	GIVES(NOT_FOUND, cuMemGetAddressRange_v2, &base, &size, host);
	GIVES(NOT_FOUND, cuMemGetAddressRange_v2, &base, &size, address + SMALL);
	EXPECT(attribute(address + 1, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
	EXPECT(attribute(address + 1, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), address);
	EXPECT(attribute(address + 1, CU_POINTER_ATTRIBUTE_RANGE_SIZE), SMALL);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), true);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_IS_MANAGED), false);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), false);
	EXPECT(attribute(host, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
	EXPECT(attribute(host, CU_POINTER_ATTRIBUTE_CONTEXT), 0);
	EXPECT(attribute(host, CU_POINTER_ATTRIBUTE_BUFFER_ID), 0);
	EXPECT((int)attribute(host, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), -2);
	GIVES(INVALID_VALUE, cuPointerGetAttribute, &value, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, host);
	GIVES(INVALID_VALUE, cuPointerGetAttribute, &value, CU_POINTER_ATTRIBUTE_HOST_POINTER,
	      address);
	GIVES(INVALID_VALUE, cuPointerSetAttribute, &(int){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
	      host);
	GIVES(INVALID_VALUE, cuMemRetainAllocationHandle, &handle, (void *)address);
	id = attribute(address, CU_POINTER_ATTRIBUTE_BUFFER_ID);
	GIVES(INVALID_VALUE, cuMemFree_v2, address + 1);
	WORKS(cuMemFree_v2, address);
	GIVES(INVALID_VALUE, cuMemFree_v2, address);
	GIVES(INVALID_VALUE, cuPointerGetAttribute, &value, CU_POINTER_ATTRIBUTE_BUFFER_ID,
	      address);
	WORKS(cuMemAlloc_v2, &again, SMALL);
	EXPECT(again, address);
	EXPECT(attribute(again, CU_POINTER_ATTRIBUTE_BUFFER_ID) > id, true);
	WORKS(cuMemFree_v2, again);
}

static void small_buffers(void)
{
	CUdeviceptr first, second, third;

	WORKS(cuMemAlloc_v2, &first, SMALL);
	WORKS(cuMemAlloc_v2, &second, SMALL);
	EXPECT(first % getpagesize(), 0);
	EXPECT(second - first, 1024);
	WORKS(cuMemsetD8_v2, first, 1, SMALL);
	WORKS(cuMemsetD8_v2, second, 2, SMALL);
	WORKS(cuMemFree_v2, first);
	EXPECT(attribute(first, CU_POINTER_ATTRIBUTE_BUFFER_ID), 0);
	EXPECT(byte_at(second), 2);
	WORKS(cuMemAlloc_v2, &third, SMALL);
	EXPECT(third, first);
	EXPECT(byte_at(third), 1);
	WORKS(cuMemFree_v2, second);
	WORKS(cuMemFree_v2, third);
}

static void pinned_memory(void)
{
	size_t page = getpagesize();
	uint8_t *pages =
		mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CUdeviceptr address;
	void *host;

	WORKS(cuMemAlloc_v2, &address, LARGE);
	WORKS(cuMemHostRegister_v2, pages, 2 * page, 1);
	EXPECT(attribute((uintptr_t)pages, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_HOST);
	GIVES(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister_v2, pages + page, 2 * page, 1);
	GIVES(INVALID_VALUE, cuMemcpyHtoD_v2, address, pages + page, 2 * page);
	GIVES(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister, pages + 2 * page);
	GIVES(INVALID_VALUE, cuMemHostUnregister, pages + page);
	WORKS(cuMemHostUnregister, pages);
	WORKS(cuMemHostRegister_v2, pages, 100, 1);
	WORKS(cuMemHostRegister_v2, pages + 100, 100, 1);
	WORKS(cuMemHostUnregister, pages);
	WORKS(cuMemHostUnregister, pages + 100);
	WORKS(cuMemHostAlloc, &host, page, 1);
	GIVES(INVALID_VALUE, cuMemHostRegister_v2, host, page, 1);
	WORKS(cuMemFreeHost, host);
	WORKS(cuMemFree_v2, address);
	munmap(pages, 4 * page);
}

static void copies(void)
{
	CUdeviceptr one, other;
	CUstream first, second;
	CUevent event;
	uint8_t *host;

	WORKS(cuMemAlloc_v2, &one, LARGE);
	WORKS(cuMemAlloc_v2, &other, SMALL);
	WORKS(cuMemHostAlloc, (void **)&host, LARGE, 0);
	WORKS(cuStreamCreate, &first, 0);
	WORKS(cuStreamCreate, &second, CU_STREAM_NON_BLOCKING);
	WORKS(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
	WORKS(cuEventQuery, event);
	GIVES(INVALID_VALUE, cuMemcpyHtoD_v2, other, pageable, SMALL + 1);
	GIVES(INVALID_VALUE, cuMemcpyDtoH_v2, host, (uintptr_t)pageable, 1);
	GIVES(INVALID_VALUE, cuMemsetD32_v2, one + 1, 0, 1);
	WORKS(cuMemcpyHtoD_v2, 0, NULL, 0);

	/* A pageable source is free once the call returns, and a pageable target is filled. */
	memset(pageable, 1, LARGE);
	WORKS(cuMemcpyHtoDAsync_v2, one, pageable, LARGE, second);
	memset(pageable, 2, LARGE);
	WORKS(cuMemcpyDtoHAsync_v2, pageable, one, LARGE, second);
	EXPECT(pageable[LARGE - 1], 1);

	/* The default stream and a blocking one keep their order; another needs an event. */
	WORKS(cuMemsetD32_v2, one, 0x06050403, LARGE / 4);
	WORKS(cuMemcpyDtoDAsync_v2, other, one + 1, SMALL, first);
	WORKS(cuEventRecord, event, NULL);
	WORKS(cuStreamWaitEvent, second, event, 0);
	WORKS(cuMemcpyAsync, (uintptr_t)host, other, SMALL, second);
	WORKS(cuStreamSynchronize, second);
	EXPECT(host[0] == 4 && host[SMALL - 1] == 3, true);
	WORKS(cuStreamQuery, first);
	WORKS(cuEventDestroy_v2, event);
	WORKS(cuStreamDestroy_v2, first);
	WORKS(cuStreamDestroy_v2, second);
	WORKS(cuMemFreeHost, host);
	WORKS(cuMemFree_v2, one);
	WORKS(cuMemFree_v2, other);
}

static void other_contexts(void)
{
	CUcontext context, current;
	CUdeviceptr address, more;
	CUevent event;

	WORKS(cuEventCreate, &event, 0);
	WORKS(cuCtxCreate_v2, &context, 0, 0);
	WORKS(cuMemAlloc_v2, &address, SMALL);
	WORKS(cuMemsetD8_v2, address, 7, SMALL);
	WORKS(cuCtxSynchronize);
	GIVES(INVALID_HANDLE, cuEventRecord, event, NULL);
	WORKS(cuCtxPopCurrent_v2, &current);
	EXPECT(current, context);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_CONTEXT), context);
	EXPECT(byte_at(address), 7);
	WORKS(cuCtxDestroy_v2, context);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
	GIVES(INVALID_CONTEXT, cuCtxDestroy_v2, primary);

	WORKS(cuMemAlloc_v2, &address, SMALL);
	WORKS(cuDevicePrimaryCtxRelease_v2, 0);
	GIVES(CONTEXT_IS_DESTROYED, cuMemAlloc_v2, &more, SMALL);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
	WORKS(cuDevicePrimaryCtxRetain, &context, 0);
	EXPECT(context, primary);
}

/* As by cudaDeviceReset(), under a library that keeps the handle. */
static void reset(void)
{
	unsigned long long before, after;
	CUdeviceptr address;
	unsigned int flags;
	CUcontext context;
	int active;

	WORKS(cuCtxGetId, primary, &before);
	WORKS(cuMemAlloc_v2, &address, SMALL);
	WORKS(cuMemHostRegister_v2, pageable, SMALL, 1);
	WORKS(cuDevicePrimaryCtxReset_v2, 0);
	WORKS(cuDevicePrimaryCtxGetState, 0, &flags, &active);
	EXPECT(active, false);
	GIVES(CONTEXT_IS_DESTROYED, cuCtxGetId, primary, &after);
	WORKS(cuDevicePrimaryCtxRetain, &context, 0);
	EXPECT(context, primary);
	WORKS(cuCtxGetId, primary, &after);
	EXPECT(after != before, true);
	EXPECT(attribute(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
	EXPECT(attribute((uintptr_t)pageable, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), 0);
}

static void dma_bufs(void)
{
	const unsigned int type = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
	size_t page = getpagesize();
	CUdeviceptr large, small;
	int supported, fd = -1;

	WORKS(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0);
	WORKS(cuMemAlloc_v2, &large, LARGE);
	WORKS(cuMemAlloc_v2, &small, SMALL);
	if (!supported) {
		puts("this GPU has no dma-buf");
		GIVES(NOT_SUPPORTED, cuMemGetHandleForAddressRange, &fd, large, LARGE, type, 0);
		return;
	}
	GIVES(INVALID_VALUE, cuMemGetHandleForAddressRange, &fd, large + 512, page, type, 0);
	GIVES(INVALID_VALUE, cuMemGetHandleForAddressRange, &fd, large, 512, type, 0);
	WORKS(cuMemGetHandleForAddressRange, &fd, large + page, 2 * page, type, 0);
	EXPECT(lseek(fd, 0, SEEK_END), 2 * page);
	close(fd);
	WORKS(cuMemGetHandleForAddressRange, &fd, small - small % page, page, type, 0);
	close(fd);
	WORKS(cuCtxPopCurrent_v2, NULL);
	GIVES(INVALID_CONTEXT, cuMemGetHandleForAddressRange, &fd, large, LARGE, type, 0);
	WORKS(cuCtxPushCurrent_v2, primary);
}

static void children(void)
{
	CUdeviceptr address;
	pid_t child;

	WORKS(cuMemAlloc_v2, &address, SMALL);
	child = fork();
	if (!child)
		_exit(CU(cuInit)(0));
	EXPECT(wait_for(child), CUDA_ERROR_NOT_INITIALIZED << 8);
	child = fork();
	if (!child) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});
		_exit(*(volatile uint8_t *)address);
	}
	EXPECT(wait_for(child) & 0x7f, SIGSEGV);
}

/* The second handle is of the same address, which was freed and allocated again. */
static void import(int from_parent, int to_parent)
{
	CUdeviceptr address, again, base;
	CUipcMemHandle handle, later;
	size_t size;

	start_driver();
	WORKS(cuDevicePrimaryCtxRetain, &primary, 0);
	EXPECT(read(from_parent, &handle, sizeof(handle)), sizeof(handle));
	GIVES(INVALID_CONTEXT, cuIpcOpenMemHandle_v2, &address, handle, 1);
	WORKS(cuCtxSetCurrent, primary);
	GIVES(INVALID_VALUE, cuIpcOpenMemHandle_v2, &address, (CUipcMemHandle){{0}}, 1);
	WORKS(cuIpcOpenMemHandle_v2, &address, handle, 1);
	WORKS(cuIpcOpenMemHandle_v2, &again, handle, 1);
	EXPECT(again, address);
	WORKS(cuIpcCloseMemHandle, address);
	WORKS(cuMemGetAddressRange_v2, &base, &size, address);
	EXPECT(size, LARGE);
	EXPECT(byte_at(address), 8);
	GIVES(INVALID_VALUE, cuIpcGetMemHandle, &later, address);
	WORKS(cuMemsetD8_v2, address, 9, 1);
	WORKS(cuCtxSynchronize);
	EXPECT(write(to_parent, "", 1), 1);

	EXPECT(read(from_parent, &later, sizeof(later)), sizeof(later));
	EXPECT(memcmp(&later, &handle, sizeof(handle)) != 0, true);
	EXPECT(byte_at(address), 9);
	WORKS(cuIpcOpenMemHandle_v2, &again, later, 1);
	EXPECT(byte_at(again), 10);
	WORKS(cuIpcCloseMemHandle, again);
	WORKS(cuIpcCloseMemHandle, address);
	GIVES(INVALID_VALUE, cuIpcCloseMemHandle, address);
	GIVES(INVALID_VALUE, cuIpcOpenMemHandle_v2, &address, handle, 1);
}

static CUdeviceptr offer(int to_child, uint8_t value)
{
	CUipcMemHandle handle, inner;
	CUdeviceptr address, own;

	WORKS(cuMemAlloc_v2, &address, LARGE);
	WORKS(cuMemsetD8_v2, address, value, LARGE);
	WORKS(cuCtxSynchronize);
	WORKS(cuIpcGetMemHandle, &handle, address);
	WORKS(cuIpcGetMemHandle, &inner, address + 1);
	EXPECT(memcmp(&inner, &handle, sizeof(handle)), 0);
	GIVES(INVALID_CONTEXT, cuIpcOpenMemHandle_v2, &own, handle, 1);
	EXPECT(write(to_child, &handle, sizeof(handle)), sizeof(handle));
	return address;
}

static void export(pid_t child, int to_child, int from_child)
{
	CUdeviceptr address = offer(to_child, 8);
	CUipcMemHandle handle;
	char byte;

	GIVES(INVALID_VALUE, cuIpcGetMemHandle, &handle, (uintptr_t)pageable);
	EXPECT(read(from_child, &byte, 1), 1);
	EXPECT(byte_at(address), 9);
	WORKS(cuMemFree_v2, address);
	EXPECT(offer(to_child, 10), address);
	EXPECT(wait_for(child), 0);
}

int main(void)
{
	int down[2], up[2];
	pid_t child;

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (pipe(down) || pipe(up) || (child = fork()) < 0)
		return EXIT_FAILURE;
	alarm(120);
	close(child ? up[1] : down[1]);
	if (child) {
		before_init();
		before_a_context();
		without_a_current_context();
		pointers();
		small_buffers();
		pinned_memory();
		copies();
		other_contexts();
		reset();
		dma_bufs();
		children();
		export(child, down[1], up[0]);
	} else {
		import(down[0], up[1]);
	}
	printf("%s: %u of %u checks passed\n", child ? "exporter" : "importer", checks - failures,
	       checks);
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
