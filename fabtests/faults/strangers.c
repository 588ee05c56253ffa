/* SPDX-License-Identifier: BSD-2-Clause */
/* Handshakes and packets that are wrong. Rank 1 makes them for rank 0. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fabric.h"
#include "inside.h"
#include "proto/wire.h"
#include "transport/shm/shm.h"
#include "transport/wire.h"

#define QUEUE_KEY 0x6b65656c

enum flaw {
	WRONG_ID,
	WRONG_MAGIC,
	WRONG_VERSION,
	CUT_SHORT,
	CORRUPT_SENDER,
	UNKNOWN_STEP,
	NO_EPOCH,
	FLAWS,
	NO_FLAW,
};

/* Both links' handshakes have these members. */
#define SPOIL(message, flaw)                                                                  \
	((message).target_id ^= (flaw) == WRONG_ID, (message).magic ^= (flaw) == WRONG_MAGIC, \
	 (message).version += (flaw) == WRONG_VERSION,                                        \
	 (message).sender.checksum ^= (flaw) == CORRUPT_SENDER,                               \
	 (message).step += (flaw) == UNKNOWN_STEP ? 100 : 0)

/* A UD queue pair that keel knows nothing of. */
struct stranger {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_ah *route;
	struct keel_contact own, target;
};

static const struct keel_address *address_in(const struct endpoint *endpoint, int which)
{
	return (const void *)endpoint->addresses[which].bytes;
}

static struct keel_contact contact_of(const struct endpoint *endpoint, int which)
{
	struct keel_contact contacts[KEEL_MAX_PORTS];

	CHECK(keel_address_ports(address_in(endpoint, which), contacts) > 0);
	return contacts[0];
}

