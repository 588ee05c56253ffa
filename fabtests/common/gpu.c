/* SPDX-License-Identifier: BSD-2-Clause */
#include "gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "check.h"
#include "group.h"

#define MOST_GPUS 32
#define MOST_KEPT 256
#define ATTRIBUTE_MEMORY_TYPE 2
#define ATTRIBUTE_DEVICE_ORDINAL 9
#define ATTRIBUTE_RANGE_SIZE 12
#define MEMORY_TYPE_DEVICE 2
#define HANDLE_TYPE_DMA_BUF 1

/* A device pointer is passed like a host's. */
#define FUNCTIONS(X)                                                                     \
	X(cuCtxPopCurrent_v2, void **)                                                   \
	X(cuCtxPushCurrent_v2, void *)                                                   \
	X(cuDeviceGetCount, int *)                                                       \
	X(cuDevicePrimaryCtxGetState, int, unsigned int *, int *)                        \
	X(cuDevicePrimaryCtxReset_v2, int)                                               \
	X(cuDevicePrimaryCtxRetain, void **, int)                                        \
	X(cuInit, unsigned int)                                                          \
	X(cuMemAllocHost_v2, void **, size_t)                                            \
	X(cuMemAlloc_v2, void **, size_t)                                                \
	X(cuMemFree_v2, void *)                                                          \
	X(cuMemGetHandleForAddressRange, int *, void *, size_t, int, unsigned long long) \
	X(cuMemcpy, void *, const void *, size_t)                                        \
	X(cuMemsetD8_v2, void *, unsigned char, size_t)                                  \
	X(cuPointerGetAttributes, unsigned int, const int *, void **, const void *)      \
	X(cuStreamSynchronize, void *)

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared
static struct {
#define POINTER(name, ...) int (*name)(__VA_ARGS__);
	FUNCTIONS(POINTER)
} cuda;
// NOLINTEND(bugprone-macro-parentheses)

#define CHECK_CUDA(call) CHECK_EQUAL(cuda.call, 0)

struct registration {
	struct fid_mr *mr; /* NULL once its domain has ended it */
	const struct fid_domain *domain;
	LIST_ENTRY(registration) link;
};

static atomic_int count;
static int selected, forced = -1;
static void *contexts[MOST_GPUS], *kept[MOST_KEPT];
static size_t kept_count, kept_size;
static LIST_HEAD(, registration) registrations;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

bool on_gpu(void)
{
	return forced < 0 ? options.sides[side_of(rank)].on_gpu : forced;
}

void use_gpu(bool wanted)
{
	forced = wanted;
}

static void load(void)
{
#define FIND(name, ...) CHECK(cuda.name = dlsym(library, #name));

	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	int found;

	if (!library)
		return;
	FUNCTIONS(FIND)
	if (!cuda.cuInit(0) && !cuda.cuDeviceGetCount(&found))
		count = MIN(found, MOST_GPUS);
}

int gpu_count(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return count;
}

void gpu_select(int ordinal)
{
	selected = ordinal;
}

bool gpu_has_context(int ordinal)
{
	unsigned int flags;
	int active;

	CHECK_CUDA(cuDevicePrimaryCtxGetState(ordinal, &flags, &active));
	return active;
}

void gpu_reset(void)
{
	CHECK_CUDA(cuDevicePrimaryCtxReset_v2(selected));
	contexts[selected] = NULL;
}

static void enter(int ordinal)
{
	if (ordinal >= gpu_count())
		skip(ordinal ? "needs a second GPU" : "needs a GPU");
	pthread_mutex_lock(&mutex);
	if (!contexts[ordinal])
		CHECK_CUDA(cuDevicePrimaryCtxRetain(&contexts[ordinal], ordinal));
	pthread_mutex_unlock(&mutex);
	CHECK_CUDA(cuCtxPushCurrent_v2(contexts[ordinal]));
}

static void leave(void)
{
	void *context;

	CHECK_CUDA(cuCtxPopCurrent_v2(&context));
}

/* -1 for host memory. */
static int ordinal_of(const void *memory)
{
	static const int which[] = {ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_DEVICE_ORDINAL};
	int type = 0, ordinal = -1;

	if (count && memory)
		CHECK_CUDA(cuPointerGetAttributes(COUNT_OF(which), which,
						  (void *[]){&type, &ordinal}, memory));
	return type == MEMORY_TYPE_DEVICE ? ordinal : -1;
}

bool is_device_memory(const void *memory)
{
	return ordinal_of(memory) >= 0;
}

