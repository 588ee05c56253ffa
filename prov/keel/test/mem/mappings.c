/* SPDX-License-Identifier: BSD-2-Clause */
/* Both ways of asking the kernel about mappings. */
#include "mem/mappings.h"

#include <sys/mman.h>
#include <unistd.h>

#include "../support.h"

#define SIZE ((size_t)64 << 10)

TestSuite(mappings, .timeout = TIME_LIMIT);

static void check(const void *address, bool own)
{
	cr_assert_neq(address, MAP_FAILED);
	for (int by_text = 0; by_text < 2; by_text++) {
		struct keel_mappings mappings;
		struct keel_mapping mapping;

		cr_assert(keel_mappings_open(&mappings));
		mappings.by_text = by_text;
		cr_assert(keel_mappings_find(&mappings, (uintptr_t)address, &mapping));
		cr_assert_leq(mapping.range.start, (uintptr_t)address);
		cr_assert_gt(mapping.range.end, (uintptr_t)address);
		cr_assert_eq(mapping.own, own, "by_text is %d", by_text);
		keel_mappings_close(&mappings);
	}
}

Test(mappings, have_rights_and_can_be_found_in_any_order)
{
	static const int rights[] = {PROT_READ, PROT_NONE, PROT_READ | PROT_WRITE};
	char *bytes = mmap(NULL, 3 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (size_t i = 0; i < 3; i++)
		cr_assert_eq(mprotect(bytes + i * SIZE, SIZE, rights[i]), 0);
	for (int by_text = 0; by_text < 2; by_text++) {
		struct keel_mappings mappings;
		struct keel_mapping mapping;

		cr_assert(keel_mappings_open(&mappings));
		mappings.by_text = by_text;
		for (const char *which = "12100"; *which; which++) {
			size_t i = *which - '0';

			cr_assert(keel_mappings_find(&mappings, (uintptr_t)bytes + i * SIZE,
						     &mapping));
			cr_assert_eq(mapping.rights, rights[i]);
		}
		keel_mappings_close(&mappings);
	}
}

Test(mappings, only_private_anonymous_ones_are_our_own)
{
	int fd = memfd_create("a name with spaces", 0);

	cr_assert_eq(ftruncate(fd, SIZE), 0);
	check(mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), true);
	check(__builtin_frame_address(0), true);
	check(mmap(NULL, SIZE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0), false);
	check(mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0), false);
	check(mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, fd, 0), false);
	check("in the program's image", false);
}
