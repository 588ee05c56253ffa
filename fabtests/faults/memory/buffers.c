/* SPDX-License-Identifier: BSD-2-Clause */
/* Every kind of memory can be sent from and received into. */
#include "support.h"

#define HUGE_PAGE (2 * MIB)

static void check_not_copied(struct endpoint *endpoint, uint64_t messages)
{
	if (rank == 1 && over_fabric(endpoint, partner()))
		CHECK_EQUAL(counter(endpoint, "rendezvous_reads"), messages);
}

CASE(buffers, read_only, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	char *buffer = map_anonymous(MIB);

	if (rank == 0) {
		pattern_fill(buffer, MIB, 5, 0);
		CHECK_OK(mprotect(buffer, MIB, PROT_READ));
	}
	move_as_is(endpoint, buffer, MIB);
	pattern_check(buffer, MIB, 5, 0);
	check_not_copied(endpoint, 1);
}

/* On a disk's file system the kernel refuses to pin a shared mapping for writing. */
CASE(buffers, file_backed, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	char name[] = "/var/tmp/keel-XXXXXX", *copy = allocate(LARGE);
	int fd = mkstemp(name);

	CHECK(fd >= 0);
	CHECK_OK(unlink(name));
	CHECK_OK(ftruncate(fd, LARGE));
	for (int flags = MAP_SHARED; flags <= MAP_PRIVATE; flags++) {
		char *buffer = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, flags, fd, 0);

		CHECK(buffer != MAP_FAILED);
		for (int i = 0; i < 3; i++)
			move_checked(endpoint, buffer, LARGE);
		CHECK_RETURNS(pread(fd, copy, LARGE, 0), LARGE);
		CHECK_EQUAL(!memcmp(copy, buffer, LARGE), flags == MAP_SHARED);
		CHECK_OK(munmap(buffer, LARGE));
	}
	CHECK_EQUAL(counter(endpoint, "registration_hits"), 0);
	free(copy);
}

CASE(buffers, stack_and_unaligned, .keel_only = true)
{
	static char in_image[LARGE];
	struct endpoint *endpoint = endpoint_start(SETUP());
	char on_stack[LARGE + 8192];

	move_checked(endpoint, in_image, LARGE);
	check_not_copied(endpoint, 1);
	for (size_t offset = 1; offset < 8192; offset = 4 * offset + 3) {
		memset(on_stack, 0xa5, sizeof(on_stack));
		move_checked(endpoint, on_stack + offset, LARGE - 2 * offset);
		untouched_check(on_stack, offset);
		untouched_check(on_stack + LARGE - offset, 8192 + offset);
	}
}

static void move_around_a_boundary(struct endpoint *endpoint, char *pages)
{
	char *buffer = pages + HUGE_PAGE - LARGE / 2 - 1;

	move_checked(endpoint, buffer, LARGE);
	move_checked(endpoint, buffer, LARGE);
	CHECK_OK(madvise(pages + HUGE_PAGE, HUGE_PAGE, MADV_DONTNEED));
	move_checked(endpoint, buffer, LARGE);
	check_not_copied(endpoint, 3);
	if (over_fabric(endpoint, partner())) {
		CHECK_EQUAL(counter(endpoint, "registration_hits"), 1);
		CHECK_EQUAL(counter(endpoint, "registration_invalidations"), 1);
	}
}

CASE(buffers, transparent_huge_pages, .keel_only = true)
{
	char *pages = map_anonymous(3 * HUGE_PAGE);

	require_userfaultfd();
	pages += -(uintptr_t)pages % HUGE_PAGE;
	if (madvise(pages, 2 * HUGE_PAGE, MADV_HUGEPAGE))
		skip("the kernel has no transparent huge pages");
	move_around_a_boundary(endpoint_start(SETUP()), pages);
}

CASE(buffers, reserved_huge_pages, .keel_only = true)
{
	char *pages = mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);

	if (pages == MAP_FAILED)
		skip("no huge pages are reserved");
	require_userfaultfd();
	move_around_a_boundary(endpoint_start(SETUP()), pages);
}

CASE(giant, message_of_5_gib, .keel_only = true, .seconds = 600)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	size_t length = 5 * 1024 * MIB + 3;
	char *buffer = map_anonymous(length);

	madvise(buffer, length, MADV_HUGEPAGE);
	move_checked(endpoint, buffer, length);
	CHECK_EQUAL(counter(endpoint, "rendezvous_reads"), rank);
}