void gpu_keep_freed(size_t size)
{
	kept_size = size;
}

static bool keep(void *memory)
{
	size_t size = 0;

	if (kept_size)
		CHECK_CUDA(cuPointerGetAttributes(1, &(int){ATTRIBUTE_RANGE_SIZE},
						  (void *[]){&size}, memory));
	if (!kept_size || size != kept_size || kept_count == MOST_KEPT)
		return false;
	kept[kept_count++] = memory;
	return true;
}

void *gpu_allocate(size_t size)
{
	void *memory;

	if (size <= kept_size && kept_count)
		return kept[--kept_count];
	enter(selected);
	CHECK_CUDA(cuMemAlloc_v2(&memory, MAX(size, kept_size)));
	leave();
	return memory;
}

void *gpu_allocate_pinned_host(size_t size)
{
	void *memory;

	enter(selected);
	CHECK_CUDA(cuMemAllocHost_v2(&memory, size));
	leave();
	return memory;
}

void gpu_free(void *memory)
{
	if (keep(memory))
		return;
	enter(ordinal_of(memory));
	CHECK_CUDA(cuMemFree_v2(memory));
	leave();
}

int gpu_export(void *memory, size_t size)
{
	int fd;

	enter(ordinal_of(memory));
	if (cuda.cuMemGetHandleForAddressRange(&fd, memory, size, HANDLE_TYPE_DMA_BUF, 0))
		fd = -1;
	leave();
	return fd;
}

/* Only the default stream is waited for, so a copy that keel has left unfinished stays so. */
void memory_copy(void *to, const void *from, size_t length)
{
	int ordinal = length ? MAX(ordinal_of(to), ordinal_of(from)) : -1;

	if (ordinal < 0) {
		if (length)
			memcpy(to, from, length);
		return;
	}
	enter(ordinal);
	CHECK_CUDA(cuMemcpy(to, from, length));
	CHECK_CUDA(cuStreamSynchronize(NULL));
	leave();
}

void memory_set(void *memory, unsigned char byte, size_t length)
{
	int ordinal = length ? ordinal_of(memory) : -1;

	if (ordinal < 0) {
		memset(memory, byte, length);
		return;
	}
	enter(ordinal);
	CHECK_CUDA(cuMemsetD8_v2(memory, byte, length));
	CHECK_CUDA(cuStreamSynchronize(NULL));
	leave();
}

uint64_t word_at(const void *memory)
{
	uint64_t word;

	memory_copy(&word, memory, sizeof(word));
	return word;
}

void word_set(void *memory, uint64_t value)
{
	memory_copy(memory, &value, sizeof(value));
}

int memory_register(struct fid_domain *domain, void *memory, size_t length, uint64_t access,
		    uint64_t key, struct fid_mr **mr)
{
	int ordinal = ordinal_of(memory);
	struct fi_mr_attr attributes = {.mr_iov = &(struct iovec){memory, length},
					.iov_count = 1,
					.access = access,
					.requested_key = key,
					.iface = ordinal < 0 ? FI_HMEM_SYSTEM : FI_HMEM_CUDA,
					.device.cuda = MAX(ordinal, 0)};

	return fi_mr_regattr(domain, &attributes, 0, mr);
}

struct registration *registration_open(struct fid_domain *domain, void *memory, size_t length)
{
	struct registration *registration = allocate(sizeof(*registration));

	CHECK_OK(memory_register(domain, memory, length, FI_SEND | FI_RECV | FI_READ | FI_WRITE, 0,
				 &registration->mr));
	registration->domain = domain;
	pthread_mutex_lock(&mutex);
	LIST_INSERT_HEAD(&registrations, registration, link);
	pthread_mutex_unlock(&mutex);
	return registration;
}

void *registration_descriptor(const struct registration *registration)
{
	CHECK(registration->mr);
	return fi_mr_desc(registration->mr);
}

static void end(struct registration *registration)
{
	if (registration->mr)
		CHECK_OK(fi_close(&registration->mr->fid));
	registration->mr = NULL;
}

void registration_close(struct registration *registration)
{
	pthread_mutex_lock(&mutex);
	end(registration);
	LIST_REMOVE(registration, link);
	pthread_mutex_unlock(&mutex);
	free(registration);
}

void registrations_end(const struct fid_domain *domain)
{
	struct registration *registration;

	pthread_mutex_lock(&mutex);
	LIST_FOREACH(registration, &registrations, link)
		if (registration->domain == domain)
			end(registration);
	pthread_mutex_unlock(&mutex);
}
