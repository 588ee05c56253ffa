/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/datagram.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/pinned.h"

#define QUEUE_KEY 0x6b65656c
#define RECEIVES 256
#define ROUTING_HEADER 40 /* precedes every received datagram, valid or not */
#define STRIDE (ROUTING_HEADER + KEEL_DATAGRAM_SIZE)
#define BUFFERS_SIZE ((size_t)(RECEIVES + KEEL_DATAGRAM_SENDS) * STRIDE)

static struct ibv_sge buffer(const struct keel_datagram_port *datagrams, size_t index, size_t size)
{
	return (struct ibv_sge){(uintptr_t)datagrams->buffers + index * STRIDE, size,
				datagrams->mr->lkey};
}

static int post_receive(struct keel_datagram_port *datagrams, size_t index)
{
	struct ibv_sge part = buffer(datagrams, index, STRIDE);
	struct ibv_recv_wr request = {.wr_id = index, .sg_list = &part, .num_sge = 1}, *bad;

	return ibv_post_recv(datagrams->qp, &request, &bad);
}

static int bring_up(struct keel_datagram_port *datagrams)
{
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = datagrams->port->pkey_index,
		.port_num = datagrams->port->number,
		.qkey = QUEUE_KEY,
	};
	int error = ibv_modify_qp(datagrams->qp, &attributes,
				  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	for (size_t i = 0; i < RECEIVES && !error; i++)
		error = post_receive(datagrams, i);
	attributes.qp_state = IBV_QPS_RTR;
	if (!error)
		error = ibv_modify_qp(datagrams->qp, &attributes, IBV_QP_STATE);
	attributes.qp_state = IBV_QPS_RTS;
	if (!error)
		error = ibv_modify_qp(datagrams->qp, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN);
	return error ? error : ibv_req_notify_cq(datagrams->receive_cq, 0);
}

static bool create(struct keel_datagram_port *datagrams, struct keel_adapter *adapter)
{
	struct ibv_qp_init_attr init_attr = {
		.qp_type = IBV_QPT_UD,
		.sq_sig_all = 1,
		.cap = {KEEL_DATAGRAM_SENDS, RECEIVES, 1, 1, 0},
	};

	datagrams->buffers = keel_pages_map(BUFFERS_SIZE);
	if (!datagrams->buffers)
		return false;
	datagrams->mr = keel_pages_register(adapter, datagrams->buffers, BUFFERS_SIZE,
					    IBV_ACCESS_LOCAL_WRITE);
	if (!datagrams->mr)
		return false;
	datagrams->channel = ibv_create_comp_channel(adapter->context);
	if (!datagrams->channel)
		return false;
	datagrams->send_cq = ibv_create_cq(adapter->context, KEEL_DATAGRAM_SENDS, NULL, NULL, 0);
	if (!datagrams->send_cq)
		return false;
	datagrams->receive_cq =
		ibv_create_cq(adapter->context, RECEIVES, NULL, datagrams->channel, 0);
	if (!datagrams->receive_cq)
		return false;
	init_attr.send_cq = datagrams->send_cq;
	init_attr.recv_cq = datagrams->receive_cq;
	datagrams->qp = ibv_create_qp(adapter->pd, &init_attr);
	if (!datagrams->qp)
		return false;
	errno = bring_up(datagrams);
	return !errno;
}

int keel_datagram_open(struct keel_datagram_port *datagrams, struct keel_hca *hca,
		       const struct keel_port *port)
{
	int result;

	*datagrams = (struct keel_datagram_port){.port = port, .ah_cache.hca = hca};
	if (create(datagrams, port->adapter))
		return 0;
	result = errno ? -errno : -EIO;
	keel_datagram_close(datagrams);
	return result;
}

static void forget_sends(struct keel_datagram_port *datagrams)
{
	keel_ah_cache_forget(&datagrams->ah_cache);
	memset(datagrams->sends, 0, sizeof(datagrams->sends));
}

void keel_datagram_close(struct keel_datagram_port *datagrams)
{
	if (datagrams->qp)
		ibv_destroy_qp(datagrams->qp);
	forget_sends(datagrams);
	if (datagrams->receive_cq)
		ibv_destroy_cq(datagrams->receive_cq);
	if (datagrams->send_cq)
		ibv_destroy_cq(datagrams->send_cq);
	if (datagrams->channel)
		ibv_destroy_comp_channel(datagrams->channel);
	if (datagrams->mr)
		ibv_dereg_mr(datagrams->mr);
	keel_pages_unmap(datagrams->buffers, BUFFERS_SIZE);
}

