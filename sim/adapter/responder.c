/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiving half of an RC QP, or of one connection to a DCT. */
#include "adapter/adapter.h"

static struct answer answer_with(const struct qp *qp, const struct responder *responder,
				 enum answer_kind kind)
{
	return (struct answer){
		.kind = kind,
		.expected_psn = responder->expected_psn,
		.rnr_timer = qp->attributes.min_rnr_timer,
	};
}

/* A bad request ends the connection at both ends. A DCT goes on with its other ones. */
static struct answer refuse(struct qp *qp, enum syndrome syndrome, const char *reason)
{
	explain("%s: refused a request: %s", qp_name(qp), reason);
	if (!qp->dc_role)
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

static struct answer accept_burst(struct qp *qp, struct responder *responder,
				  const struct burst *burst)
{
	responder->expected_psn = (burst->psn + burst->packets) & PSN_MASK;
	responder->in_message = !burst_ends_request(burst);
	return answer_with(qp, responder, ANSWER_ACK);
}

static bool claim_receive(struct qp *qp, struct responder *responder)
{
	if (!responder->has_receive)
		responder->has_receive = receive_take(qp, &responder->receive);
	return responder->has_receive;
}

static struct answer not_ready(struct qp *qp, struct responder *responder)
{
	if (qp_space(qp)->gone)
		return answer_with(qp, responder, ANSWER_NONE);
	qp_adapter(qp)->counters[COUNT_RNR_NAKS]++;
	/* The packets behind this one are dropped without a NAK of their own. */
	responder->sequence_nak_sent = true;
	return answer_with(qp, responder, ANSWER_RNR);
}

static void complete_receive(struct qp *qp, struct responder *responder, const struct burst *burst,
			     enum syndrome syndrome, const void *scattered)
{
	const struct request *request = burst->request;
	struct completion completion = {
		.opcode = request->opcode,
		.syndrome = syndrome,
		.length = request->length,
		.immediate = request->immediate,
		.solicited = request->solicited,
		.source_qp = burst->source_qp,
		.source_lid = burst->source_lid,
		.service_level = burst->service_level,
		.scattered = scattered,
	};

	responder->has_receive = false;
	receive_complete(qp, &responder->receive, &completion);
}

static struct answer receive_send(struct qp *qp, struct responder *responder,
				  const struct burst *burst)
{
	const struct request *request = burst->request;
	const struct receive *receive = &responder->receive;
	bool in_cqe = qp->scatter_receives && request->length &&
		      request->length <= completion_scatter_limit(qp->receive_cq);
	enum syndrome error;

	if (!claim_receive(qp, responder))
		return not_ready(qp, responder);
	error = key_scatter(qp, receive->segments, receive->segment_count, burst->offset,
			    in_cqe ? NULL : burst->data, burst->length);
	if (error) {
		complete_receive(qp, responder, burst, error, NULL);
		if (!qp->dc_role)
			qp_enter_error(qp);
		return (struct answer){
			.kind = ANSWER_FATAL,
			.syndrome = error == SYNDROME_LOCAL_LENGTH ? SYNDROME_REMOTE_INVALID
								   : SYNDROME_REMOTE_OPERATION,
		};
	}
	if (burst_ends_request(burst))
		complete_receive(qp, responder, burst, SYNDROME_NONE, in_cqe ? burst->data : NULL);
	return accept_burst(qp, responder, burst);
}

static struct answer receive_write(struct qp *qp, struct responder *responder,
				   const struct burst *burst)
{
	const struct request *request = burst->request;
	bool notifies = request->opcode == OPCODE_WRITE_IMMEDIATE && burst_ends_request(burst);
	uint64_t address;

	if (!permits(qp, request, IBV_ACCESS_REMOTE_WRITE, &address))
		return refuse_access(qp);
	if (notifies && !claim_receive(qp, responder))
		return not_ready(qp, responder);
	if (burst->length)
		dma_write_payload(qp_space(qp), burst->data, address + burst->offset,
				  burst->length);
	if (notifies)
		complete_receive(qp, responder, burst, SYNDROME_NONE, NULL);
	return accept_burst(qp, responder, burst);
}

static struct answer receive_read(struct qp *qp, struct responder *responder,
				  const struct burst *burst)
{
	uint64_t address;

	if (!qp->dc_role && burst->reads_outstanding > qp->attributes.max_dest_rd_atomic)
		return refuse(qp, SYNDROME_REMOTE_INVALID, "more READs than max_dest_rd_atomic");
	if (!permits(qp, burst->request, IBV_ACCESS_REMOTE_READ, &address))
		return refuse_access(qp);
	return accept_burst(qp, responder, burst);
}

struct answer responder_receive(struct qp *qp, struct responder *responder,
				const struct burst *burst)
{
	int32_t ahead = sequence_distance(responder->expected_psn, burst->psn);

	if (ahead < 0) {
		qp_adapter(qp)->counters[COUNT_DUPLICATES]++;
		return answer_with(qp, responder, ANSWER_ACK);
	}
	if (ahead > 0) {
		bool repeated = responder->sequence_nak_sent;

		responder->sequence_nak_sent = true;
		return answer_with(qp, responder, repeated ? ANSWER_NONE : ANSWER_SEQUENCE);
	}
	responder->sequence_nak_sent = false;
	if (qp->state == IBV_QPS_RTR && !qp->dc_role && !responder->established)
		event_for_object(&qp->object, IBV_EVENT_COMM_EST);
	responder->established = true;

	if (responder->in_message != (burst->offset != 0))
		return refuse(qp, SYNDROME_REMOTE_INVALID, "it does not continue the last packet");
	if (qp_mtu(qp) != burst->mtu && burst->request->length > MIN(qp_mtu(qp), burst->mtu))
		return refuse(qp, SYNDROME_REMOTE_INVALID, "the two QPs have different path MTUs");
	switch (burst->request->opcode) {
	case OPCODE_READ:
		return receive_read(qp, responder, burst);
	case OPCODE_WRITE:
	case OPCODE_WRITE_IMMEDIATE:
		return receive_write(qp, responder, burst);
	default:
		return receive_send(qp, responder, burst);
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
		return (struct answer){.kind = ANSWER_NONE};
	qp_adapter(qp)->counters[COUNT_PAYLOAD_DMA_READS] += burst->length && !burst->offset;
	qp_adapter(qp)->counters[COUNT_WIRE_PACKETS] += burst->packets;
	return (struct answer){.kind = ANSWER_ACK};
}
