/* SPDX-License-Identifier: BSD-2-Clause */
/* The liberties that a simulated GPU takes, and the adapters' ways into its memory. */
#include "test/libcuda.h"
#include "test/rig.h"

#include <errno.h>
#include <unistd.h>

#define SIZE BUFFER_SIZE
#define PART 100000
#define must(name, ...) assert_equal(CU(name)(__VA_ARGS__), CUDA_SUCCESS)

static CUdeviceptr device;
static uint8_t seen[SIZE], *pinned;

static void store(CUdeviceptr address, unsigned int seed)
{
	fill(seen, SIZE, seed);
	must(cuMemcpyHtoD_v2, address, seen, SIZE);
	must(cuCtxSynchronize);
}

static bool device_holds(size_t length, unsigned int seed)
{
	must(cuMemcpyDtoH_v2, seen, device, length);
	return holds(seen, length, seed);
}

/* The device buffer starts with the pattern 1. */
static void start_gpu(void)
{
	CUcontext context;

	must(cuInit, 0);
	must(cuDevicePrimaryCtxRetain, &context, 0);
	must(cuCtxSetCurrent, context);
	must(cuMemAlloc_v2, &device, SIZE);
	must(cuMemHostAlloc, (void **)&pinned, SIZE, 0);
	store(device, 1);
}

