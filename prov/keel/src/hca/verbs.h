/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs driver's data path: any adapter, through libibverbs. */
#ifndef KEEL_HCA_VERBS_H
#define KEEL_HCA_VERBS_H

#include "hca/queues.h"

/*
 * An error completion has no valid opcode, so wr_id tells receives from sends. A receive's has its
 * buffer's index below this bit, and its lkey in the upper half.
 */
#define KEEL_VERBS_RECEIVE (1U << 16)

int keel_verbs_start(struct keel_queues *queues);
int keel_verbs_create_qp(struct keel_queues *queues, struct keel_qp *qp,
			 struct ibv_qp_init_attr_ex *init_attr);
int keel_verbs_post_buffers(struct keel_queues *queues, uint32_t first, uint32_t end);
int keel_verbs_refill(struct keel_queues *queues);
void keel_verbs_post_rdma(struct keel_queues *queues, struct keel_qp *qp,
			  const struct keel_rdma *transfer, unsigned int flags,
			  enum keel_signal signal);
KEEL_COLD void keel_verbs_post_failed(struct keel_queues *queues, struct keel_qp *qp, int error);

KEEL_INLINE void keel_verbs_post(struct keel_queues *queues, struct keel_qp *qp,
				 struct ibv_send_wr *request, enum keel_signal signal)
{
	struct ibv_send_wr *bad;
	int error;

	if (keel_qp_charge(queues, qp, 1, signal)) {
		request->send_flags |= IBV_SEND_SIGNALED;
		if (queues->send_cq != queues->cq && !qp->awaited) {
			qp->awaited = true;
			queues->awaited_qps++;
		}
	}
	request->wr_id = qp->head;
	request->next = NULL;
	error = queues->verbs.post(qp->verbs, request, &bad);
	if (keel_unlikely(error))
		keel_verbs_post_failed(queues, qp, error);
}

KEEL_INLINE void keel_verbs_send(struct keel_queues *queues, struct keel_qp *qp, const void *data,
				 uint32_t length, uint32_t lkey, unsigned int flags,
				 enum keel_signal signal)
{
	struct ibv_sge part = {(uintptr_t)data, length, lkey};
	struct ibv_send_wr request;

	request.sg_list = &part;
	request.num_sge = 1;
	request.opcode = IBV_WR_SEND;
	request.send_flags = flags;
	keel_verbs_post(queues, qp, &request, signal);
}

KEEL_INLINE bool keel_verbs_has_wc(struct keel_queues *queues)
{
	struct keel_verbs_queues *verbs = &queues->verbs;
	int count;

	if (verbs->next != verbs->end)
		return true;
	count = ibv_poll_cq(queues->send_cq, KEEL_VERBS_BATCH, verbs->polled);
	if (count <= 0)
		return false;
	verbs->next = verbs->polled;
	verbs->end = verbs->polled + count;
	return true;
}

/* Looks at the next completion if it is a good receive. */
KEEL_INLINE bool keel_verbs_peek_receive(struct keel_queues *queues, struct keel_wc *wc)
{
	const struct ibv_wc *completion;

	if (!keel_verbs_has_wc(queues))
		return false;
	completion = queues->verbs.next;
	if (completion->status != IBV_WC_SUCCESS || completion->opcode != IBV_WC_RECV)
		return false;
	wc->kind = KEEL_WC_RECEIVED;
	wc->qp_number = completion->qp_num;
	wc->length = completion->byte_len;
	wc->data = keel_queues_buffer(queues, (uint16_t)completion->wr_id);
	return true;
}

KEEL_INLINE bool keel_verbs_peek(struct keel_queues *queues, struct keel_wc *wc)
{
	const struct ibv_wc *completion;

	if (!keel_verbs_has_wc(queues))
		return false;
	if (keel_verbs_peek_receive(queues, wc))
		return true;
	completion = queues->verbs.next;
	*wc = (struct keel_wc){
		.kind = completion->status ? KEEL_WC_SEND_FAILED : KEEL_WC_SENT,
		.qp_number = completion->qp_num,
		.position = completion->wr_id,
		.status = completion->status,
		.vendor_code = completion->vendor_err,
	};
	if (completion->wr_id & KEEL_VERBS_RECEIVE)
		wc->kind = KEEL_WC_RECEIVE_FAILED;
	return true;
}

KEEL_INLINE void keel_verbs_recycle(struct keel_queues *queues, uint64_t id)
{
	struct keel_verbs_queues *verbs = &queues->verbs;
	unsigned int slot = verbs->refill_count++;

	verbs->refill[slot].wr_id = id;
	verbs->refill_parts[slot].lkey = id >> 32;
	verbs->refill_parts[slot].addr = (uintptr_t)keel_queues_buffer(queues, (uint16_t)id);
}

KEEL_INLINE void keel_verbs_consume(struct keel_queues *queues, bool receive)
{
	const struct ibv_wc *completion = queues->verbs.next++;

	if (!receive)
		return;
	keel_verbs_recycle(queues, completion->wr_id);
	if (keel_unlikely(queues->verbs.refill_count == queues->refill_batch)) {
		keel_verbs_refill(queues);
		++*queues->refills;
	}
}

#endif
