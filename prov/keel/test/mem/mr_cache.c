/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The MR cache with the kernel's userfaultfd and a mock adapter. The linker routes the monitor's
 * read through this file, which can hold the thread on either side of it, and which refuses the
 * child process that would otherwise read.
 */
#include "mem/mr_cache.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../support.h"
#include "base/clock.h"

#define SIZE ((size_t)256 << 10)

enum hold {
	NOWHERE,
	BEFORE_READ,
	AFTER_READ
};

static _Atomic enum hold hold;
static atomic_bool held;
static bool hides_events; /* as a kernel does whose flag another thread has cleared */

static struct {
	size_t live, calls;
	unsigned int access;
	int error;
	uint64_t delay;
} mock;

static struct keel_hca hca = {.adapters = {{.name = "mock0", .limits.max_mr = 100}},
			      .adapter_count = 1};
static struct keel_service service = {.clock.fd = -1};
static struct keel_mr_cache mr_cache;
static struct keel_stats stats;

long __real_syscall(long number, ...);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);
struct ibv_mr *__wrap_ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
				       uint64_t iova, unsigned int access);
struct ibv_mr *__wrap_ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access);
int __wrap_ibv_dereg_mr(struct ibv_mr *mr);
int __real_ioctl(int fd, unsigned long request, ...);
int __wrap_ioctl(int fd, unsigned long request, void *argument);

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	int result = __real_ioctl(fd, request, argument);

	if (hides_events && result && errno == EAGAIN)
		errno = ENOENT;
	return result;
}

static void pause_at(enum hold place)
{
	while (hold == place) {
		held = true;
		keel_sleep(100 * KEEL_MICROSECOND);
	}
}

long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	long result;

	if (number == SYS_clone) {
		errno = EAGAIN;
		return -1;
	}
	result = __real_syscall(number, a, b, c, d, e, f);
	if (number == SYS_ppoll || number == SYS_read)
		pause_at(number == SYS_ppoll ? BEFORE_READ : AFTER_READ);
	return result;
}

struct ibv_mr *__wrap_ibv_reg_mr_iova2(struct ibv_pd *pd KEEL_UNUSED, void *address, size_t length,
				       uint64_t iova KEEL_UNUSED, unsigned int access)
{
	struct ibv_mr *mr;

	mock.calls++;
	if (mock.error) {
		keel_sleep(mock.delay);
		errno = mock.error;
		return NULL;
	}
	mr = malloc(sizeof(*mr));
	*mr = (struct ibv_mr){.addr = address, .length = length};
	mock.access = access;
	mock.live++;
	return mr;
}

/* libibverbs' header takes this one where the compiler knows the access. */
struct ibv_mr *__wrap_ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return __wrap_ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

int __wrap_ibv_dereg_mr(struct ibv_mr *mr)
{
	mock.live--;
	free(mr);
	return 0;
}

static void open_cache(void)
{
	struct keel_params params = {.cache_entries = 16, .cache_size = 16 * SIZE};

	keel_mr_cache_open(&mr_cache, &hca, &params, &service);
	mock.calls = 0;
}

static void close_cache(void)
{
	keel_mr_cache_close(&mr_cache);
}

TestSuite(mr_cache, .init = open_cache, .fini = close_cache, .timeout = TIME_LIMIT);

