/* SPDX-License-Identifier: BSD-2-Clause */
#include "test/rig.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define PATIENCE 20 /* seconds */

struct settings settings = {
	.cq_size = 255,
	.depth = 64,
	.gid_index = -1,
	.hop_limit = 64,
	.access = ALL_ACCESS,
	.mtu = IBV_MTU_1024,
	.send_psn = 0xfffff0,
	.receive_psn = 0xfffff0,
	.timeout = 10,
	.retries = 3,
	.rnr_retries = 7,
	.rnr_timer = 1,
	.reads = 4,
	.responder_reads = 4,
};
struct side a, b;

void assert_equal_at(const char *file, int line, const char *text, long long actual,
		     long long expected)
{
	cr_assert_eq(actual, expected, "%s:%d: %s is %lld, not %lld", file, line, text, actual,
		     expected);
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void side_open(struct side *side, int adapter)
{
	struct ibv_srq_init_attr srq = {.attr = {.max_wr = settings.depth, .max_sge = 1}};
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);

	cr_assert(devices && adapter < count);
	side->gid_index = settings.gid_index;
	side->context = ibv_open_device(devices[adapter]);
	ibv_free_device_list(devices);
	cr_assert(side->context);
	side->pd = ibv_alloc_pd(side->context);
	side->channel = ibv_create_comp_channel(side->context);
	side->buffer = calloc(1, BUFFER_SIZE);
	cr_assert(side->pd && side->channel && side->buffer);
	side->cq = ibv_create_cq(side->context, settings.cq_size, NULL, side->channel, 0);
	side->mr = ibv_reg_mr(side->pd, side->buffer, BUFFER_SIZE, ALL_ACCESS);
	side->srq = settings.srq ? ibv_create_srq(side->pd, &srq) : NULL;
	cr_assert(side->cq && side->mr && (side->srq || !settings.srq));
}

struct ibv_qp *qp_create(struct side *side, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attributes = {
		.send_cq = side->cq,
		.recv_cq = side->cq,
		.srq = side->srq,
		.cap = {settings.depth, settings.depth, 3, 3, 200},
		.qp_type = type,
	};

	side->qp = ibv_create_qp(side->pd, &attributes);
	cr_assert(side->qp);
	return side->qp;
}

struct ibv_ah_attr address_of(const struct side *from, const struct side *to)
{
	struct ibv_ah_attr address = {.port_num = 1, .is_global = from->gid_index >= 0};
	struct ibv_port_attr port;

	cr_assert(!ibv_query_port(to->context, 1, &port));
	address.dlid = port.lid;
	if (address.is_global) {
		address.grh.sgid_index = from->gid_index;
		address.grh.hop_limit = settings.hop_limit;
		cr_assert(!ibv_query_gid(to->context, 1, to->gid_index, &address.grh.dgid));
	}
	return address;
}

int qp_move(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

void qp_to_init(struct ibv_qp *qp)
{
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = settings.pkey_index,
		.port_num = 1,
		.qp_access_flags = settings.access,
		.qkey = QKEY,
	};

	cr_assert(!ibv_modify_qp(
		qp, &attributes,
		IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
}

void qp_to_rtr(struct ibv_qp *qp, struct ibv_ah_attr address, uint32_t remote_qp)
{
	const int connected = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = address,
		.path_mtu = settings.mtu,
		.dest_qp_num = remote_qp,
		.rq_psn = settings.receive_psn,
		.max_dest_rd_atomic = settings.responder_reads,
		.min_rnr_timer = settings.rnr_timer,
	};

	cr_assert(!ibv_modify_qp(qp, &attributes,
				 IBV_QP_STATE | (qp->qp_type == IBV_QPT_RC ? connected : 0)));
}

void qp_to_rts(struct ibv_qp *qp)
{
	const int connected =
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_RTS,
		.sq_psn = settings.send_psn,
		.timeout = settings.timeout,
		.retry_cnt = settings.retries,
		.rnr_retry = settings.rnr_retries,
		.max_rd_atomic = settings.reads,
	};

	cr_assert(!ibv_modify_qp(qp, &attributes,
				 IBV_QP_STATE | IBV_QP_SQ_PSN |
					 (qp->qp_type == IBV_QPT_RC ? connected : 0)));
}

void qp_connect(struct side *side, const struct side *peer)
{
	qp_to_init(side->qp);
	qp_to_rtr(side->qp, address_of(side, peer), peer->qp->qp_num);
	qp_to_rts(side->qp);
}

enum ibv_qp_state qp_state(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attributes;

	cr_assert(!ibv_query_qp(qp, &attributes, IBV_QP_STATE, &unused));
	return attributes.qp_state;
}

static void connect_pair(enum ibv_qp_type type)
{
	qp_create(&a, type);
	qp_create(&b, type);
	qp_connect(&a, &b);
	qp_connect(&b, &a);
}

