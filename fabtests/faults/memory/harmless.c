/* SPDX-License-Identifier: BSD-2-Clause */
/* keel is a guest in the process: what the application could do without the cache, it still can. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "support.h"

#define WRITABLE (PROT_READ | PROT_WRITE)
#define HUGE_PAGE (2 * MIB)
#define COLLAPSE 25 /* MADV_COLLAPSE, from Linux 6.1 */

/* Two halves, of which only `usable` is. */
static char *map_arena(size_t usable)
{
	char *arena = map_at(map_anonymous(2 * MIB), 2 * MIB, PROT_NONE);

	CHECK_OK(mprotect(arena + usable * MIB, MIB, WRITABLE));
	return arena;
}

static void fill_and_grow(char *arena)
{
	pattern_fill(arena, 2 * MIB, 3, 0);
	arena = mremap(arena, 2 * MIB, 8 * MIB, MREMAP_MAYMOVE);
	CHECK(arena != MAP_FAILED);
	pattern_check(arena, 2 * MIB, 3, 0);
}

CASE(harmless, mremap_after_committing_the_rest, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());

	for (size_t usable = 0; usable < 2; usable++) {
		char *arena = map_arena(usable);

		move_until_cached(endpoint, arena + usable * MIB, LARGE);
		CHECK_OK(mprotect(arena, 2 * MIB, WRITABLE));
		fill_and_grow(arena);
	}
}

CASE(harmless, mremap_after_a_part_was_read_only, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *arena = memset(map_anonymous(2 * MIB), 1, 2 * MIB);

	CHECK_OK(mprotect(arena + MIB, LARGE, PROT_READ));
	move_until_cached(endpoint, arena, LARGE);
	CHECK_OK(mprotect(arena + MIB, LARGE, WRITABLE));
	fill_and_grow(arena);
}

CASE(harmless, mremap_after_one_transfer_and_mapping_the_rest, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *arena = map_arena(0);

	move_checked(endpoint, arena, LARGE);
	CHECK_EQUAL(counter(endpoint, "registrations"), 1);
	map_at(arena + MIB, MIB, WRITABLE);
	fill_and_grow(arena);
}

CASE(harmless, huge_pages_form_after_one_transfer, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *pages = map_anonymous(5 * HUGE_PAGE);

	pages += -(uintptr_t)pages % HUGE_PAGE;
	pages[HUGE_PAGE] = pages[2 * HUGE_PAGE] = 1;
	if (sum_over_ranks(!!madvise(pages + HUGE_PAGE, HUGE_PAGE, COLLAPSE)))
		skip("the kernel makes no huge page on demand");
	move_checked(endpoint, pages, LARGE);
	CHECK_EQUAL(counter(endpoint, "registrations"), 1);
	/* Other errors say that the machine has none to spare. */
	CHECK(!madvise(pages + 2 * HUGE_PAGE, HUGE_PAGE, COLLAPSE) || errno == EAGAIN ||
	      errno == ENOMEM);

	/* A buffer that comes back is cached, and full pages still become huge beside it. */
	move_until_cached(endpoint, pages, LARGE);
	memset(pages + 3 * HUGE_PAGE, 1, HUGE_PAGE);
	CHECK(!madvise(pages + 3 * HUGE_PAGE, HUGE_PAGE, COLLAPSE) || errno == EAGAIN ||
	      errno == ENOMEM);
}

static pid_t require_monitor_process(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	skip("a sanitizer cannot run in keel's child");
#endif
	CHECK(monitor_process());
	return monitor_process();
}

/* Stops all threads but the main one, in which the application goes on to give pages back. */
static void debug(pid_t process, int channel)
{
	char pattern[32], byte = 0;
	glob_t threads;

	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*", process);
	CHECK_OK(glob(pattern, 0, NULL, &threads));
	for (char **path = threads.gl_pathv; *path; path++) {
		pid_t thread = strtol(strrchr(*path, '/') + 1, NULL, 10);

		if (thread == process)
			continue;
		if (ptrace(PTRACE_SEIZE, thread, NULL, NULL))
			_exit(EXIT_SUCCESS);
		CHECK_OK(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL));
		CHECK_RETURNS(waitpid(thread, NULL, __WALL), thread);
	}
	CHECK_RETURNS(write(channel, &byte, 1), 1);
	_exit(read(channel, &byte, 1) != 1);
}

CASE(harmless, pages_are_given_back_while_a_debugger_attaches, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffer = map_anonymous(2 * LARGE), byte;
	pid_t process = getpid(), debugger;
	int channel[2];

	require_monitor_process();
	move_until_cached(endpoint, buffer, LARGE);
	barrier();
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
	debugger = fork();
	close(channel[!debugger]);
	if (!debugger)
		debug(process, channel[0]);
	if (read(channel[1], &byte, 1) != 1)
		skip("ptrace is refused");
	CHECK_OK(madvise(buffer, LARGE, MADV_DONTNEED));
	CHECK_OK(munmap(buffer + LARGE, LARGE));
	CHECK_RETURNS(write(channel[1], &byte, 1), 1);
	await_child(debugger);
	close(channel[1]);
	move_checked(endpoint, buffer, LARGE);
	CHECK_EQUAL(counter(endpoint, "registration_invalidations"), 1);
}

