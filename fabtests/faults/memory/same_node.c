/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm transport where the kernel or a container takes something away. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "support.h"

#define MESSAGES 4

static void refuse_cma(void)
{
	refuse_system_call(SYS_process_vm_readv, EPERM);
	refuse_system_call(SYS_process_vm_writev, EPERM);
}

/* Returns how many of the messages to this rank were copied. */
static uint64_t exchange_some(struct endpoint *endpoint)
{
	uint64_t before = counter(endpoint, "rendezvous_copies");
	char *buffers = map_anonymous(2 * MIB);

	for (uint64_t i = 0; i < MESSAGES; i++) {
		pattern_fill(buffers, MIB, 2 * i + rank, 0);
		exchange_as_is(endpoint, 0, buffers, buffers + MIB, MIB);
		pattern_check(buffers + MIB, MIB, 2 * i + partner(), 0);
	}
	CHECK_OK(munmap(buffers, 2 * MIB));
	return counter(endpoint, "rendezvous_copies") - before;
}

static void require_cma(struct endpoint *endpoint)
{
	if (sum_over_ranks(exchange_some(endpoint)))
		skip("this machine refuses cross-memory attach anyway");
}

CASE(same_node, cma_refused_at_once, .transport = SHM_ONLY)
{
	struct endpoint *endpoint;

	refuse_cma();
	endpoint = endpoint_start(SETUP());
	CHECK_EQUAL(exchange_some(endpoint), MESSAGES);
	CHECK_EQUAL(counter(endpoint, "attach_refusals"), 1);
}

CASE(same_node, cma_refused_to_one_side_mid_run, .transport = SHM_ONLY)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	uint64_t copies;

	require_cma(endpoint);
	if (rank == 1)
		refuse_cma();
	copies = exchange_some(endpoint);
	CHECK_EQUAL(counter(endpoint, "attach_refusals"), rank);
	CHECK_THAT(copies, >=, rank * MESSAGES);
	/* The other direction goes on without copies. */
	CHECK_EQUAL(exchange_some(endpoint), rank * MESSAGES);
}

CASE(same_node, cma_refused_to_both_mid_run, .transport = SHM_ONLY)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	require_cma(endpoint);
	refuse_cma();
	CHECK_EQUAL(exchange_some(endpoint), MESSAGES);
	CHECK_EQUAL(counter(endpoint, "attach_refusals"), 1);
}

/* A sender takes on half of a message, and then finds that it may not write. */
CASE(same_node, rtr_write_refused_mid_message, .transport = SHM_ONLY, .seconds = 60)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	char *buffer = map_anonymous(16 * MIB);

	require_cma(endpoint);
	refuse_system_call(SYS_process_vm_writev, EPERM);
	while (!sum_over_ranks(counter(endpoint, "attach_refusals")))
		move_checked(endpoint, buffer, 16 * MIB);
	CHECK_EQUAL(counter(endpoint, "rendezvous_copies"), 0);
}

static void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	CHECK(fd >= 0);
	CHECK_RETURNS(write(fd, text, strlen(text)), strlen(text));
	close(fd);
}

static void enter_namespaces(int kinds)
{
	char users[32], groups[32];

	if (!unshare(kinds))
		return;
	snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
	snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
	if (unshare(kinds | CLONE_NEWUSER))
		skip("this machine allows no namespaces");
	write_file("/proc/self/uid_map", users);
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/gid_map", groups);
}

/* An empty /dev/shm of one page, which only this rank sees. */
static void own_dev_shm(void)
{
	enter_namespaces(CLONE_NEWNS);
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k"))
		skip("this machine allows no mounts");
}

CASE(same_node, dev_shm_full_and_separate, .transport = SHM_ONLY)
{
	char page[4096] = {0};
	int fd;

	own_dev_shm();
	fd = open("/dev/shm/filler", O_CREAT | O_WRONLY, 0600);
	while (write(fd, page, sizeof(page)) > 0)
		;
	CHECK_EQUAL(errno, ENOSPC);
	exchange_some(endpoint_start(SETUP()));
	CHECK_EQUAL(entries_in("/dev/shm"), 1);
}

/* Each rank is pid 1 of a namespace, and cannot name the other. */
CASE(same_node, separate_pid_namespaces, .transport = SHM_ONLY)
{
	pid_t child;

	enter_namespaces(CLONE_NEWPID | CLONE_NEWIPC);
	child = fork();
	if (child) {
		await_child(child);
		_exit(EXIT_SUCCESS);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	CHECK_EQUAL(getpid(), 1);
	CHECK_EQUAL(exchange_some(endpoint_start(SETUP())), MESSAGES);
	endpoint_finish_all();
	_exit(EXIT_SUCCESS);
}

/* No socket reaches across, so peers of one node meet through the adapter. */
CASE(one_host, separate_network_namespaces, .transport = FABRIC_ONLY)
{
	enter_namespaces(CLONE_NEWNET);
	exchange_some(endpoint_start(SETUP()));
}

/* Rank 1's part is played by a child, which is killed with a message on its way to it. */
CASE(same_node, killed_peer_leaves_nothing, .transport = SHM_ONLY, .no_traffic = true)
{
	struct operation send = {.may_fail = true};
	char *buffer = map_anonymous(MIB);
	struct endpoint *endpoint;
	pid_t child;
	int status;

	own_dev_shm();
	child = rank == 1 ? fork() : 0;
	if (child) {
		CHECK_RETURNS(waitpid(child, &status, 0), child);
		CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
		CHECK_EQUAL(entries_in("/dev/shm"), 0);
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	endpoint = endpoint_start(SETUP());
	move_checked(endpoint, buffer, MIB);
	if (rank == 0)
		post_move(endpoint, buffer, MIB, &send);
	barrier();
	if (rank == 1)
		raise(SIGKILL);
	await(&send);
	CHECK_EQUAL(send.entry.err, FI_ECONNABORTED);
	CHECK_EQUAL(entries_in("/dev/shm"), 0);
}
