/* SPDX-License-Identifier: BSD-2-Clause */
/* What keel needs from the kernel and from the process's limits. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hca/pinned.h"
#include "mem/fork.h"
#include "mem/monitor.h"
#include "node/steps.h"
#include "options.h"
#include "support/child.h"

#define KIB 1024ULL

/* For one endpoint: the least that it works with, and enough for queues of full size. */
#define LEAST_LOCKED (512 * KIB)
#define AMPLE_LOCKED (8192 * KIB)

#define LOCKED_CURE                                                                              \
	"set \"* - memlock unlimited\" in /etc/security/limits.conf, and LimitMEMLOCK=infinity " \
	"in the systemd unit of whatever starts jobs, such as slurmd"

/* The limit counts even for root, since it is what a user's job would get. */
void judge_locked_memory(json_t *report)
{
	unsigned long long memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), bytes;
	const char *effect = "buffers above half of that are copied, which is slower";
	enum verdict verdict = VERDICT_NOTE;
	struct rlimit limit = {0};

	getrlimit(RLIMIT_MEMLOCK, &limit);
	bytes = limit.rlim_cur;
	json_object_set_new(report, "locked_memory_bytes",
			    bytes > INT64_MAX ? json_null() : json_integer(bytes));
	if (bytes > INT64_MAX) {
		find(report, "locked-memory", VERDICT_OK, NULL, "locked memory is unlimited");
		return;
	}
	if (!json_array_size(array_of(report, "adapters"))) {
		verdict = VERDICT_OK;
		effect = "shared memory needs none";
	} else if (bytes < LEAST_LOCKED) {
		verdict = VERDICT_FAILURE;
		effect = "too little for an endpoint's queues";
	} else if (bytes < AMPLE_LOCKED) {
		verdict = VERDICT_WARNING;
		effect = "queues are small, peers few, and large messages are copied";
	} else if (bytes >= memory / 2) {
		verdict = VERDICT_OK;
		effect = "that is most of the node's memory";
	}
	is_fault(find(report, "locked-memory", verdict, LOCKED_CURE,
		      "locked memory is limited to %llu KiB: %s%s", bytes / KIB, effect,
		      verdict != VERDICT_OK && keel_pinned_limit() == SIZE_MAX
			      ? " (unless a job has CAP_IPC_LOCK, as this process does)"
			      : ""),
		 "memory limit");
}

void check_fork(json_t *report, struct keel_adapter *adapter)
{
	enum keel_fork_policy policy = keel_fork_prepare(adapter);
	const char *complaint = complaints();

	if (*complaint)
		find(report, "fork", VERDICT_WARNING, "use Linux 5.12 or later", "%s", complaint);
	else if (policy == KEEL_FORK_COPY)
		find(report, "fork", VERDICT_WARNING,
		     "use Linux 5.12 or later, or set RDMAV_FORK_SAFE=1 for programs that do not "
		     "fork during transfers",
		     "this kernel shares pinned pages with a child, so keel copies all messages");
	else if (policy == KEEL_FORK_HIDE)
		find(report, "fork", VERDICT_NOTE, "use Linux 5.12 or later",
		     "with RDMAV_FORK_SAFE on this kernel, buffers are registered for each "
		     "transfer, and are missing from a child that is forked meanwhile");
	else
		find(report, "fork", VERDICT_OK, NULL,
		     "fork() is safe: the kernel copies pinned pages");
}

static void check_userfaultfd(json_t *report)
{
	struct keel_monitor *monitor = keel_monitor_open();
	bool matters = json_array_size(array_of(report, "adapters"));

	if (monitor) {
		keel_monitor_close(monitor);
		find(report, "userfaultfd", VERDICT_OK, NULL,
		     "it passes keel's test, so registrations can be cached");
		return;
	}
	find(report, "userfaultfd", matters ? VERDICT_WARNING : VERDICT_NOTE,
	     "use Linux 5.15 or later (6.10 on Arm), mount /proc, and allow the userfaultfd system "
	     "call in any container's seccomp profile",
	     "it is refused or fails keel's test, so an adapter's large messages are registered "
	     "each time or copied");
}

/* Between siblings, as ranks are: Yama lets a parent do what it forbids them. */
static int try_attach(void)
{
	static int known = 1;
	pid_t target = fork_dependent(), reader;
	int copy = 0, status;

	if (!target)
		for (;;)
			pause();
	reader = fork_dependent();
	if (!reader) {
		struct iovec local = {&copy, sizeof(copy)}, remote = {&known, sizeof(known)};

		if (process_vm_readv(target, &local, 1, &remote, 1, 0) < 0)
			_exit(errno);
		_exit(copy == known ? 0 : EIO);
	}
	status = process_finish(reader, keel_now() + step_time_limit());
	process_finish(target, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}

static void check_attach(json_t *report)
{
	char line[TEXT_SIZE];
	long yama = strtol(read_line(line, "/proc/sys/kernel/yama/ptrace_scope"), NULL, 10);
	const char *cure = yama ? "run sysctl kernel.yama.ptrace_scope=0"
				: "allow process_vm_readv and process_vm_writev in the container's "
				  "seccomp profile";
	int error = try_attach();

	if (error)
		find(report, "cross-memory-attach", VERDICT_WARNING, cure,
		     "it is refused (%s), so large messages within the node are copied twice",
		     strerror(error));
	else if (yama)
		find(report, "cross-memory-attach", VERDICT_NOTE, cure,
		     "it works for this user, but ptrace_scope %ld refuses it to ordinary ones",
		     yama);
	else
		find(report, "cross-memory-attach", VERDICT_OK, NULL,
		     "it works, so large messages within the node are copied once");
}

void check_system(json_t *report, const char *subject KEEL_UNUSED)
{
	check_userfaultfd(report);
	check_attach(report);
}
