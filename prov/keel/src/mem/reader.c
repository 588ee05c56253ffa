/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/reader.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/thread.h"

#define NAME "keel-monitor"

/* In KiB. Forking costs the parent a fault for each page, and a copy of each pinned one. */
#define LARGEST_PARENT (4L << 20)

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

/* The child keeps no library mapped, so it has neither libc nor a sanitizer's run time. */
#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(__SANITIZE_ADDRESS__) && \
	!defined(__SANITIZE_THREAD__) && !__has_feature(address_sanitizer) &&          \
	!__has_feature(thread_sanitizer)
#define CHILD_CAN_RUN true
#else
#define CHILD_CAN_RUN false
#endif

/* For what runs in the child. On Arm the stack protector's canary lies in the dynamic linker. */
#if __has_attribute(no_stack_protector)
#define BARE __attribute__((no_stack_protector))
#else
#define BARE
#endif

/* The linker's bounds of the file that this code is in. */
extern const char image_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char image_end[] __asm__("_end") __attribute__((visibility("hidden")));

/* A system call of up to three arguments, the rest being 0. Returns a negative errno on failure. */
typedef long system_call(long number, long first, long second, long third);

static long through_libc(long number, long first, long second, long third)
{
	long result = syscall(number, first, second, third, 0L, 0L, 0L);

	return result < 0 ? -errno : result;
}

static BARE long directly(long number, long first, long second, long third)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = 0, r8 __asm__("r8") = 0;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8)
			 : "rcx", "r11", "memory");
	return number;
#elif defined(__aarch64__)
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
	register long x1 __asm__("x1") = second, x2 __asm__("x2") = third;
	register long x3 __asm__("x3") = 0, x4 __asm__("x4") = 0;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4)
			 : "memory");
	return x0;
#else
	return through_libc(number, first, second, third);
#endif
}

/* Only the reader can see the self-test's first event while it is unread. */
static BARE bool sees_changing(const struct keel_reader *reader, system_call *call, size_t page)
{
	struct uffdio_continue request;

	request.range.start = (uintptr_t)reader->changes;
	request.range.len = page;
	request.mode = UFFDIO_CONTINUE_MODE_DONTWAKE;
	return call(SYS_ioctl, reader->fd, UFFDIO_CONTINUE, (long)&request) == -EAGAIN;
}

static BARE void log_event(struct keel_changes *changes, const struct uffd_msg *message)
{
	if (message->event != UFFD_EVENT_REMAP) {
		keel_changes_add(changes, KEEL_CHANGE_EVENT, message->arg.remove.start,
				 message->arg.remove.end);
		return;
	}
	keel_changes_add(changes, KEEL_CHANGE_EVENT, message->arg.remap.from,
			 message->arg.remap.from + message->arg.remap.len);
	/* The watch moves too, and would vouch for entries whose mapping went without an event. */
	keel_changes_add(changes, KEEL_CHANGE_EVENT, message->arg.remap.to,
			 message->arg.remap.to + message->arg.remap.len);
}

/*
 * free() waits for this with the heap locked, so it may not allocate, lock or print. It returns
 * when told to, or when `parent_fd` is readable; false if the application has closed the
 * descriptor.
 */
static BARE bool read_events(const struct keel_reader *reader, system_call *call, size_t page,
			     int parent_fd)
{
	struct keel_changes *changes = reader->changes;
	struct pollfd fds[] = {
		{reader->fd, POLLIN, 0}, {reader->stop_fd, POLLIN, 0}, {parent_fd, POLLIN, 0}};

	for (;;) {
		struct uffd_msg message;

		if (call(SYS_ppoll, (long)fds, count_of(fds), 0) <= 0)
			continue;
		if (fds[0].revents != POLLIN)
			return !(fds[0].revents & POLLNVAL);
		if (!atomic_load(&changes->state))
			changes->saw_changing = sees_changing(reader, call, page);
		/* Set the flag before the read, which releases the event's thread. */
		atomic_fetch_or(&changes->state, KEEL_CHANGES_READING);
		for (struct timespec notice = {0, KEEL_CHANGES_NOTICE};
		     atomic_load(&changes->gives_notice) &&
		     call(SYS_nanosleep, (long)&notice, (long)&notice, 0) == -EINTR;)
			;
		if (call(SYS_read, reader->fd, (long)&message, sizeof(message)) == sizeof(message))
			log_event(changes, &message);
		atomic_fetch_and(&changes->state, ~KEEL_CHANGES_READING);
	}
}

/* All that the child knows. It lies on the stack, which the child keeps. */
struct child {
	struct keel_reader reader;
	pid_t parent;
	size_t page;
	struct keel_range kept[4]; /* by address; the last is empty, and above all mappings */
};

static struct keel_range pages_of(const void *start, const void *end, size_t page)
{
	return (struct keel_range){(uintptr_t)start & -page, roundup((uintptr_t)end, page)};
}

static void choose_kept(struct child *child)
{
	const struct keel_changes *changes = child->reader.changes;
	const char *top = (const char *)getauxval(AT_EXECFN);
	struct keel_range *kept = child->kept;

	kept[0] = child->reader.stack;
	kept[1] = pages_of(image_start, image_end, child->page);
	kept[2] = pages_of(changes, changes + 1, child->page);
	kept[3].start = kept[3].end = roundup((uintptr_t)top, child->page);
	for (size_t i = 1; i < count_of(child->kept); i++) {
		for (size_t j = i; j && kept[j].start < kept[j - 1].start; j--) {
			struct keel_range lower = kept[j];

			kept[j] = kept[j - 1];
			kept[j - 1] = lower;
		}
	}
}

