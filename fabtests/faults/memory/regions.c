/* SPDX-License-Identifier: BSD-2-Clause */
/* A region over memory that cannot be accessed is refused, or the access is. Nobody crashes. */
#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <sys/syscall.h>

#include "support.h"

#define WRITABLE (PROT_READ | PROT_WRITE)
#define PIECE (64 * KIB)
#define KEY 7

struct window {
	struct endpoint *endpoint;
	struct fid_mr *mr;
	struct fi_rma_iov theirs; /* of the partner's `bytes` */
};

static struct endpoint *start(int mr_mode)
{
	return endpoint_start(SETUP(.caps = FI_RMA | FI_ATOMIC, .mr_mode = mr_mode));
}

static int try_region(struct endpoint *endpoint, void *bytes, size_t length, uint64_t access)
{
	struct fid_mr *mr;
	int result = fi_mr_reg(endpoint->domain, bytes, length, access, 0, KEY, 0, &mr, NULL);

	if (!result)
		CHECK_OK(fi_close(&mr->fid));
	return result;
}

/* The region starts at `start`, and offsets in the window count from `bytes`. */
static struct window open_window(struct endpoint *endpoint, void *start, size_t length, void *bytes)
{
	struct window window = {.endpoint = endpoint};
	struct fi_rma_iov own = {.addr = (uintptr_t)bytes}, all[MAX_RANKS];

	CHECK_OK(fi_mr_reg(endpoint->domain, start, length, REMOTE_ACCESS, 0, KEY, 0, &window.mr,
			   NULL));
	if (!(endpoint->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR))
		own.addr -= (uintptr_t)start;
	own.key = fi_mr_key(window.mr);
	gather(&own, all, sizeof(own));
	window.theirs = all[partner()];
	return window;
}

static void close_window(struct window *window)
{
	barrier();
	CHECK_OK(fi_close(&window->mr->fid));
}

static void check_outcome(struct operation *operation, bool allowed)
{
	await(operation);
	CHECK_EQUAL(operation->entry.err, allowed ? 0 : FI_EACCES);
}

/* Writes, adds to and reads the partner's bytes, and requires each to go as the rights say. */
static void check_rights(const struct window *window, size_t offset, size_t length, int rights)
{
	struct operation write = {.may_fail = true}, add = write, read = write;
	uint64_t address = window->theirs.addr + offset, key = window->theirs.key;
	fi_addr_t peer = window->endpoint->peers[partner()];
	struct fid_ep *ep = window->endpoint->ep;
	static const uint8_t zeros[16];
	char *local = allocate(length);

	pattern_fill(local, length, offset, 0);
	POST(fi_writemsg(ep,
			 &(struct fi_msg_rma){&(struct iovec){local, length}, NULL, 1, peer,
					      &(struct fi_rma_iov){address, length, key}, 1, &write,
					      0},
			 FI_DELIVERY_COMPLETE | FI_COMPLETION));
	check_outcome(&write, rights & PROT_WRITE);
	POST(fi_fetch_atomic(ep, zeros, sizeof(zeros), NULL, local, NULL, peer,
			     address + length - sizeof(zeros), key, FI_UINT8, FI_SUM, &add));
	check_outcome(&add, rights & PROT_WRITE);
	memset(local, 0, length);
	POST(fi_read(ep, local, length, NULL, peer, address, key, &read));
	check_outcome(&read, rights & PROT_READ);
	if (rights & PROT_WRITE)
		pattern_check(local, length, offset, 0);
	free(local);
}

static void map_short_file(char *bytes)
{
	int fd = memfd_create("short", MFD_CLOEXEC);

	CHECK_OK(ftruncate(fd, PIECE));
	CHECK(mmap(bytes, 2 * PIECE, WRITABLE, MAP_SHARED | MAP_FIXED, fd, 0) == bytes);
	close(fd);
}

CASE(regions, of_no_use_are_refused, .keel_only = true, .no_traffic = true)
{
	char *bytes = map_anonymous(4 * PIECE);

	CHECK_OK(mprotect(bytes, PIECE, PROT_READ));
	CHECK_OK(mprotect(bytes + PIECE, PIECE, PROT_NONE));
	map_short_file(bytes + 2 * PIECE);
	for (int allocated = 0; allocated < 2; allocated++) {
		struct endpoint *endpoint = start(allocated ? VIRTUAL_MODE : OFFSET_MODE);
		int unbacked = allocated ? -FI_EFAULT : 0;

		CHECK_RETURNS(try_region(endpoint, bytes, PIECE, FI_REMOTE_WRITE), -FI_EACCES);
		CHECK_OK(try_region(endpoint, bytes, PIECE, FI_REMOTE_READ));
		CHECK_RETURNS(try_region(endpoint, NULL, 4096, REMOTE_ACCESS), -FI_EFAULT);
		CHECK_OK(try_region(endpoint, NULL, 0, REMOTE_ACCESS));
		CHECK_RETURNS(try_region(endpoint, bytes, SIZE_MAX, REMOTE_ACCESS), -FI_EINVAL);
		CHECK_RETURNS(try_region(endpoint, bytes, PIECE + 1, FI_REMOTE_READ), unbacked);
		CHECK_OK(try_region(endpoint, bytes + 2 * PIECE, PIECE, REMOTE_ACCESS));
		CHECK_RETURNS(try_region(endpoint, bytes + 2 * PIECE, PIECE + 1, REMOTE_ACCESS),
			      unbacked);
	}
}

