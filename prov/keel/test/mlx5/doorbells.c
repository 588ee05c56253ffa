/* SPDX-License-Identifier: BSD-2-Clause */
/* Which thread may leave out the barrier after a BlueFlame copy. */
#include <pthread.h>
#include <unistd.h>

#include "../support.h"
#include "adapter.h"
#include "hca/mlx5.h"

static struct keel_queues queues;
static struct keel_qp qp;

TestSuite(doorbells, .timeout = TIME_LIMIT);

/* The adapter is not to see these, so the ring's copy and the register are ordinary memory. */
static void open_queues(void)
{
	static _Alignas(512) uint8_t blueflame[512];
	static uint64_t refills;
	static __be32 record;
	struct keel_queues_attr shape = {
		.buffer_count = 16, .buffer_size = 64, .refills = &refills};
	struct keel_port *port = adapter_open(WITH_BLUEFLAME);

	cr_assert_eq(keel_queues_create(&queues, port->adapter, &shape, KEEL_DRIVER_MLX5), 0);
	cr_assert_eq(keel_qp_create(&queues, &qp, port, NULL, false), 0);
	queues.doorbell = (uintptr_t)blueflame;
	qp.record = &record;
}

static void *post(void *count)
{
	for (uintptr_t i = 0; i < (uintptr_t)count; i++)
		keel_mlx5_send_buffer(&queues, &qp, &qp, 1, 0, KEEL_SIGNAL_IF_DUE);
	return NULL;
}

Test(doorbells, no_thread_is_alone_unless_the_others_can_interrupt_it)
{
	open_queues();
	post((void *)(2 * KEEL_MLX5_LONE_POSTS));
	cr_expect_eq(queues.lone_thread, 0);
}

Test(doorbells, a_thread_is_alone_until_another_posts)
{
	pthread_t other;

	syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
	if (!keel_drain_other_threads())
		cr_skip_test("this host has a barrier after every doorbell");
	open_queues();
	for (int round = 0; round < 2; round++) {
		post((void *)(KEEL_MLX5_LONE_POSTS - 1));
		cr_expect_eq(queues.lone_thread, 0);
		post((void *)1);
		cr_expect(keel_is_this_thread(queues.lone_thread));
		cr_assert(!pthread_create(&other, NULL, post, (void *)1));
		cr_assert(!pthread_join(other, NULL));
		cr_expect_eq(queues.lone_thread, 0);
	}
}
