/* SPDX-License-Identifier: BSD-2-Clause */
/* What the adapter does when a QP fails or is reset. */
#include "adapter/adapter.h"

#include <string.h>

/* Posting a receive rings no doorbell, so a failed QP has to look for new ones to flush. */
#define FLUSH_INTERVAL (2 * MILLISECOND)

const char *qp_name(const struct qp *qp)
{
	static char name[2 * MAX_NAME + 64];

	snprintf(name, sizeof(name), "%s, pid %d, QP %#x", qp_adapter(qp)->label, qp_space(qp)->pid,
		 qp->number);
	return name;
}

void qp_flush(struct qp *qp)
{
	const struct request *request;
	struct receive receive;

	while ((request = TAILQ_FIRST(&qp->send_queue.requests)))
		send_queue_complete(qp, request->refusal ? request->refusal : SYNDROME_FLUSHED,
				    NULL);
	if (qp->state != IBV_QPS_ERR || !qp->receive_queue.entries)
		return;
	while (receive_take(qp, &receive))
		receive_complete(qp, &receive, &(struct completion){.syndrome = SYNDROME_FLUSHED});
	engine_wake_at(qp, engine.now + FLUSH_INTERVAL, false);
}

void qp_enter_error(struct qp *qp)
{
	struct completion aborted = {
		.syndrome = qp->srq ? SYNDROME_REMOTE_ABORTED : SYNDROME_FLUSHED,
	};

	if (qp->state == IBV_QPS_ERR)
		return;
	qp->state = IBV_QPS_ERR;
	qp->requester = (struct requester){0};
	dc_disconnect(qp);
	if (qp->responder.has_receive)
		receive_complete(qp, &qp->responder.receive, &aborted);
	qp->responder.has_receive = false;
	/* Sends are flushed in the QP's own turn: a loopback caller may still be using them. */
	engine_ready(qp);
	if (qp->srq)
		event_for_object(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void qp_fail(struct qp *qp, enum ibv_event_type event)
{
	event_for_object(&qp->object, event);
	qp_enter_error(qp);
}

void qp_reset(struct qp *qp)
{
	struct receive_queue *queue = &qp->receive_queue;

	engine_forget(qp);
	send_queue_discard(qp);
	dc_disconnect(qp);
	dc_drop_connections(qp);
	/* An SRQ buffer that was being filled is lost without a completion. */
	if (qp->responder.has_receive)
		receive_release(qp, &qp->responder.receive);
	queue->posted = queue->fetched = queue->taken = queue->next_index = 0;
	memset(&qp->requester, 0, sizeof(qp->requester));
	memset(&qp->responder, 0, sizeof(qp->responder));
	memset(&qp->attributes, 0, sizeof(qp->attributes));
	qp->routed_generation = 0;
	qp->state = IBV_QPS_RESET;
}
