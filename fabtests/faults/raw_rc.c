/* SPDX-License-Identifier: BSD-2-Clause */
/* A raw peer on the fabric: a UD queue pair for the CM's messages, and an RC one for packets. */
#include "fabric.h"
#include "raw_peer.h"

#define QUEUE_KEY 0x6b65656c
#define DEPTH 32
#define BUFFER_SIZE 512
#define GRH_SIZE 40
#define INLINE_SIZE 256

struct raw_rc {
	const struct endpoint *endpoint;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *ud, *rc;
	struct ibv_ah *ah;
	struct keel_contact own, target;
	uint16_t sent, received;
	uint8_t datagrams[DEPTH][BUFFER_SIZE];
	uint8_t packet[BUFFER_SIZE]; /* takes what the target sends, and is never read */
};

static struct keel_contact contact_of(const struct endpoint *endpoint, int which)
{
	struct keel_contact contacts[KEEL_MAX_PORTS];

	CHECK(keel_address_ports(address_in(endpoint, which), contacts) > 0);
	return contacts[0];
}

static struct ibv_ah_attr path_to_target(const struct raw_rc *raw)
{
	return (struct ibv_ah_attr){.dlid = raw->target.port_address.lid, .port_num = 1};
}

static void post_buffer(struct raw_rc *raw, struct ibv_qp *qp, void *buffer)
{
	struct ibv_sge part = {(uintptr_t)buffer, BUFFER_SIZE, raw->mr->lkey};
	struct ibv_recv_wr *bad, request = {.wr_id = part.addr, .sg_list = &part, .num_sge = 1};

	CHECK_OK(ibv_post_recv(qp, &request, &bad));
}

/* Sends are not signalled, so a queue pair takes DEPTH of them in all. */
static void post_inline(struct raw_rc *raw, struct ibv_qp *qp, const void *bytes, size_t length)
{
	struct ibv_sge part = {(uintptr_t)bytes, length, 0};
	struct ibv_send_wr *bad, request = {
					 .sg_list = &part,
					 .num_sge = 1,
					 .opcode = IBV_WR_SEND,
					 .send_flags = IBV_SEND_INLINE,
					 .wr.ud = {raw->ah, raw->target.qp_number, QUEUE_KEY},
				 };

	CHECK_OK(ibv_post_send(qp, &request, &bad));
}

