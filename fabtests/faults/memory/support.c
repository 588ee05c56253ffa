/* SPDX-License-Identifier: BSD-2-Clause */
#include "support.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <rdma/fi_tagged.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define NOBODY 65534
#define THREADS "/proc/self/task/"

void *map_anonymous(size_t length)
{
	size_t page = getpagesize();
	char *bytes = mmap(NULL, length + 2 * page, PROT_NONE,
			   MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(bytes != MAP_FAILED);
	return map_at(bytes + page, length, PROT_READ | PROT_WRITE);
}

void *map_at(void *address, size_t length, int rights)
{
	CHECK(mmap(address, length, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
	      address);
	return address;
}

void move_until_cached(struct endpoint *endpoint, void *buffer, size_t length)
{
	uint64_t before;

	move_checked(endpoint, buffer, length);
	move_checked(endpoint, buffer, length);
	await_monitor();
	before = counter(endpoint, "registration_hits");
	move_checked(endpoint, buffer, length);
	CHECK_EQUAL(counter(endpoint, "registration_hits"), before + 1);
}

struct endpoint *start_caching(const struct setup *setup)
{
	require_userfaultfd();
	return endpoint_start(setup);
}

void post_move(struct endpoint *endpoint, void *buffer, size_t length, struct operation *operation)
{
	fi_addr_t peer = endpoint->peers[partner()];

	if (rank == 0)
		POST(fi_tsend(endpoint->ep, buffer, length, NULL, peer, 0, operation));
	else
		POST(fi_trecv(endpoint->ep, buffer, length, NULL, peer, 0, 0, operation));
}

void move_as_is(struct endpoint *endpoint, void *buffer, size_t length)
{
	struct operation operation = {0};

	post_move(endpoint, buffer, length, &operation);
	await(&operation);
	if (rank == 1)
		CHECK_EQUAL(operation.entry.len, length);
}

void move_checked(struct endpoint *endpoint, void *buffer, size_t length)
{
	static uint64_t seed;

	seed++;
	if (rank == 0)
		pattern_fill(buffer, length, seed, 0);
	move_as_is(endpoint, buffer, length);
	pattern_check(buffer, length, seed, 0);
}

void exchange_as_is(struct endpoint *endpoint, uint64_t tag, const void *outgoing, void *incoming,
		    size_t length)
{
	struct operation send = {0}, receive = {0};
	fi_addr_t peer = endpoint->peers[partner()];

	POST(fi_trecv(endpoint->ep, incoming, length, NULL, peer, tag, 0, &receive));
	POST(fi_tsend(endpoint->ep, outgoing, length, NULL, peer, tag, &send));
	await(&send);
	await(&receive);
	CHECK_EQUAL(receive.entry.len, length);
}

void refuse_system_call(long number, int error)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {COUNT_OF(filter), filter};

	CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	/* For every thread, since keel's stands in for a rank that is held up. */
	CHECK_OK(
		syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program));
}

void limit_locked_memory(size_t bytes)
{
	struct fi_info *hints = hints_create(SETUP()), *info;

	/* The libraries are loaded while their directories can still be read. */
	CHECK_OK(get_info(API_VERSION, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}))
		skip("the locked-memory limit is lower than the case's");
	if (dlsym(RTLD_DEFAULT, "keel_sim_control") || geteuid())
		return;
	CHECK_OK(setgroups(0, NULL));
	CHECK_OK(setgid(NOBODY));
	CHECK_OK(setuid(NOBODY));
}

void write_and_read(struct endpoint *endpoint, size_t length)
{
	struct region *region = region_share(endpoint, length, REMOTE_ACCESS);
	struct target theirs = target_in(region, partner(), 0, length, 1);
	struct target own = target_in(region, rank, 0, length, 1);
	const struct message message = {.length = length, .flags = FI_DELIVERY_COMPLETE};

	finish_write(post_write(endpoint, &theirs, &message));
	finish_read(post_read(endpoint, &theirs, &message));
	barrier();
	region_check(region, &own, message_seed(&message));
	region_destroy(region);
}

void require_userfaultfd(void)
{
	struct uffdio_api api = {.api = UFFD_API};
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	if (fd < 0 || ioctl(fd, UFFDIO_API, &api) ||
	    !(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
		skip("userfaultfd with write protection is not available");
	close(fd);
}

static pid_t thread_named(const char *wanted)
{
	pid_t thread = 0;
	glob_t names;

	CHECK_OK(glob(THREADS "*/comm", 0, NULL, &names));
	for (char **path = names.gl_pathv; *path && !thread; path++) {
		FILE *file = fopen(*path, "re");
		char name[16];

		CHECK(file);
		if (fscanf(file, "%15s", name) == 1 && !strcmp(name, wanted))
			thread = strtol(*path + strlen(THREADS), NULL, 10);
		fclose(file);
	}
	globfree(&names);
	CHECK(thread);
	return thread;
}

/* The state of a process or thread, or 0 if it is gone; its parent; and whether it is keel's. */
static char read_stat(const char *path, pid_t *parent, bool *monitors)
{
	FILE *file = fopen(path, "re");
	char line[256] = "", *end;

	if (!file)
		return 0;
	end = fgets(line, sizeof(line), file) ? strrchr(line, ')') : NULL;
	fclose(file);
	if (!end)
		return 0;
	*monitors = strstr(line, "(keel-monitor)");
	*parent = strtol(end + strlen(") S"), NULL, 10);
	return end[strlen(") ")];
}

char process_state(pid_t process)
{
	char path[32];
	bool monitors;
	pid_t parent;

	snprintf(path, sizeof(path), "/proc/%d/stat", process);
	return read_stat(path, &parent, &monitors);
}

pid_t monitor_process(void)
{
	pid_t found = 0, parent;
	bool monitors;
	glob_t paths;

	CHECK_OK(glob("/proc/[1-9]*/stat", GLOB_NOSORT, NULL, &paths));
	for (char **path = paths.gl_pathv; *path && !found; path++)
		if (read_stat(*path, &parent, &monitors) && monitors && parent == getpid())
			found = strtol(*path + strlen("/proc/"), NULL, 10);
	globfree(&paths);
	return found;
}

void await_monitor(void)
{
	pid_t process = monitor_process();

	while (process_state(process ? process : thread_named("keel-monitor")) != 'S')
		sleep_milliseconds(1);
}

void await_child(pid_t child)
{
	int status;

	CHECK(child > 0);
	CHECK_RETURNS(waitpid(child, &status, 0), child);
	CHECK_EQUAL(status, 0);
}
