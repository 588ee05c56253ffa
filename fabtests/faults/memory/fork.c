/* SPDX-License-Identifier: BSD-2-Clause */
/* Children, with transfers in flight. */
#include <infiniband/verbs.h>
#include <sys/personality.h>

#include "support.h"

#define IN_FLIGHT 4

/* The child must see the buffers and their neighbours on the heap, and may write to them. */
static void start_children(char *const *buffers, uint64_t seed)
{
	char line[16] = "";
	pid_t child = fork();
	FILE *pipe;

	if (!child) {
		for (size_t i = 0; i < IN_FLIGHT; i++) {
			if (rank == 0)
				pattern_check(buffers[i], LARGE / 2, seed + i, 0);
			memset(buffers[i], 0xcc, LARGE / 2);
			free(buffers[i]);
		}
		_exit(EXIT_SUCCESS);
	}
	await_child(child);
	CHECK_EQUAL(WEXITSTATUS(system("exit 3")), 3);
	pipe = popen("echo child", "r");
	CHECK(pipe && fgets(line, sizeof(line), pipe));
	CHECK_OK(pclose(pipe));
	CHECK_OK(strcmp(line, "child\n"));
}

static struct endpoint *fork_in_flight(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	char *buffers[IN_FLIGHT];

	greet_partner(endpoint);
	/* Small enough to share pages with the rest of the heap. */
	for (size_t i = 0; i < IN_FLIGHT; i++)
		buffers[i] = allocate(LARGE / 2);
	for (uint64_t seed = 0; seed < 3 * IN_FLIGHT; seed += IN_FLIGHT) {
		struct operation operations[IN_FLIGHT] = {0};

		for (size_t i = 0; i < IN_FLIGHT; i++) {
			if (rank == 0)
				pattern_fill(buffers[i], LARGE / 2, seed + i, 0);
			post_move(endpoint, buffers[i], LARGE / 2, &operations[i]);
		}
		progress();
		start_children(buffers, seed);
		for (size_t i = 0; i < IN_FLIGHT; i++) {
			await(&operations[i]);
			pattern_check(buffers[i], LARGE / 2, seed + i, 0);
		}
	}
	for (size_t i = 0; i < IN_FLIGHT; i++)
		free(buffers[i]);
	return endpoint;
}

CASE(fork, with_transfers_in_flight, .keel_only = true)
{
	fork_in_flight();
}

/* Other software sets this, and libibverbs then hides registered pages from children. */
CASE(fork, with_libibverbs_hiding_pages, .transport = FABRIC_ONLY,
     .environment = {"RDMAV_FORK_SAFE=1"})
{
	require_userfaultfd();
	CHECK(counter(fork_in_flight(), "registration_hits"));
}

CASE(fork, on_a_kernel_without_copy_on_fork, .transport = FABRIC_ONLY)
{
	struct endpoint *endpoint;

	if (ibv_is_fork_initialized() == IBV_FORK_UNNEEDED)
		skip("the kernel tells libibverbs that it copies on fork");
	/* The kernel now calls itself 2.6. */
	CHECK(personality(PER_LINUX | UNAME26) >= 0);
	endpoint = fork_in_flight();
	CHECK_EQUAL(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
	CHECK_EQUAL(counter(endpoint, "registrations"), 0);
	if (rank == 0) {
		CHECK_EQUAL(counter(endpoint, "registrations_avoided"), 3 * IN_FLIGHT);
		CHECK_EQUAL(output_count("RDMAV_FORK_SAFE=1"), 1);
	}
}

/* The children talk to each other, and close their parents' objects as an exit handler would. */
static void live_as_a_child(struct endpoint *inherited, char *buffer)
{
	struct endpoint *own;

	open_endpoints = NULL;
	own = endpoint_start(SETUP());
	for (int i = 0; i < 2; i++) {
		move_checked(own, buffer, LARGE);
		move_checked(own, buffer, LARGE);
		CHECK_OK(madvise(buffer, LARGE, MADV_DONTNEED));
		if (over_fabric(own, partner()))
			await_monitor();
	}
	if (over_fabric(own, partner())) {
		CHECK_EQUAL(counter(own, "registration_hits"), 2);
		CHECK_EQUAL(counter(own, "registration_invalidations"), 1);
	}
	endpoint_finish_all();
	CHECK_OK(fi_close(&inherited->ep->fid));
	CHECK_OK(fi_close(&inherited->domain->fid));
	open_endpoints = inherited;
	exit(EXIT_SUCCESS);
}

CASE(fork, child_opens_its_own_endpoint, .keel_only = true)
{
	char *buffer = map_anonymous(LARGE);
	struct endpoint *endpoint;
	pid_t child;

	require_userfaultfd();
	endpoint = endpoint_start(SETUP());
	move_checked(endpoint, buffer, LARGE);
	barrier();
	child = fork();
	if (!child)
		live_as_a_child(endpoint, buffer);
	await_child(child);
	move_checked(endpoint, buffer, LARGE);
	CHECK_OK(madvise(buffer, LARGE, MADV_DONTNEED));
	move_checked(endpoint, buffer, LARGE);
	if (over_fabric(endpoint, partner())) {
		CHECK_EQUAL(counter(endpoint, "registration_hits"), 1);
		CHECK_EQUAL(counter(endpoint, "registration_invalidations"), 1);
	}
	CHECK_EQUAL(counter(endpoint, "recoveries"), 0);
}
