/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/pinned.h"

#include <limits.h>
#include <linux/capability.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

#define ATTEMPTS 24
#define RETRY_DELAY (100 * KEEL_MICROSECOND)
#define COMMAND_TIMEOUT (5 * KEEL_MILLISECOND)
#define START_UP_TIMEOUT (10 * KEEL_SECOND)
#define START_UP_PAUSE (20 * KEEL_MILLISECOND)

/* A firmware command that times out takes a minute, and is not worth many more. */
#define REGISTER_TIMEOUT (10 * KEEL_SECOND)

/* In KiB, as for ulimit: what an endpoint needs for queues of full size. */
#define AMPLE_LIMIT 8192

enum cause {
	SHORTAGE,
	MAPPING,
	DEVICE,
	CAUSES
};

static void *map(size_t size, int access)
{
	void *pages = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return NULL;
	/* After a fork, copy-on-write must not move them away from under the adapter. */
	madvise(pages, size, MADV_DONTFORK);
	return pages;
}

void *keel_pages_map(size_t size)
{
	return map(size, PROT_READ | PROT_WRITE);
}

void *keel_pages_reserve(size_t size)
{
	return map(size, PROT_NONE);
}

void keel_pages_unmap(void *pages, size_t size)
{
	if (pages)
		munmap(pages, size);
}

bool keel_command_again(int error, uint64_t since)
{
	if (!keel_firmware_is_busy(error) || keel_now() - since >= COMMAND_TIMEOUT)
		return false;
	keel_sleep(RETRY_DELAY);
	return true;
}

bool keel_command_again_at_start(int error, uint64_t since)
{
	if (!keel_firmware_is_busy(error) || keel_now() - since >= START_UP_TIMEOUT)
		return false;
	keel_sleep(START_UP_PAUSE);
	return true;
}

struct ibv_mr *keel_pages_register(struct keel_adapter *adapter, void *pages, size_t size,
				   unsigned int access)
{
	uint64_t deadline = keel_now() + REGISTER_TIMEOUT;

	for (int attempt = 1;; attempt++) {
		struct ibv_mr *mr =
			ibv_reg_mr(adapter->pd, pages, size, access | adapter->buffer_access);

		if (mr || !keel_refusal_may_pass(errno) || attempt == ATTEMPTS ||
		    keel_now() >= deadline)
			return mr;
		if (!keel_is_shortage(errno))
			keel_sleep(attempt * RETRY_DELAY);
	}
}

static size_t resource_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY
		       ? SIZE_MAX
		       : limit.rlim_cur;
}

size_t keel_pinned_limit(void)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3] = {0};

	if (!syscall(SYS_capget, &header, capabilities) &&
	    (capabilities[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
		return SIZE_MAX;
	return resource_limit();
}

static enum cause cause_of(int error)
{
	if (keel_is_shortage(error))
		return SHORTAGE;
	return error == EBUSY || error == EIO || error == ETIMEDOUT || error == ENODEV ||
			       error == EAGAIN
		       ? DEVICE
		       : MAPPING;
}

/* `need` is in KiB, beyond what is pinned already. */
static void append_cure(char *text, size_t size, int error, size_t need)
{
	/* Not keel_pinned_limit(): a capability from a user namespace does not lift the limit. */
	size_t limit = resource_limit();

	if (error == EMFILE || error == ENFILE) {
		keel_append(text, size, "; raise ulimit -n");
	} else if (cause_of(error) == DEVICE) {
		keel_append(text, size, "; the adapter or its firmware does not answer: see dmesg");
	} else if (cause_of(error) == SHORTAGE && limit != SIZE_MAX) {
		keel_append(text, size,
			    "; locked memory is limited to %zu KiB: raise it to %zu or more with "
			    "ulimit -l, or with memlock in /etc/security/limits.conf; if that "
			    "does not help, the adapter's tables are full",
			    limit / 1024, roundup(limit / 1024 + need, 1024));
	} else if (cause_of(error) == SHORTAGE) {
		keel_append(
			text, size,
			"; locked memory is unlimited, so the adapter's tables are likely full: "
			"lower FI_KEEL_CACHE_ENTRIES and FI_KEEL_CACHE_SIZE, or on mlx4 raise "
			"mlx4_core's log_mtts_per_seg");
	}
}

/* Without a `need`, the outcome has to include the cure. */
static void report(const struct keel_adapter *adapter, const char *action, int error, size_t need,
		   const char *outcome)
{
	char host[HOST_NAME_MAX + 1] = "", cure[KEEL_MESSAGE_SIZE] = "";

	gethostname(host, sizeof(host) - 1);
	if (need)
		append_cure(cure, sizeof(cure), error, need);
	keel_report("cannot %s on %s of %s: %s%s%s", action, adapter->name, host, strerror(error),
		    outcome, cure);
}

/*
 * No errno tells of this, so it asks for what needs a page and nothing else. An mlx5 adapter that
 * was opened without one refuses every CQ.
 */
static bool lacks_register_pages(const struct keel_adapter *adapter, int error)
{
	struct ibv_td *thread_domain;
	struct ibv_cq *cq;

	if (adapter->limits.vendor_id != KEEL_MELLANOX_OUI)
		return false;
	if (error == EINVAL) {
		cq = ibv_create_cq(adapter->context, 1, NULL, NULL, 0);
		return cq ? (ibv_destroy_cq(cq), false) : errno == EINVAL;
	}
	if (error != ENOMEM)
		return false;
	thread_domain = ibv_alloc_td(adapter->context, &(struct ibv_td_init_attr){0});
	return thread_domain ? (ibv_dealloc_td(thread_domain), false) : errno == ENOMEM;
}

int keel_verbs_failure(const struct keel_adapter *adapter, const char *action)
{
	int error = errno ? errno : EIO;

	if (lacks_register_pages(adapter, error))
		report(adapter, action, error, 0,
		       "; the adapter has no register page left: raise its PF_LOG_BAR_SIZE, or for "
		       "virtual functions VF_LOG_BAR_SIZE, with mlxconfig and reboot, or set "
		       "MLX5_SHUT_UP_BF=1, with which a rank needs one page instead of three");
	else
		report(adapter, action, error, AMPLE_LIMIT, "");
	return -error;
}

void keel_warn_unregistered(const struct keel_adapter *adapter, size_t length)
{
	static atomic_bool warned[CAUSES];
	int error = errno ? errno : EIO;
	size_t need = MAX(howmany(length, 1024), 1);
	char action[64] = "";

	if (atomic_exchange(&warned[cause_of(error)], true))
		return;
	keel_append(action, sizeof(action), "register %zu KiB", need);
	/* The cache takes only half of the limit. */
	report(adapter, action, error, 2 * need,
	       cause_of(error) == MAPPING
		       ? "; such buffers are copied, which is slower; the kernel cannot pin some "
			 "mappings of files and devices: use anonymous memory"
		       : "; such buffers are copied, which is slower");
}