/* In the INIT state. keel's probes are empty RDMA writes. */
static struct ibv_qp *create_qp(struct raw_rc *raw, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {.send_cq = raw->cq,
					.recv_cq = raw->cq,
					.qp_type = type,
					.cap = {DEPTH, DEPTH, 1, 1, INLINE_SIZE}};
	struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qkey = QUEUE_KEY,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
	struct ibv_qp *qp = ibv_create_qp(raw->pd, &init);

	CHECK(qp);
	CHECK_OK(ibv_modify_qp(qp, &state,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	for (int i = 0; i < DEPTH; i++)
		post_buffer(raw, qp, type == IBV_QPT_UD ? raw->datagrams[i] : raw->packet);
	return qp;
}

struct raw_rc *raw_rc_open(const struct endpoint *endpoint)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_qp_attr state = {.qp_state = IBV_QPS_RTR};
	struct raw_rc *raw = allocate(sizeof(*raw));
	struct ibv_ah_attr path;

	CHECK(devices && (raw->context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	CHECK((raw->pd = ibv_alloc_pd(raw->context)));
	CHECK((raw->cq = ibv_create_cq(raw->context, 4 * DEPTH, NULL, NULL, 0)));
	CHECK((raw->mr = ibv_reg_mr(raw->pd, raw, sizeof(*raw), IBV_ACCESS_LOCAL_WRITE)));
	raw->ud = create_qp(raw, IBV_QPT_UD);
	CHECK_OK(ibv_modify_qp(raw->ud, &state, IBV_QP_STATE));
	state.qp_state = IBV_QPS_RTS;
	CHECK_OK(ibv_modify_qp(raw->ud, &state, IBV_QP_STATE | IBV_QP_SQ_PSN));
	raw->endpoint = endpoint;
	raw->target = contact_of(endpoint, 0);
	raw->own = contact_of(endpoint, 1);
	raw->own.qp_number = raw->ud->qp_num;
	path = path_to_target(raw);
	CHECK((raw->ah = ibv_create_ah(raw->pd, &path)));
	return raw;
}

void raw_rc_close(struct raw_rc *raw)
{
	if (raw->rc)
		CHECK_OK(ibv_destroy_qp(raw->rc));
	CHECK_OK(ibv_destroy_qp(raw->ud));
	CHECK_OK(ibv_destroy_ah(raw->ah));
	CHECK_OK(ibv_dereg_mr(raw->mr));
	CHECK_OK(ibv_destroy_cq(raw->cq));
	CHECK_OK(ibv_dealloc_pd(raw->pd));
	CHECK_OK(ibv_close_device(raw->context));
	free(raw);
}

struct keel_cm_message raw_rc_compose(const struct raw_rc *raw, enum keel_cm_step step)
{
	return (struct keel_cm_message){
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = step,
		.target_id = address_in(raw->endpoint, 0)->id,
		.epoch = 1,
		.lane.qp_number = raw->rc ? raw->rc->qp_num : 0,
		.mtu = IBV_MTU_1024,
		.read_depth = 1,
		.max_transfer = MIB,
		.sender = *address_in(raw->endpoint, 1),
		.contact = raw->own,
	};
}

void raw_rc_send_message(struct raw_rc *raw, const struct keel_cm_message *message, size_t length)
{
	post_inline(raw, raw->ud, message, length);
}

/* Returns the first answer of the wanted kind. Repeats of an earlier answer are passed over. */
static struct keel_cm_message exchange(struct raw_rc *raw, enum keel_cm_step sent,
				       enum keel_cm_step wanted)
{
	struct keel_cm_message message = raw_rc_compose(raw, sent);

	step("waiting for CM step %d", wanted);
	raw_rc_send_message(raw, &message, sizeof(message));
	while (message.step != wanted) {
		struct ibv_wc completion;
		uint8_t *buffer;

		while (!ibv_poll_cq(raw->cq, 1, &completion))
			sleep_milliseconds(1);
		CHECK_EQUAL(completion.status, IBV_WC_SUCCESS);
		CHECK_EQUAL(completion.byte_len, GRH_SIZE + sizeof(message));
		buffer = (uint8_t *)(uintptr_t)completion.wr_id;
		memcpy(&message, buffer + GRH_SIZE, sizeof(message));
		post_buffer(raw, raw->ud, buffer);
	}
	return message;
}

void raw_rc_connect(struct raw_rc *raw)
{
	struct keel_cm_message request = exchange(raw, KEEL_STEP_SOLICIT, KEEL_STEP_REQ);
	struct ibv_qp_attr state = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = path_to_target(raw),
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = request.lane.qp_number,
		.rq_psn = request.lane.first_psn,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	raw->rc = create_qp(raw, IBV_QPT_RC);
	CHECK_OK(ibv_modify_qp(raw->rc, &state,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	state.qp_state = IBV_QPS_RTS;
	CHECK_OK(ibv_modify_qp(raw->rc, &state,
			       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
				       IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY));
	exchange(raw, KEEL_STEP_REP, KEEL_STEP_RTU);
}

void raw_rc_send_packet(struct raw_rc *raw, uint8_t type, const void *body, size_t length)
{
	struct {
		struct keel_header header;
		uint8_t body[LONGEST_RAW_BODY];
	} packet = {.header = {.type = type, .sequence = raw->sent++, .received = raw->received}};

	CHECK_THAT(length, <=, sizeof(packet.body));
	memcpy(packet.body, body, length);
	post_inline(raw, raw->rc, &packet, sizeof(packet.header) + length);
	wait_for_idle_adapters();
}

void raw_rc_acknowledge(struct raw_rc *raw)
{
	struct keel_header ack = {
		.type = KEEL_SESSION_ACK, .sequence = raw->sent, .received = ++raw->received};

	post_inline(raw, raw->rc, &ack, sizeof(ack));
}