static size_t kib_mapped(pid_t process)
{
	char path[32], line[128];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/statm", process);
	file = fopen(path, "re");
	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strtoul(line, NULL, 10) * (getpagesize() / KIB);
}

/* It takes CAP_SYS_PTRACE to look, since the monitor is not dumpable. */
static void check_directory_is_free(pid_t monitor)
{
	char path[32], directory[2];
	ssize_t length;

	snprintf(path, sizeof(path), "/proc/%d/cwd", monitor);
	length = readlink(path, directory, sizeof(directory));
	if (length >= 0 || errno != EACCES)
		CHECK_EQUAL(length, strlen("/"));
}

CASE(harmless, monitor_holds_nothing_and_is_not_waited_for, .transport = FABRIC_ONLY)
{
	char *buffer = map_anonymous(256 * MIB), byte;
	struct endpoint *endpoint;
	int pipe_ends[2];
	pid_t monitor;

	CHECK_OK(pipe2(pipe_ends, O_NONBLOCK));
	endpoint = start_caching(SETUP());
	monitor = require_monitor_process();
	move_until_cached(endpoint, buffer, LARGE);
	CHECK_THAT(kib_mapped(monitor), <, 128 * KIB);
	check_directory_is_free(monitor);
	close(pipe_ends[1]);
	CHECK_RETURNS(read(pipe_ends[0], &byte, 1), 0);
	close(pipe_ends[0]);
	CHECK(wait(NULL) < 0 && errno == ECHILD);
	endpoint_finish_all();
	CHECK(!process_state(monitor));
}

/* A new thread's stack merges with the mapping above it: any before Linux 6.7, MAP_STACK since. */
CASE(harmless, monitor_holds_no_neighbour_of_its_stack, .transport = FABRIC_ONLY)
{
	const size_t count = 16, stride = 16 * MIB, room_for_a_stack = 600 * KIB;
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
	struct fi_info *hints = hints_create(SETUP()), *info;
	char *buffers, *filler;

	/* The libraries are loaded first, or they would take the holes. */
	CHECK_OK(get_info(API_VERSION, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	buffers = mmap(NULL, count * stride, WRITABLE, flags | MAP_STACK, -1, 0);
	CHECK(buffers != MAP_FAILED);
	do
		filler = mmap(NULL, 256 * KIB, PROT_NONE, flags, -1, 0);
	while (filler != MAP_FAILED && filler > buffers);
	for (size_t i = 1; i < count; i++)
		CHECK_OK(munmap(buffers + i * stride, room_for_a_stack));
	greet_partner(start_caching(SETUP()));
	CHECK_THAT(kib_mapped(require_monitor_process()) * KIB, <, stride / 2);
}

CASE(harmless, monitor_is_stopped, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffer = map_anonymous(LARGE);
	pid_t monitor = require_monitor_process();

	move_until_cached(endpoint, buffer, LARGE);
	CHECK_OK(kill(monitor, SIGSTOP));
	step("giving pages back");
	CHECK_OK(madvise(buffer, LARGE, MADV_DONTNEED));
	move_until_cached(endpoint, buffer, LARGE);
	CHECK_EQUAL(counter(endpoint, "registration_invalidations"), 1);
	CHECK_EQUAL(monitor_process(), monitor);
}

CASE(harmless, monitor_is_killed, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint = start_caching(SETUP());
	char *buffer = map_anonymous(LARGE);

	move_until_cached(endpoint, buffer, LARGE);
	CHECK_OK(kill(require_monitor_process(), SIGKILL));
	while (monitor_process())
		sleep_milliseconds(1);
	CHECK_OK(madvise(buffer, LARGE, MADV_DONTNEED));
	move_until_cached(endpoint, buffer, LARGE);
	CHECK_EQUAL(counter(endpoint, "registration_invalidations"), 1);
}

CASE(harmless, monitor_ends_with_its_parent, .ranks = 1, .transport = FABRIC_ONLY)
{
	pid_t child, monitor = 0;
	int pipe_ends[2];

	require_userfaultfd();
	CHECK_OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	CHECK_OK(pipe(pipe_ends));
	child = fork();
	if (!child) {
		endpoint_open(SETUP());
		monitor = monitor_process();
		CHECK_RETURNS(write(pipe_ends[1], &monitor, sizeof(monitor)), sizeof(monitor));
		raise(SIGKILL);
	}
	close(pipe_ends[1]);
	CHECK_RETURNS(read(pipe_ends[0], &monitor, sizeof(monitor)), sizeof(monitor));
	close(pipe_ends[0]);
	CHECK_RETURNS(waitpid(child, NULL, 0), child);
	if (!monitor)
		skip("events are read by a thread");
	CHECK_RETURNS(waitpid(monitor, NULL, __WALL), monitor);
}

CASE(harmless, monitor_cannot_start, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint;
	char *buffer = map_anonymous(LARGE);

	refuse_system_call(SYS_close_range, ENOSYS);
	endpoint = start_caching(SETUP());
	CHECK_EQUAL(monitor_process(), 0);
	move_until_cached(endpoint, buffer, LARGE);
	CHECK_OK(madvise(buffer, LARGE, MADV_DONTNEED));
	move_checked(endpoint, buffer, LARGE);
	CHECK_EQUAL(counter(endpoint, "registration_invalidations"), 1);
}
