/* SPDX-License-Identifier: BSD-2-Clause */
/* Threads, children, and processes that stop or die. */
#include "test/rig.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 4

/* QPs of one context, posting at once through registers that some of them share. */
static void *work_in_thread(void *unused)
{
	struct side side = a;

	side.cq = ibv_create_cq(a.context, 63, NULL, NULL, 0);
	cr_assert(side.cq);
	for (unsigned int round = 0; round < 40; round++) {
		uint8_t bytes[400];
		struct ibv_mr *region = ibv_reg_mr(a.pd, bytes, sizeof(bytes), ALL_ACCESS);

		cr_assert(region);
		qp_create(&side, IBV_QPT_RC);
		qp_connect(&side, &side);
		for (unsigned int i = 0; i < 40; i++) {
			struct ibv_sge sge = {(uintptr_t)bytes, 1 + (round + 37 * i) % 200,
					      region->lkey};

			fill(bytes, sge.length, i);
			post(&side, (struct ibv_send_wr){
					    .sg_list = &sge,
					    .num_sge = 1,
					    .opcode = IBV_WR_RDMA_WRITE,
					    .send_flags = IBV_SEND_INLINE |
							  (i == 39 ? IBV_SEND_SIGNALED : 0),
					    .wr.rdma = {(uintptr_t)bytes + 200, region->rkey}});
		}
		expect(&side, IBV_WC_SUCCESS);
		cr_assert(holds(bytes + 200, 1, 39));
		cr_assert(!ibv_destroy_qp(side.qp) && !ibv_dereg_mr(region));
	}
	return unused;
}

void post_from_threads(void)
{
	pthread_t workers[THREADS];

	cr_assert(!setenv("MLX5_TOTAL_UUARS", "4", 1) && !setenv("MLX5_NUM_LOW_LAT_UUARS", "2", 1));
	side_open(&a, 0);
	for (int i = 0; i < THREADS; i++)
		cr_assert(!pthread_create(&workers[i], NULL, work_in_thread, NULL));
	for (int i = 0; i < THREADS; i++)
		cr_assert(!pthread_join(workers[i], NULL));
	cr_assert(!counter("live_qps") && counter("live_mrs") == 1);
}

SIM_TEST(threads)
{
	post_from_threads();
}

static void transfer(unsigned int seed)
{
	fill(a.buffer, 1000, seed);
	post_to_b(IBV_WR_RDMA_WRITE, 0, 1000, 0);
	expect(&a, IBV_WC_SUCCESS);
	cr_assert(holds(b.buffer, 1000, seed));
}

/* Criterion drops a forked child's reports, so a failure there shows only as the time limit. */
SIM_TEST(children)
{
	pid_t child;
	int status;

	open_pair(IBV_QPT_RC);
	cr_assert(!system("true"));
	transfer(1);
	child = fork();
	if (!child) {
		assert_equal(ibv_destroy_qp(a.qp), EACCES);
		cr_assert(!ibv_close_device(b.context));
		open_pair(IBV_QPT_RC);
		transfer(2);
		_exit(EXIT_SUCCESS);
	}
	cr_assert(waitpid(child, &status, 0) == child && !status);
	transfer(3);
}

/* Starts a process that offers its buffer through a QP, and waits to be killed. */
static pid_t start_peer(void)
{
	struct {
		uint32_t qp, key;
		uint8_t *buffer;
	} offer;
	static struct ibv_mr region;
	int pipe_ends[2];
	pid_t child;

	side_open(&a, 0);
	side_open(&b, 1);
	offer.qp = qp_create(&a, IBV_QPT_RC)->qp_num;
	qp_to_init(a.qp);
	cr_assert(!pipe(pipe_ends));
	child = fork();
	if (!child) {
		side_open(&a, 0);
		side_open(&b, 1);
		qp_to_init(qp_create(&b, IBV_QPT_RC));
		qp_to_rtr(b.qp, address_of(&b, &a), offer.qp);
		fill(b.buffer, 1000, 6);
		offer = (__typeof__(offer)){b.qp->qp_num, b.mr->rkey, b.buffer};
		cr_assert(write(pipe_ends[1], &offer, sizeof(offer)) == sizeof(offer));
		pause();
	}
	cr_assert(child > 0 && read(pipe_ends[0], &offer, sizeof(offer)) == sizeof(offer));
	qp_to_rtr(a.qp, address_of(&a, &b), offer.qp);
	qp_to_rts(a.qp);
	region.rkey = offer.key;
	b.mr = &region;
	b.buffer = offer.buffer;
	return child;
}

SIM_TEST(stopped_and_dead_peer)
{
	pid_t peer = start_peer();

	cr_assert(!kill(peer, SIGSTOP) && waitpid(peer, NULL, WUNTRACED) == peer);
	post_to_b(IBV_WR_RDMA_READ, 0, 1000, 0);
	expect(&a, IBV_WC_SUCCESS);
	cr_assert(holds(a.buffer, 1000, 6));
	cr_assert(!kill(peer, SIGKILL) && waitpid(peer, NULL, 0) == peer);
	wait_idle();
	post_to_b(IBV_WR_RDMA_WRITE, 0, 0, 0);
	expect(&a, IBV_WC_RETRY_EXC_ERR);
	cr_assert(counter("live_qps") == 1 && counter("live_mrs") == 2);
}
