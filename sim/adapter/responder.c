/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiving half of an RC QP. */
#include "adapter/adapter.h"

static struct answer answer_with(const struct qp *qp, enum answer_kind kind)
{
	return (struct answer){
		.kind = kind,
		.expected_psn = qp->responder.expected_psn,
		.rnr_timer = qp->attributes.min_rnr_timer,
	};
}

/* A bad request ends the connection at both ends. */
static struct answer refuse(struct qp *qp, enum syndrome syndrome, const char *reason)
{
	explain("%s: refused a request: %s", qp_name(qp), reason);
	qp_fail(qp, syndrome == SYNDROME_REMOTE_ACCESS ? IBV_EVENT_QP_ACCESS_ERR
						       : IBV_EVENT_QP_REQ_ERR);
	return (struct answer){.kind = ANSWER_FATAL, .syndrome = syndrome};
}

static struct answer refuse_access(struct qp *qp)
{
	return refuse(qp, SYNDROME_REMOTE_ACCESS, "the key or the QP's access flags forbid it");
}

/* The key of a zero-length request is not looked at, but the QP's own rights are. */
static bool permits(const struct qp *qp, const struct request *request, uint32_t access,
		    uint64_t *address)
{
	*address = 0;
	return (qp->attributes.qp_access_flags & access) &&
	       (!request->length || key_translate(qp, request->remote_key, request->remote_address,
						  request->length, access, address));
}

static bool is_last(const struct burst *burst)
{
	return burst->offset + burst->length == burst->request->length;
}

static struct answer accept_burst(struct qp *qp, const struct burst *burst)
{
	qp->responder.expected_psn = (burst->psn + burst->packets) & PSN_MASK;
	qp->responder.in_message = burst->request->opcode != OPCODE_READ && !is_last(burst);
	return answer_with(qp, ANSWER_ACK);
}

static bool claim_receive(struct qp *qp)
{
	struct responder *responder = &qp->responder;

	if (!responder->has_receive)
		responder->has_receive = receive_take(qp, &responder->receive);
	return responder->has_receive;
}

static struct answer not_ready(struct qp *qp)
{
	if (qp_space(qp)->gone)
		return answer_with(qp, ANSWER_NONE);
	qp_adapter(qp)->counters[COUNT_RNR_NAKS]++;
	/* The packets behind this one are dropped without a NAK of their own. */
	qp->responder.sequence_nak_sent = true;
	return answer_with(qp, ANSWER_RNR);
}

static void complete_receive(struct qp *qp, const struct qp *sender, const struct request *request,
			     enum syndrome syndrome, const void *scattered)
{
	struct completion completion = {
		.opcode = request->opcode,
		.syndrome = syndrome,
		.length = request->length,
		.immediate = request->immediate,
		.solicited = request->solicited,
		.source_qp = qp->attributes.dest_qp_num,
		.source_lid = sender->port->lid,
		.service_level = sender->path.service_level,
		.scattered = scattered,
	};

	qp->responder.has_receive = false;
	receive_complete(qp, &qp->responder.receive, &completion);
}

static struct answer receive_send(struct qp *qp, const struct qp *sender, const struct burst *burst)
{
	const struct request *request = burst->request;
	const struct receive *receive = &qp->responder.receive;
	bool in_cqe = qp->scatter_receives && request->length &&
		      request->length <= completion_scatter_limit(qp->receive_cq);
	enum syndrome error;

	if (!claim_receive(qp))
		return not_ready(qp);
	error = key_scatter(qp, receive->segments, receive->segment_count, burst->offset,
			    in_cqe ? NULL : burst->data, burst->length);
	if (error) {
		complete_receive(qp, sender, request, error, NULL);
		qp_enter_error(qp);
		return (struct answer){
			.kind = ANSWER_FATAL,
			.syndrome = error == SYNDROME_LOCAL_LENGTH ? SYNDROME_REMOTE_INVALID
								   : SYNDROME_REMOTE_OPERATION,
		};
	}
	if (is_last(burst))
		complete_receive(qp, sender, request, SYNDROME_NONE, in_cqe ? burst->data : NULL);
	return accept_burst(qp, burst);
}

static struct answer receive_write(struct qp *qp, const struct qp *sender,
				   const struct burst *burst)
{
	const struct request *request = burst->request;
	bool notifies = request->opcode == OPCODE_WRITE_IMMEDIATE && is_last(burst);
	uint64_t address;

	if (!permits(qp, request, IBV_ACCESS_REMOTE_WRITE, &address))
		return refuse_access(qp);
	if (notifies && !claim_receive(qp))
		return not_ready(qp);
	if (burst->length)
		dma_write_payload(qp_space(qp), burst->data, address + burst->offset,
				  burst->length);
	if (notifies)
		complete_receive(qp, sender, request, SYNDROME_NONE, NULL);
	return accept_burst(qp, burst);
}

static struct answer receive_read(struct qp *qp, const struct qp *sender, const struct burst *burst)
{
	uint64_t address;

	if (sender->requester.reads_outstanding > qp->attributes.max_dest_rd_atomic)
		return refuse(qp, SYNDROME_REMOTE_INVALID, "more READs than max_dest_rd_atomic");
	if (!permits(qp, burst->request, IBV_ACCESS_REMOTE_READ, &address))
		return refuse_access(qp);
	return accept_burst(qp, burst);
}

struct answer responder_receive(struct qp *qp, const struct qp *sender, const struct burst *burst)
{
	struct responder *responder = &qp->responder;
	int32_t ahead = sequence_distance(responder->expected_psn, burst->psn);

	if (ahead < 0) {
		qp_adapter(qp)->counters[COUNT_DUPLICATES]++;
		return answer_with(qp, ANSWER_ACK);
	}
	if (ahead > 0) {
		bool repeated = responder->sequence_nak_sent;

		responder->sequence_nak_sent = true;
		return answer_with(qp, repeated ? ANSWER_NONE : ANSWER_SEQUENCE);
	}
	responder->sequence_nak_sent = false;
	if (qp->state == IBV_QPS_RTR && !responder->established)
		event_for_object(&qp->object, IBV_EVENT_COMM_EST);
	responder->established = true;

	if (responder->in_message != (burst->offset != 0))
		return refuse(qp, SYNDROME_REMOTE_INVALID, "it does not continue the last packet");
	if (qp_mtu(qp) != qp_mtu(sender) &&
	    burst->request->length > MIN(qp_mtu(qp), qp_mtu(sender)))
		return refuse(qp, SYNDROME_REMOTE_INVALID, "the two QPs have different path MTUs");
	switch (burst->request->opcode) {
	case OPCODE_READ:
		return receive_read(qp, sender, burst);
	case OPCODE_WRITE:
	case OPCODE_WRITE_IMMEDIATE:
		return receive_write(qp, sender, burst);
	default:
		return receive_send(qp, sender, burst);
	}
}

struct answer responder_read(struct qp *qp, const struct burst *burst)
{
	struct dma_range range = {.local = burst->data, .length = burst->length};

	/* The region may have gone since the READ was accepted. */
	if (!permits(qp, burst->request, IBV_ACCESS_REMOTE_READ, &range.address))
		return refuse_access(qp);
	range.address += burst->offset;
	if (!dma_read_payload(qp_space(qp), &range, burst->length ? 1 : 0))
		return answer_with(qp, ANSWER_NONE);
	qp_adapter(qp)->counters[COUNT_PAYLOAD_DMA_READS] += burst->length && !burst->offset;
	qp_adapter(qp)->counters[COUNT_WIRE_PACKETS] += burst->packets;
	return answer_with(qp, ANSWER_ACK);
}