static char *map(void *address)
{
	char *bytes = mmap(address, SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	cr_assert(bytes != MAP_FAILED, "mmap");
	return bytes;
}

static bool use_in(struct keel_mr_cache *which, const void *address, size_t length,
		   enum keel_use kind)
{
	struct keel_buffer_use buffer = {hca.adapters, address, length, kind, false, 0};
	struct keel_mr_entry *registration = keel_mr_cache_acquire(which, &buffer, &stats);

	keel_mr_cache_release(which, registration);
	return registration;
}

static bool hits(const void *address)
{
	uint64_t before = stats.registration_hits;

	cr_assert(use_in(&mr_cache, address, SIZE, KEEL_USE_EXPOSE), "not registered");
	return stats.registration_hits > before;
}

static char *cached_buffer(void)
{
	char *buffer = map(NULL);

	if (!mr_cache.monitor)
		cr_skip_test("userfaultfd is not available");
	cr_assert(!hits(buffer));
	cr_assert(hits(buffer));
	return buffer;
}

static void *replace(void *buffer)
{
	return map(buffer);
}

/* The new mapping is watched too, so only the event can tell it from the old. */
static void look_up_while_held(enum hold place)
{
	char *buffer = cached_buffer();
	struct keel_range range = {(uintptr_t)buffer, (uintptr_t)buffer + SIZE};
	struct uffdio_register watch = {{range.start, SIZE}, UFFDIO_REGISTER_MODE_WP, 0};
	pthread_t thread;

	hold = place;
	cr_assert_eq(pthread_create(&thread, NULL, replace, buffer), 0);
	while (!held)
		keel_sleep(100 * KEEL_MICROSECOND);
	if (place == AFTER_READ)
		pthread_join(thread, NULL);
	cr_assert_eq(ioctl(mr_cache.monitor->reader.fd, UFFDIO_REGISTER, &watch), 0);
	cr_assert_eq(keel_changes_end(mr_cache.changes), mr_cache.position, "it is logged already");
	cr_assert_eq(keel_monitor_probe(mr_cache.monitor, range),
		     place == AFTER_READ ? KEEL_PROBE_WATCHED : KEEL_PROBE_CHANGING);
	cr_expect(!hits(buffer));
	hold = NOWHERE;
	if (place == BEFORE_READ)
		pthread_join(thread, NULL);
}

Test(mr_cache, never_overtakes_an_event_in_the_kernel)
{
	look_up_while_held(BEFORE_READ);
}

Test(mr_cache, never_overtakes_an_event_that_is_read_but_not_logged)
{
	look_up_while_held(AFTER_READ);
}

Test(mr_cache, forgets_what_went_without_an_event_before_watching_its_successor)
{
	char *buffer = cached_buffer();
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	void *segment = shmat(id, buffer, SHM_REMAP);

	cr_assert_eq(shmctl(id, IPC_RMID, NULL), 0);
	cr_assert_eq(segment, buffer);
	cr_assert_eq(shmdt(segment), 0);
	use_in(&mr_cache, map(buffer), SIZE, KEEL_USE_TARGET);
	cr_assert(!hits(buffer));
}

static void await_log(void)
{
	while (mr_cache.changes->state & KEEL_CHANGES_READING)
		keel_sleep(100 * KEEL_MICROSECOND);
}

static void drop_pages(char *buffer, size_t times)
{
	while (times--)
		cr_assert(!madvise(buffer, SIZE, MADV_DONTNEED), "madvise");
	await_log();
}

Test(mr_cache, forgets_everything_when_the_log_overflows)
{
	char *buffer = cached_buffer(), *noise = cached_buffer();

	drop_pages(noise, KEEL_CHANGES_SIZE - 1);
	cr_assert(hits(buffer), "a full log has lost nothing");
	drop_pages(buffer, 1);
	drop_pages(noise, KEEL_CHANGES_SIZE);
	cr_assert(!hits(buffer));
	cr_assert(hits(buffer));
}

Test(mr_cache, forgets_everything_when_adoptions_overflow_the_log)
{
	struct keel_changes *changes;
	char *buffer = cached_buffer();

	changes = mr_cache.monitor->reader.changes;
	for (size_t i = 1; i < KEEL_CHANGES_SIZE; i++)
		keel_changes_add(changes, KEEL_CHANGE_ADOPTION, 0, 1);
	cr_assert(hits(buffer), "a full log has lost nothing");
	keel_changes_add(changes, KEEL_CHANGE_ADOPTION, (uintptr_t)buffer, (uintptr_t)buffer + 1);
	for (size_t i = 0; i < KEEL_CHANGES_SIZE; i++)
		keel_changes_add(changes, KEEL_CHANGE_ADOPTION, 0, 1);
	cr_assert(!hits(buffer));
	cr_assert(hits(buffer));
}

Test(mr_cache, refuses_a_kernel_that_keeps_no_count_of_events)
{
	cached_buffer();
	close_cache();
	cr_assert_geq(personality(PER_LINUX | UNAME26), 0);
	mr_cache.monitor = keel_monitor_open();
	cr_assert(mr_cache.monitor, "a backport is refused: %s", keel_monitor_fault());
	keel_monitor_close(mr_cache.monitor);
	hides_events = true;
	mr_cache.monitor = keel_monitor_open();
	cr_assert_null(mr_cache.monitor);
	cr_assert(strstr(keel_monitor_fault(), "one thread's munmap()"));
}

Test(mr_cache, every_domain_hears_of_a_change)
{
	struct keel_params params = {.cache_entries = 1, .cache_size = SIZE};
	char *buffer = cached_buffer();
	struct keel_service other_service = {.clock.fd = -1};
	struct keel_mr_cache *other = malloc(sizeof(*other));

	keel_mr_cache_open(other, &hca, &params, &other_service);
	use_in(other, buffer, SIZE, KEEL_USE_EXPOSE);
	drop_pages(buffer, 1);
	cr_assert(!hits(buffer));
	use_in(other, buffer, SIZE, KEEL_USE_EXPOSE);
	cr_assert_eq(stats.registration_invalidations, 2);
	keel_mr_cache_close(other);
	free(other);
	cr_assert(hits(buffer), "the monitor outlives the other domain");
}

Test(mr_cache, leaves_a_mapping_whole_for_mremap)
{
	char *buffer = map(NULL);

	cr_assert(use_in(&mr_cache, buffer + SIZE / 4, SIZE / 2, KEEL_USE_TARGET));
	cr_assert_neq(mremap(buffer, SIZE, 4 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
}

Test(mr_cache, grants_the_least_access)
{
	char *buffer = cached_buffer();
	struct keel_room room = {0};
	struct keel_mr_entry *region;

	cr_assert_eq(mock.access, IBV_ACCESS_REMOTE_READ);
	use_in(&mr_cache, buffer, SIZE, KEEL_USE_SOURCE);
	cr_assert_eq(mock.access, 0);
	use_in(&mr_cache, buffer, SIZE, KEEL_USE_TARGET);
	cr_assert_eq(mock.access, IBV_ACCESS_LOCAL_WRITE);

	region = keel_mr_cache_register(
		&mr_cache, &room, hca.adapters,
		(struct keel_range){(uintptr_t)buffer + 3, (uintptr_t)buffer + 8}, 3,
		IBV_ACCESS_REMOTE_READ);
	cr_assert(region->mr->addr == buffer + 3 && region->mr->length == 5);
	keel_mr_cache_release(&mr_cache, region);
	cr_assert_eq(mock.live, 3, "a region is not cached");
}

Test(mr_cache, spares_the_cache_and_pauses_when_the_firmware_stalls)
{
	char *buffer = cached_buffer(), *other = map(NULL);

	capture_reports();
	mock.calls = 0;
	mock.error = EBUSY;
	mock.delay = KEEL_SECOND;
	for (int i = 0; i < 10; i++)
		cr_assert(!use_in(&mr_cache, other, SIZE, KEEL_USE_EXPOSE));
	cr_assert_eq(mock.calls, 1);
	cr_assert(strstr(new_reports(), "firmware"));
	cr_assert(hits(buffer));
}

Test(mr_cache, does_not_retry_an_unpinnable_mapping)
{
	capture_reports();
	mock.error = EFAULT;
	cr_assert(!use_in(&mr_cache, map(NULL), SIZE, KEEL_USE_TARGET));
	cr_assert_eq(mock.calls, 1);
	cr_assert(strstr(new_reports(), "anonymous memory"));
	cr_assert(!use_in(&mr_cache, map(NULL), SIZE, KEEL_USE_TARGET));
	cr_assert_str_empty(new_reports());
}
