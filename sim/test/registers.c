/* SPDX-License-Identifier: BSD-2-Clause */
/* An mlx5 adapter's register pages: who takes them, and what happens when there are no more. */
#include "test/rig.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

static struct ibv_td *allocate_thread_domain(struct ibv_context *context)
{
	return ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
}

/* One for the CQs' doorbell, and one for every two thread domains or first QPs. */
SIM_TEST_ON(mlx5, register_pages)
{
	side_open(&a, 0);
	assert_equal(counter("register_pages"), 1);
	qp_create(&a, IBV_QPT_RC);
	assert_equal(counter("register_pages"), 2);
	for (int i = 0; i < 3; i++) {
		cr_assert(allocate_thread_domain(a.context));
		assert_equal(counter("register_pages"), 3 + i / 2);
	}
	cr_assert(!ibv_close_device(a.context));
	assert_equal(counter("register_pages"), 0);
}

/* libmlx5 opens an adapter without a page, and the kernel then refuses its CQs. */
static bool finds_no_page(void)
{
	struct ibv_context *context = ibv_open_device(a.context->device);

	return context && !allocate_thread_domain(context) && errno == ENOMEM &&
	       !ibv_create_cq(context, 1, NULL, NULL, 0) && errno == EINVAL;
}

SIM_TEST_ON(mlx5, register_pages_run_out_across_processes, .adapter = "register_pages=2")
{
	pid_t child;
	int status;

	side_open(&a, 0);
	cr_assert(allocate_thread_domain(a.context));
	child = fork();
	if (!child)
		_exit(!finds_no_page());
	cr_assert(waitpid(child, &status, 0) == child && !status);
}

SIM_TEST_ON(mlx5, no_page_for_blueflame, .adapter = "blueflame=0")
{
	side_open(&a, 0);
	qp_create(&a, IBV_QPT_RC);
	/* From version 60 on, libmlx5 gives a thread domain the page that it already has. */
	cr_assert(allocate_thread_domain(a.context) || errno == EOPNOTSUPP);
	assert_equal(counter("register_pages"), 1);
}
