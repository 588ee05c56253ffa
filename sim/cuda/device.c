/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting the driver, and what it says about the GPUs of this process's host. */
#include "cuda/driver.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#define DRIVER_VERSION 12040
#define LAST_ATTRIBUTE 135 /* of that version */

struct gpu_board *board;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct gpu_state *visible[MAX_GPUS];
static int visible_count;
static bool forked;

int driver_lock(void)
{
	return pthread_mutex_lock(&lock);
}

void driver_unlock(const int *unused)
{
	(void)unused;
	pthread_mutex_unlock(&lock);
}

struct gpu_state *device_state(CUdevice device)
{
	return device >= 0 && device < visible_count ? visible[device] : NULL;
}

/* The real driver is of no use in the child of a process that has started it. */
static void leave_parent(void)
{
	pthread_mutex_init(&lock, NULL);
	board = NULL;
	forked = true;
}

static struct gpu_board *map_board(void)
{
	int (*open_file)(const char *) = dlsym(RTLD_DEFAULT, "keel_sim_open_host_file");
	int fd = open_file ? open_file(GPU_BOARD_NAME) : -1;
	struct gpu_board *mapped;

	if (fd < 0)
		return NULL;
	mapped = mmap(NULL, sizeof(*mapped), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	return mapped == MAP_FAILED ? NULL : mapped;
}

/* The list ends at the first entry that names no GPU. */
static void choose_visible(struct gpu_board *all)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");
	char *end;

	for (visible_count = 0; visible_count < (int)all->count; visible_count++) {
		unsigned long index = visible_count;

		if (list) {
			index = strtoul(list, &end, 10);
			if (end == list || index >= all->count)
				return;
			list = end + (*end == ',');
		}
		visible[visible_count] = &all->gpus[index];
	}
}

CUresult cuInit(unsigned int flags)
{
	struct gpu_board *mapped;
	LOCK();

	REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(!forked, CUDA_ERROR_NOT_INITIALIZED);
	if (board)
		return CUDA_SUCCESS;
	mapped = map_board();
	REQUIRE(mapped, CUDA_ERROR_NO_DEVICE);
	choose_visible(mapped);
	if (!visible_count) {
		munmap(mapped, sizeof(*mapped));
		return CUDA_ERROR_NO_DEVICE;
	}
	board = mapped;
	visible[0]->counters[GPU_INITS]++;
	pthread_atfork(NULL, NULL, leave_parent);
	sharing_offer_peer_memory();
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	REQUIRE(version, CUDA_ERROR_INVALID_VALUE);
	*version = DRIVER_VERSION;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER();
	REQUIRE(count, CUDA_ERROR_INVALID_VALUE);
	*count = visible_count;
	return CUDA_SUCCESS;
}

static CUresult check_question(const void *answer, CUdevice device)
{
	ENTER();
	REQUIRE(answer, CUDA_ERROR_INVALID_VALUE);
	REQUIRE(device_state(device), CUDA_ERROR_INVALID_DEVICE);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	TRY(check_question(device, ordinal));
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
	TRY(check_question(length > 0 ? name : NULL, device));
	snprintf(name, length, "keel-sim GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	uint32_t words[4] = {GPU_MAGIC};

	TRY(check_question(uuid, device));
	words[2] = board->host;
	words[3] = visible[device] - board->gpus;
	memcpy(uuid, words, sizeof(*uuid));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	return cuDeviceGetUuid_v2(uuid, device);
}

/* In capitals, unlike sysfs. */
CUresult cuDeviceGetPCIBusId(char *text, int length, CUdevice device)
{
	TRY(check_question(length > 0 ? text : NULL, device));
	snprintf(text, length, "%s", visible[device]->bus_id);
	for (; *text; text++)
		*text = (char)toupper((unsigned char)*text);
	return CUDA_SUCCESS;
}

static int attribute_of(const struct gpu_state *gpu, CUdevice_attribute attribute)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
		return (int)strtol(gpu->bus_id, NULL, 16);
	case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
		return (int)strtol(gpu->bus_id + strlen("0000:"), NULL, 16);
	case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
		return (int)strtol(gpu->bus_id + strlen("0000:00:"), NULL, 16);
	case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
		return 1215000;
	case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
		return 5120;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
		return gpu->needs_flush ? 8 : 9;
	case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
		return COPY_ENGINES;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		return CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		return gpu->needs_flush ? 0 : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		return !is_refused(REFUSE_DMA_BUF);
	case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
	case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
	case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
	case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
		return 1;
	}
	return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	TRY(check_question(attribute >= 1 && attribute <= LAST_ATTRIBUTE ? value : NULL, device));
	*value = attribute_of(visible[device], attribute);
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
	TRY(check_question(bytes, device));
	*bytes = DEVICE_MEMORY;
	return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	TRY(check_question(can, device));
	TRY(check_question(can, peer));
	*can = device != peer;
	return CUDA_SUCCESS;
}