/* One sealed mapping makes the whole call fail, so the range is halved until it is passed. */
static BARE void unmap_between(uintptr_t start, uintptr_t end, size_t page)
{
	for (size_t size = end - start; start < end;) {
		if (directly(SYS_munmap, (long)start, (long)size, 0) && size > page) {
			size = size / 2 & -page;
		} else {
			start += size;
			size = MIN(2 * size, end - start);
		}
	}
}

static BARE bool close_between(long first, long last)
{
	return first > last || !directly(SYS_close_range, first, last, 0);
}

/* The child must hold none of the application's files or memory, nor outlive it. */
static BARE void live_as_child(const struct child *child)
{
	long low = MIN(child->reader.fd, child->reader.stop_fd);
	long high = MAX(child->reader.fd, child->reader.stop_fd);
	uintptr_t start = 0;
	long parent_fd;

	directly(SYS_prctl, PR_SET_DUMPABLE, 0, 0);
	directly(SYS_chdir, (long)"/", 0, 0);
	/* A signal that stops the job's process group must not reach it. */
	directly(SYS_setpgid, 0, 0, 0);
	if (!close_between(0, low - 1) || !close_between(low + 1, high - 1) ||
	    !close_between(high + 1, INT_MAX))
		return;
	/* The signal covers exec(), and the descriptor a parent that has dropped its privileges. */
	parent_fd = directly(SYS_pidfd_open, child->parent, 0, 0);
	if (directly(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0) ||
	    directly(SYS_getppid, 0, 0, 0) != child->parent)
		return;
	for (size_t i = 0; i < count_of(child->kept); i++) {
		unmap_between(start, child->kept[i].start, child->page);
		start = child->kept[i].end;
	}
	read_events(&child->reader, directly, child->page, (int)parent_fd);
}

/* A child that stayed stopped while the application runs would make its munmap() hang. */
static void await_child(long pid)
{
	for (;;) {
		int status = 0;
		long result = through_libc(SYS_wait4, pid, (long)&status, __WCLONE | WUNTRACED);

		if (result == pid && WIFSTOPPED(status))
			kill((pid_t)pid, SIGCONT);
		else if (result != -EINTR)
			return;
	}
}

/* With no exit signal, the child raises no SIGCHLD, and the application's wait() ignores it. */
static void read_in_child(const struct keel_reader *reader)
{
	struct child child = {*reader, getpid(), getpagesize(), {{0}}};
	struct rusage usage;
	long pid;

	if (getrusage(RUSAGE_SELF, &usage) || usage.ru_maxrss > LARGEST_PARENT ||
	    !reader->stack.end)
		return;
	choose_kept(&child);
	pid = through_libc(SYS_clone, CLONE_UNTRACED, 0, 0);
	if (!pid) {
		directly(SYS_prctl, PR_SET_NAME, (long)NAME, 0);
		live_as_child(&child);
		directly(SYS_exit_group, 0, 0, 0);
	}
	if (pid > 0)
		await_child(pid);
}

static void *run(void *argument)
{
	struct keel_reader *reader = argument;
	struct keel_changes *changes = reader->changes;

	while (sem_wait(&reader->stack_known))
		;
	if (CHILD_CAN_RUN)
		read_in_child(reader);
	/* A child that was killed may have taken an event with it. */
	if (atomic_load(&changes->state) & KEEL_CHANGES_READING) {
		keel_changes_add(changes, KEEL_CHANGE_EVENT, 0, UINTPTR_MAX);
		atomic_fetch_and(&changes->state, ~KEEL_CHANGES_READING);
	}
	/* A thread's exit gives up its stack. If that is watched, nobody would read the event. */
	if (read_events(reader, through_libc, getpagesize(), -1))
		close(reader->fd);
	return NULL;
}

/*
 * A stack's mapping may have merged with the application's memory, so libc is asked. The thread
 * does not ask for itself, because the call allocates and would give it a heap of its own.
 */
static struct keel_range stack_of(pthread_t thread)
{
	pthread_attr_t attributes;
	void *start;
	size_t size;

	if (pthread_getattr_np(thread, &attributes))
		return (struct keel_range){0};
	pthread_attr_getstack(&attributes, &start, &size);
	pthread_attr_destroy(&attributes);
	return pages_of(start, (char *)start + size, getpagesize());
}

int keel_reader_start(struct keel_reader *reader, int fd)
{
	int error;

	reader->fd = fd;
	reader->changes = mmap(NULL, sizeof(*reader->changes), PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (reader->changes == MAP_FAILED) {
		error = errno;
		goto close_fd;
	}
	reader->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (reader->stop_fd < 0) {
		error = errno;
		goto unmap;
	}
	sem_init(&reader->stack_known, 0, 0);
	error = keel_thread_start(&reader->thread, NAME, run, reader);
	if (!error) {
		reader->stack = stack_of(reader->thread);
		sem_post(&reader->stack_known);
		return 0;
	}
	sem_destroy(&reader->stack_known);
	close(reader->stop_fd);
unmap:
	munmap(reader->changes, sizeof(*reader->changes));
close_fd:
	close(fd);
	return error;
}

void keel_reader_stop(struct keel_reader *reader)
{
	eventfd_write(reader->stop_fd, 1);
	pthread_join(reader->thread, NULL);
	sem_destroy(&reader->stack_known);
	close(reader->stop_fd);
	munmap(reader->changes, sizeof(*reader->changes));
}

void keel_reader_disown(struct keel_reader *reader)
{
	close(reader->fd);
	close(reader->stop_fd);
	reader->fd = reader->stop_fd = -1;
}