static int restart(struct keel_datagram_port *datagrams, bool anyway)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr init_attr;
	struct ibv_wc stale;
	int error = ibv_query_qp(datagrams->qp, &attributes, IBV_QP_STATE, &init_attr);

	if (error || (attributes.qp_state == IBV_QPS_RTS && !anyway))
		return error;
	attributes.qp_state = IBV_QPS_RESET;
	error = ibv_modify_qp(datagrams->qp, &attributes, IBV_QP_STATE);
	if (error)
		return error;
	/* Not every driver deletes the completions of a queue pair that is reset. */
	while (ibv_poll_cq(datagrams->send_cq, 1, &stale) == 1 ||
	       ibv_poll_cq(datagrams->receive_cq, 1, &stale) == 1)
		continue;
	forget_sends(datagrams);
	errno = error = bring_up(datagrams);
	if (error && !keel_firmware_is_busy(error))
		keel_verbs_failure(datagrams->port->adapter, "restart the handshake queues");
	return error;
}

void keel_datagram_repair(struct keel_datagram_port *datagrams, bool anyway)
{
	uint64_t start = keel_now();

	do
		datagrams->repair_error = restart(datagrams, anyway || datagrams->repair_error);
	while (keel_command_again(datagrams->repair_error, start));
}

static void reap_sends(struct keel_datagram_port *datagrams)
{
	struct ibv_wc completion;
	bool failed = false;

	while (ibv_poll_cq(datagrams->send_cq, 1, &completion) == 1) {
		datagrams->sends[completion.wr_id]->sends--;
		datagrams->sends[completion.wr_id] = NULL;
		failed |= completion.status != IBV_WC_SUCCESS;
	}
	if (failed)
		keel_datagram_repair(datagrams, false);
}

bool keel_datagram_has_room(struct keel_datagram_port *datagrams)
{
	reap_sends(datagrams);
	return !datagrams->repair_error && !datagrams->sends[datagrams->next_send];
}

struct ibv_ah *keel_datagram_handle(struct keel_datagram_port *datagrams,
				    const struct keel_port_address *remote)
{
	const struct keel_ah_entry *entry =
		keel_ah_cache_find(&datagrams->ah_cache, datagrams->port, remote);

	return entry ? entry->handle : NULL;
}

void keel_datagram_send(struct keel_datagram_port *datagrams,
			const struct keel_port_address *remote, uint32_t qp_number,
			const void *data, size_t length)
{
	KEEL_UNCANCELLABLE;
	unsigned int slot = datagrams->next_send;
	struct keel_ah_entry *ah;
	struct ibv_sge part = buffer(datagrams, RECEIVES + slot, length);
	struct ibv_send_wr request = {
		.wr_id = slot,
		.sg_list = &part,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.wr.ud = {.remote_qpn = qp_number, .remote_qkey = QUEUE_KEY},
	};
	struct ibv_send_wr *bad;

	if (!keel_datagram_has_room(datagrams))
		return;
	ah = keel_ah_cache_find(&datagrams->ah_cache, datagrams->port, remote);
	if (!ah)
		return;
	memcpy((void *)(uintptr_t)part.addr, data, length);
	request.wr.ud.ah = ah->handle;
	if (ibv_post_send(datagrams->qp, &request, &bad))
		return;
	ah->sends++;
	datagrams->sends[slot] = ah;
	datagrams->next_send = (slot + 1) % KEEL_DATAGRAM_SENDS;
}

void keel_datagram_rearm(struct keel_datagram_port *datagrams)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(datagrams->channel, &cq, &context))
		return;
	ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(cq, 0);
}

ssize_t keel_datagram_receive(struct keel_datagram_port *datagrams,
			      uint8_t data[KEEL_DATAGRAM_SIZE])
{
	struct ibv_wc completion;

	while (ibv_poll_cq(datagrams->receive_cq, 1, &completion) == 1) {
		bool intact = completion.status == IBV_WC_SUCCESS;

		if (intact)
			memcpy(data,
			       datagrams->buffers + completion.wr_id * STRIDE + ROUTING_HEADER,
			       KEEL_DATAGRAM_SIZE);
		if (completion.status != IBV_WC_WR_FLUSH_ERR)
			post_receive(datagrams, completion.wr_id);
		if (intact)
			return completion.byte_len - ROUTING_HEADER;
		if (!datagrams->repair_error)
			keel_datagram_repair(datagrams, false);
	}
	return -FI_EAGAIN;
}