void open_pair(enum ibv_qp_type type)
{
	side_open(&a, 0);
	side_open(&b, 1);
	connect_pair(type);
}

void reconnect(void)
{
	enum ibv_qp_type type = a.qp->qp_type;

	cr_assert(!ibv_destroy_qp(a.qp) && !ibv_destroy_qp(b.qp));
	connect_pair(type);
}

static uint8_t pattern(size_t position, unsigned int seed)
{
	return (position + seed) * 2654435761u >> 16;
}

void fill(uint8_t *bytes, size_t length, unsigned int seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(i, seed);
}

bool holds(const uint8_t *bytes, size_t length, unsigned int seed)
{
	for (size_t i = 0; i < length; i++)
		if (bytes[i] != pattern(i, seed))
			return false;
	return true;
}

struct ibv_sge piece(const struct side *side, size_t offset, size_t length)
{
	return (struct ibv_sge){(uintptr_t)side->buffer + offset, length, side->mr->lkey};
}

void post_receive(struct side *side, struct ibv_sge sge, uint64_t id)
{
	struct ibv_recv_wr request = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;

	cr_assert(!(side->srq ? ibv_post_srq_recv(side->srq, &request, &bad)
			      : ibv_post_recv(side->qp, &request, &bad)));
}

void post(struct side *side, struct ibv_send_wr request)
{
	struct ibv_send_wr *bad;

	cr_assert(!ibv_post_send(side->qp, &request, &bad));
}

void post_to_b(enum ibv_wr_opcode opcode, size_t offset, size_t length, int flags)
{
	struct ibv_sge sge = piece(&a, offset, length);

	post(&a, (struct ibv_send_wr){
			 .wr_id = offset,
			 .sg_list = &sge,
			 .num_sge = length ? 1 : 0,
			 .opcode = opcode,
			 .send_flags = IBV_SEND_SIGNALED | flags,
			 .imm_data = length,
			 .wr.rdma = {(uintptr_t)b.buffer + offset, b.mr->rkey},
		 });
}

void post_datagram(struct ibv_ah *address, uint32_t qkey, size_t length, uint32_t immediate)
{
	struct ibv_sge sge = piece(&a, 0, length);

	cr_assert(address);
	post(&a, (struct ibv_send_wr){
			 .sg_list = &sge,
			 .num_sge = 1,
			 .opcode = IBV_WR_SEND_WITH_IMM,
			 .send_flags = IBV_SEND_SIGNALED,
			 .imm_data = immediate,
			 .wr.ud = {address, b.qp->qp_num, qkey},
		 });
}

struct ibv_wc expect(struct side *side, enum ibv_wc_status status)
{
	double deadline = seconds() + PATIENCE;
	struct ibv_wc completion;
	int count;

	while (!(count = ibv_poll_cq(side->cq, 1, &completion))) {
		cr_assert(seconds() < deadline);
		nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
	}
	assert_equal(count, 1);
	assert_equal(completion.status, status);
	return completion;
}

void expect_nothing(struct side *side)
{
	struct ibv_wc completion;

	wait_idle();
	assert_equal(ibv_poll_cq(side->cq, 1, &completion), 0);
}

void expect_event(struct side *side, enum ibv_event_type type)
{
	struct pollfd readable = {.fd = side->context->async_fd, .events = POLLIN};
	struct ibv_async_event event;

	assert_equal(poll(&readable, 1, PATIENCE * 1000), 1);
	cr_assert(!ibv_get_async_event(side->context, &event));
	assert_equal(event.event_type, type);
	ibv_ack_async_event(&event);
}

bool is_readable(int fd)
{
	wait_idle();
	return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

void wait_idle(void)
{
	int (*wait)(void) = dlsym(RTLD_DEFAULT, "keel_sim_wait_idle");

	cr_assert(wait && !wait());
}

/* The simulator reads its clock before it looks at doorbells, and may be preempted in between. */
double start_timing(void)
{
	double start = seconds();

	wait_idle();
	return start;
}

char *run_control(const char *command)
{
	int (*run)(const char *, char **) = dlsym(RTLD_DEFAULT, "keel_sim_control");
	char *output = NULL;

	cr_assert(run);
	cr_assert(!run(command, &output), "%s: %s", command, output ? output : "failed");
	return output;
}

void control(const char *format, ...)
{
	va_list arguments;
	char command[256];

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	free(run_control(command));
}

uint64_t counter(const char *name)
{
	char *text = run_control("counters"), *line = text;
	uint64_t value;

	while (strncmp(line, name, strlen(name)) != 0 || line[strlen(name)] != ' ') {
		line = strchr(line, '\n');
		cr_assert(line);
		line++;
	}
	value = strtoull(line + strlen(name), NULL, 10);
	free(text);
	return value;
}