static void stranger_open(struct stranger *stranger, const struct endpoint *endpoint)
{
	struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_UD, .cap = {32, 1, 1, 1, 256}};
	struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QUEUE_KEY};
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && (stranger->context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	CHECK((stranger->pd = ibv_alloc_pd(stranger->context)));
	CHECK((stranger->cq = ibv_create_cq(stranger->context, 32, NULL, NULL, 0)));
	shape.send_cq = shape.recv_cq = stranger->cq;
	CHECK((stranger->qp = ibv_create_qp(stranger->pd, &shape)));
	CHECK_OK(ibv_modify_qp(stranger->qp, &state,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	state.qp_state = IBV_QPS_RTR;
	CHECK_OK(ibv_modify_qp(stranger->qp, &state, IBV_QP_STATE));
	state.qp_state = IBV_QPS_RTS;
	CHECK_OK(ibv_modify_qp(stranger->qp, &state, IBV_QP_STATE | IBV_QP_SQ_PSN));
	stranger->target = contact_of(endpoint, 0);
	stranger->own = contact_of(endpoint, 1);
	stranger->own.qp_number = stranger->qp->qp_num;
	stranger->route = ibv_create_ah(
		stranger->pd,
		&(struct ibv_ah_attr){.dlid = stranger->target.location.lid, .port_num = 1});
	CHECK(stranger->route);
}

static void stranger_close(struct stranger *stranger)
{
	CHECK_OK(ibv_destroy_qp(stranger->qp));
	CHECK_OK(ibv_destroy_ah(stranger->route));
	CHECK_OK(ibv_destroy_cq(stranger->cq));
	CHECK_OK(ibv_dealloc_pd(stranger->pd));
	CHECK_OK(ibv_close_device(stranger->context));
}

/* In the name of rank 1's endpoint. */
static void say_hello(struct stranger *stranger, const struct endpoint *endpoint, enum flaw flaw)
{
	struct keel_cm_message hello = {
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = KEEL_STEP_SOLICIT,
		.target_id = address_in(endpoint, 0)->id,
		.epoch = flaw != NO_EPOCH,
		.mtu = IBV_MTU_1024,
		.read_depth = 1,
		.max_transfer = MIB,
		.sender = *address_in(endpoint, 1),
		.contact = stranger->own,
	};
	struct ibv_sge part = {(uintptr_t)&hello, sizeof(hello) - (flaw == CUT_SHORT), 0};
	struct ibv_send_wr *bad,
		request = {
			.sg_list = &part,
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.send_flags = IBV_SEND_INLINE,
			.wr.ud = {stranger->route, stranger->target.qp_number, QUEUE_KEY},
		};

	SPOIL(hello, flaw);
	CHECK(stranger->qp);
	CHECK_OK(ibv_post_send(stranger->qp, &request, &bad));
}

static void await_drops(struct endpoint *endpoint, uint64_t count)
{
	step("waiting for drop %ju", (uintmax_t)count);
	while (!rank && counter(endpoint, "dropped_packets") < count)
		spin();
	if (!rank)
		CHECK_EQUAL(counter(endpoint, "dropped_packets"), count);
	barrier();
}

static uint64_t packets_from_target(void)
{
	return fabric_counter("node0/%s/wire_packets", adapter_name(0));
}

CASE(strangers, wrong_handshakes, .no_traffic = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	uint64_t packets = packets_from_target();
	struct stranger stranger = {0};

	if (rank)
		stranger_open(&stranger, endpoint);
	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		if (rank)
			say_hello(&stranger, endpoint, flaw);
		await_drops(endpoint, flaw + 1);
	}
	CHECK_EQUAL(peer_state(endpoint, partner()).state, FI_KEEL_PEER_IDLE);
	CHECK_EQUAL(packets_from_target(), packets);
	barrier();

	step("the same handshake without a flaw is answered");
	if (rank)
		say_hello(&stranger, endpoint, NO_FLAW);
	while (packets_from_target() == packets)
		spin();
	await_drops(endpoint, FLAWS);
	if (rank)
		stranger_close(&stranger);
}

/* A call that was held up for long must not take down the connection that has replaced it. */
CASE(strangers, old_epoch, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct stranger stranger = {0};
	uint64_t dropped;

	greet_partner(endpoint);
	CONTROL_TOGETHER("error-qp node0 rc");
	greet_partner(endpoint);
	dropped = counter(endpoint, "dropped_packets");
	barrier();
	if (rank) {
		stranger_open(&stranger, endpoint);
		say_hello(&stranger, endpoint, NO_FLAW);
	}
	await_drops(endpoint, dropped + 1);
	greet_partner(endpoint);
	CHECK_EQUAL(counter(endpoint, "recoveries"), 1);
	if (rank)
		stranger_close(&stranger);
}

static void call_on_this_node(const struct endpoint *endpoint, enum flaw flaw)
{
	struct keel_shm_handshake hello = {
		.magic = KEEL_WIRE_MAGIC,
		.version = KEEL_WIRE_VERSION,
		.step = KEEL_SHM_HELLO,
		.target_id = address_in(endpoint, 0)->id,
		.ring_size = KEEL_SHM_SMALL_RING,
		.sender = *address_in(endpoint, 1),
	};
	struct pollfd socket = {.fd = keel_shm_dial(address_in(endpoint, 0)), .events = POLLIN};
	ssize_t length = sizeof(hello) - (flaw == CUT_SHORT);

	SPOIL(hello, flaw);
	CHECK_RETURNS(send(socket.fd, &hello, length, 0), length);
	/* It hangs up without a word. */
	CHECK_RETURNS(poll(&socket, 1, -1), 1);
	CHECK_RETURNS(recv(socket.fd, &hello, sizeof(hello), 0), 0);
	close(socket.fd);
}

CASE(strangers, wrong_handshakes_on_this_node, .link = SAME_NODE_LINK)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	for (enum flaw flaw = 0; flaw < NO_EPOCH; flaw++) {
		if (rank)
			call_on_this_node(endpoint, flaw);
		await_drops(endpoint, flaw + 1);
	}
	greet_partner(endpoint);
}

/* Nothing that follows a malformed packet can be trusted, so its sender is given up. */
static void check_rejected(uint8_t type, uint32_t length)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const struct message *message = MESSAGE(.length = 8, .tag = 1, .may_fail = true);
	struct transfer *transfer;

	greet_partner(endpoint);
	path_check(endpoint);
	quiet_barrier();
	if (rank) {
		send_raw_packet(endpoint, 0, type, length);
		send_message(endpoint, 0, MESSAGE(.length = 8, .tag = 1, .call = CALL_INJECT));
	}
	quiet_barrier();
	if (!rank) {
		transfer = post_receive(endpoint, 1, message);
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, FI_EIO);
		buffer_check(&transfer->buffer, 0, 0);
		transfer_destroy(transfer);
		CHECK_EQUAL(counter(endpoint, "dropped_packets"), 1);
		CHECK_OUTPUT("malformed");
	}
}

CASE(malformed, unknown_type, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	check_rejected(KEEL_PACKET_TYPES, 64);
}

CASE(malformed, shorter_than_its_header, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	check_rejected(KEEL_RTS, sizeof(struct keel_rts) - 1);
}

CASE(malformed, answer_to_no_request, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	check_rejected(KEEL_FIN, sizeof(struct keel_status));
}