/* Open MPI asks for all rights to a buffer that it only puts from. */
CASE(regions, constants_can_only_be_read, .keel_only = true)
{
	char *bytes = map_at(map_anonymous(PIECE), PIECE, PROT_READ);

	for (int allocated = 0; allocated < 2; allocated++) {
		struct window window = open_window(start(allocated ? VIRTUAL_MODE : OFFSET_MODE),
						   bytes, PIECE, bytes);

		check_rights(&window, 0, 16, PROT_READ);
		check_rights(&window, 0, PIECE, PROT_READ);
		close_window(&window);
	}
}

/* As MPICH does for a dynamic window. */
static void check_whole_address_space(int mr_mode)
{
	char *bytes = map_anonymous(6 * PIECE);
	struct window window = open_window(start(mr_mode), NULL, UINTPTR_MAX, bytes);

	CHECK_OK(mprotect(bytes + PIECE, PIECE, PROT_READ));
	CHECK_OK(mprotect(bytes + 2 * PIECE, PIECE, PROT_NONE));
	map_short_file(bytes + 3 * PIECE);
	barrier();
	for (size_t length = 16; length <= PIECE; length *= 64) {
		check_rights(&window, 0, length, WRITABLE);
		check_rights(&window, PIECE - length + 1, length, PROT_READ);
		check_rights(&window, 2 * PIECE - length + 1, length, PROT_NONE);
		check_rights(&window, 4 * PIECE - length, length, WRITABLE);
		check_rights(&window, 4 * PIECE - length + 1, length, PROT_NONE);
		check_rights(&window, -window.theirs.addr, length, PROT_NONE);
		check_rights(&window, UINTPTR_MAX - length - window.theirs.addr, length, PROT_NONE);
	}
	barrier();
	map_at(bytes + 2 * PIECE, PIECE, WRITABLE);
	map_at(bytes, PIECE, PROT_NONE);
	barrier();
	check_rights(&window, 2 * PIECE, PIECE, WRITABLE);
	check_rights(&window, 0, 16, PROT_NONE);
	close_window(&window);
}

CASE(regions, whole_address_space, .keel_only = true)
{
	check_whole_address_space(OFFSET_MODE);
	check_whole_address_space(VIRTUAL_MODE);
}

CASE(regions, whole_address_space_without_madv_populate, .keel_only = true)
{
	refuse_system_call(SYS_madvise, EINVAL);
	check_whole_address_space(OFFSET_MODE);
}

CASE(regions, mapped_after_registration, .keel_only = true)
{
	char *bytes = map_at(map_anonymous(PIECE), PIECE, PROT_NONE);
	struct window window = open_window(start(OFFSET_MODE), bytes, PIECE, bytes);

	check_rights(&window, 0, PIECE, PROT_NONE);
	barrier();
	CHECK_OK(mprotect(bytes, PIECE, WRITABLE));
	barrier();
	check_rights(&window, 0, PIECE, WRITABLE);
	close_window(&window);
}

static void *register_alone(void *endpoint)
{
	while (process_state(getpid()) != 'Z')
		sleep_milliseconds(1);
	CHECK_OK(try_region(endpoint, map_anonymous(PIECE), PIECE, REMOTE_ACCESS));
	_exit(EXIT_SUCCESS);
}

/* /proc/self describes the main thread, which then has no mappings. keel-sim cannot follow. */
CASE(regions, after_the_main_thread_has_ended, .ranks = 1, .transport = SHM_ONLY,
     .no_traffic = true)
{
	pid_t child = fork();
	pthread_t thread;

	if (!child) {
		CHECK_RETURNS(pthread_create(&thread, NULL, register_alone,
					     endpoint_open(SETUP(.caps = FI_RMA,
								 .mr_mode = VIRTUAL_MODE))),
			      0);
		pthread_exit(NULL);
	}
	await_child(child);
}