static int export(size_t offset, size_t size)
{
	int fd;

	must(cuMemGetHandleForAddressRange, &fd, device + offset, size,
	     CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	return fd;
}

/* From here on the side's buffer is the device's. */
static void use_device(struct side *side, bool by_dma_buf)
{
	int fd = by_dma_buf ? export(0, SIZE) : -1;

	side->buffer = (uint8_t *)device;
	side->mr = by_dma_buf ? ibv_reg_dmabuf_mr(side->pd, 0, SIZE, device, fd, ALL_ACCESS)
			      : ibv_reg_mr(side->pd, side->buffer, SIZE, ALL_ACCESS);
	cr_assert(side->mr);
	if (by_dma_buf)
		close(fd);
}

static void open_with_device(struct side *side, bool by_dma_buf)
{
	start_gpu();
	open_pair(IBV_QPT_RC);
	use_device(side, by_dma_buf);
}

static void transfer(enum ibv_wr_opcode opcode, size_t offset, size_t length)
{
	post_to_b(opcode, offset, length, 0);
	expect(&a, IBV_WC_SUCCESS);
}

static void write_to_device(unsigned int seed)
{
	fill(a.buffer, PART, seed);
	transfer(IBV_WR_RDMA_WRITE, 0, PART);
}

SIM_TEST_ON(mlx5, gpu_copy_is_done_only_when_its_stream_says_so, .gpu = "")
{
	CUstream stream, other;
	CUevent event;

	start_gpu();
	must(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
	must(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING);
	must(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
	must(cuMemcpyDtoHAsync_v2, pinned, device, PART, stream);
	must(cuEventRecord, event, stream);
	must(cuMemcpyHtoDAsync_v2, device, pinned + PART, PART, stream);
	must(cuStreamSynchronize, other);
	must(cuStreamSynchronize, NULL);
	cr_assert(!holds(pinned, PART, 1));
	while (CU(cuEventQuery)(event) == CUDA_ERROR_NOT_READY)
		continue;
	cr_assert(holds(pinned, PART, 1) && device_holds(PART, 1));
	/* A pinned source is read late too. */
	fill(pinned + PART, PART, 2);
	must(cuStreamSynchronize, stream);
	cr_assert(device_holds(PART, 2));
}

SIM_TEST_ON(mlx5, gpu_copy_from_pageable_memory_returns_early, .gpu = "")
{
	open_with_device(&b, true);
	fill(seen, PART, 2);
	must(cuMemcpyHtoD_v2, device, seen, PART);
	transfer(IBV_WR_RDMA_READ, 0, PART);
	cr_assert(holds(a.buffer, PART, 1));

	must(cuPointerSetAttribute, &(int){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, device);
	fill(seen, PART, 3);
	must(cuMemcpyHtoD_v2, device, seen, PART);
	transfer(IBV_WR_RDMA_READ, 0, PART);
	cr_assert(holds(a.buffer, PART, 3));
}

SIM_TEST_ON(mlx5, gpu_copy_takes_modelled_time, .gpu = "")
{
	const double rate = 25e9 / 1000;
	double start;

	start_gpu();
	control("slowdown 1000");
	start = seconds();
	must(cuMemcpyDtoH_v2, pinned, device, SIZE);
	cr_assert_geq(seconds() - start, SIZE / rate);
	control("slowdown 1000000");
	must(cuMemcpyDtoHAsync_v2, pinned, device, SIZE, NULL);
	assert_equal(CU(cuStreamQuery)(NULL), CUDA_ERROR_NOT_READY);
}

SIM_TEST_ON(mlx5, gpu_sees_a_write_only_after_a_flush, .gpu = "")
{
	open_with_device(&b, true);
	write_to_device(2);
	cr_assert(device_holds(PART, 1));
	transfer(IBV_WR_RDMA_READ, 0, 0);
	cr_assert(device_holds(PART, 1));
	transfer(IBV_WR_RDMA_READ, SIZE - 1, 1);
	cr_assert(device_holds(PART, 2));

	write_to_device(3);
	cr_assert(device_holds(PART, 2));
	must(cuFlushGPUDirectRDMAWrites, 0, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
	cr_assert(device_holds(PART, 3));
	assert_equal(counter("gpu_dma_written_bytes"), 2 * PART);
	assert_equal(counter("gpu_flushes"), 2);
}

SIM_TEST_ON(mlx5, gpu_is_not_flushed_by_another_adapter, .gpu = "")
{
	open_with_device(&b, true);
	write_to_device(2);
	use_device(&a, true);
	post_receive(&b, piece(&b, PART, PART), 0);
	transfer(IBV_WR_SEND, 0, PART);
	assert_equal(counter("gpu_dma_read_bytes"), PART);
	cr_assert(device_holds(PART, 1));
}

SIM_TEST_ON(mlx5, gpu_write_never_overtakes_a_later_copy, .gpu = "")
{
	open_with_device(&b, true);
	write_to_device(2);
	store(device, 3);
	cr_assert(device_holds(PART, 3));
	cr_assert(!ibv_dereg_mr(b.mr));
	cr_assert(device_holds(PART, 3));
}

SIM_TEST_ON(mlx5, gpu_that_needs_no_flush, .gpu = "needs_flush=0")
{
	int ordering;

	open_with_device(&b, true);
	must(cuDeviceGetAttribute, &ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING,
	     0);
	assert_equal(ordering, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
	write_to_device(2);
	cr_assert(device_holds(PART, 2));
}

static void reallocate_device(void)
{
	CUdeviceptr again;

	must(cuMemFree_v2, device);
	must(cuMemAlloc_v2, &again, SIZE);
	assert_equal(again, device);
	store(device, 2);
}

SIM_TEST_ON(mlx5, dma_buf_keeps_freed_memory, .gpu = "")
{
	open_with_device(&b, true);
	reallocate_device();
	transfer(IBV_WR_RDMA_READ, 0, PART);
	cr_assert(holds(a.buffer, PART, 1));
}

static int refusal(size_t offset, size_t length, uint64_t address, int fd, int access)
{
	return ibv_reg_dmabuf_mr(b.pd, offset, length, address, fd, access) ? 0 : errno;
}

SIM_TEST_ON(mlx5, dma_buf_rules, .gpu = "")
{
	size_t page = getpagesize();
	uint64_t pinned_bytes;
	int fd;

	start_gpu();
	open_pair(IBV_QPT_RC);
	pinned_bytes = counter("pinned_bytes");
	fd = export(page, 2 * page);
	assert_equal(refusal(0, page, 0, -1, 0), EBADF);
	assert_equal(refusal(0, page, 0, STDERR_FILENO, 0), EINVAL);
	assert_equal(refusal(0, 0, 0, fd, 0), EINVAL);
	assert_equal(refusal(1, 2 * page, 1, fd, 0), EINVAL);
	assert_equal(refusal(1, page, 2, fd, 0), EINVAL);
	assert_equal(refusal(0, page, 0, fd, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_equal(refusal(0, page, 0, fd, IBV_ACCESS_MW_BIND), EINVAL);

	/* The address that requests name is the caller's choice. */
	b.buffer = (uint8_t *)7;
	b.mr = ibv_reg_dmabuf_mr(b.pd, 7, page, 7, fd, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
	cr_assert(b.mr);
	transfer(IBV_WR_RDMA_READ, 0, page);
	fill(seen, SIZE, 1);
	cr_assert_arr_eq(a.buffer, seen + page + 7, page);
	assert_equal(counter("gpu_dma_buf_registrations"), 1);
	assert_equal(counter("pinned_bytes"), pinned_bytes);
}

SIM_TEST_ON(mlx4, dma_buf_is_refused, .gpu = "")
{
	start_gpu();
	side_open(&b, 0);
	assert_equal(refusal(0, SIZE, 0, export(0, SIZE), 0), EOPNOTSUPP);
}

SIM_TEST(gpu_memory_cannot_be_pinned, .gpu = "")
{
	start_gpu();
	side_open(&b, 0);
	cr_assert(!ibv_reg_mr(b.pd, (void *)device, SIZE, ALL_ACCESS) && errno == EFAULT);
	cr_assert(access("/sys/module/nvidia_peermem/version", F_OK));
}

SIM_TEST(peer_memory_works_until_it_is_freed, .gpu = "", .option = "--peer-memory")
{
	cr_assert(!access("/sys/module/nvidia_peermem/version", F_OK));
	open_with_device(&b, false);
	write_to_device(2);
	fill(a.buffer, PART, 0);
	transfer(IBV_WR_RDMA_READ, 0, PART);
	cr_assert(holds(a.buffer, PART, 2) && device_holds(PART, 2));
	assert_equal(counter("gpu_peer_registrations"), 1);
	cr_assert(!ibv_reg_mr(b.pd, (void *)device, SIZE + 1, ALL_ACCESS) && errno == EFAULT);
	reallocate_device();
	post_to_b(IBV_WR_RDMA_READ, 0, PART, 0);
	expect(&a, IBV_WC_REM_ACCESS_ERR);
}

SIM_TEST_ON(mlx5, gpu_calls_are_refused_and_counted, .gpu = "")
{
	CUipcMemHandle handle;
	int fd;

	start_gpu();
	control("gpu-refuse ipc-export");
	control("gpu-refuse dma-buf host");
	control("gpu-refuse pinning");
	control("gpu-refuse copies");
	assert_equal(CU(cuIpcGetMemHandle)(&handle, device), CUDA_ERROR_NOT_SUPPORTED);
	assert_equal(CU(cuMemGetHandleForAddressRange)(&fd, device, SIZE,
						       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
		     CUDA_ERROR_NOT_SUPPORTED);
	assert_equal(CU(cuMemHostRegister_v2)(seen, SIZE, 0), CUDA_ERROR_OUT_OF_MEMORY);
	assert_equal(CU(cuMemcpyDtoH_v2)(seen, device, 1), CUDA_ERROR_UNKNOWN);
	control("heal");
	must(cuIpcGetMemHandle, &handle, device);
	export(0, SIZE);
	cr_assert(device_holds(PART, 1));
	assert_equal(counter("gpu_inits"), 1);
	assert_equal(counter("gpu_contexts"), 1);
	assert_equal(counter("gpu_ipc_exports"), 1);
	assert_equal(counter("host/gpu0/gpu_dma_buf_exports"), 1);
	assert_equal(counter("gpu_bytes_from_host"), SIZE);
	assert_equal(counter("gpu_bytes_to_host"), PART);
}
