/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs driver's set-up and rare cases. */
#include "hca/verbs.h"

#include "base/log.h"
#include "hca/pinned.h"

/* With mlx4's 2 KiB of headroom, this many 256-byte requests fill 16 KiB. */
#define SEND_REQUESTS 55

int keel_verbs_refill(struct keel_queues *queues)
{
	struct keel_verbs_queues *verbs = &queues->verbs;
	struct ibv_recv_wr *last = &verbs->refill[verbs->refill_count - 1], *bad;
	struct ibv_recv_wr *after = last->next;
	int error;

	last->next = NULL;
	error = ibv_post_srq_recv(queues->srq, verbs->refill, &bad);
	last->next = after;
	verbs->refill_count = 0;
	if (error) {
		errno = error;
		keel_verbs_failure(queues->adapter, "post receive buffers");
	}
	return error;
}

int keel_verbs_post_buffers(struct keel_queues *queues, uint32_t first, uint32_t end)
{
	int error = 0;

	for (uint64_t i = first; i < end && !error; i++) {
		keel_verbs_recycle(queues, (uint64_t)keel_queues_lkey(queues, i) << 32 |
						   KEEL_VERBS_RECEIVE | i);
		if (queues->verbs.refill_count == KEEL_VERBS_BATCH || i == end - 1)
			error = keel_verbs_refill(queues);
	}
	return error;
}

int keel_verbs_start(struct keel_queues *queues)
{
	struct keel_verbs_queues *verbs = &queues->verbs;

	for (size_t i = 0; i < KEEL_VERBS_BATCH; i++) {
		verbs->refill_parts[i].length = queues->buffer_size;
		verbs->refill[i] = (struct ibv_recv_wr){
			.next = &verbs->refill[i + 1],
			.sg_list = &verbs->refill_parts[i],
			.num_sge = 1,
		};
	}
	return keel_verbs_post_buffers(queues, 0, queues->buffer_count - 1);
}

/* Libraries other than Mellanox's may ring their doorbell with write(), a cancellation point. */
static int post_uncancellably(struct ibv_qp *qp, struct ibv_send_wr *request,
			      struct ibv_send_wr **bad)
{
	KEEL_UNCANCELLABLE;

	return ibv_post_send(qp, request, bad);
}

int keel_verbs_create_qp(struct keel_queues *queues, struct keel_qp *qp,
			 struct ibv_qp_init_attr_ex *init_attr)
{
	bool mellanox = queues->adapter->limits.vendor_id == KEEL_MELLANOX_OUI;

	queues->verbs.post =
		mellanox ? queues->adapter->context->ops.post_send : post_uncancellably;
	init_attr->pd = queues->adapter->pd;
	init_attr->cap.max_send_wr = qp->size =
		MIN(SEND_REQUESTS, queues->adapter->limits.max_qp_wr);
	qp->verbs = ibv_create_qp_ex(queues->adapter->context, init_attr);
	return qp->verbs ? 0 : errno;
}

void keel_verbs_post_rdma(struct keel_queues *queues, struct keel_qp *qp,
			  const struct keel_rdma *transfer, unsigned int flags,
			  enum keel_signal signal)
{
	struct ibv_sge part = {(uintptr_t)transfer->local, transfer->length, transfer->lkey};
	struct ibv_send_wr request = {
		.sg_list = &part,
		.num_sge = transfer->length ? 1 : 0,
		.opcode = transfer->opcode,
		.send_flags = flags,
		.wr.rdma = {transfer->remote, transfer->rkey},
	};

	keel_verbs_post(queues, qp, &request, signal);
}

/* Later requests must not overtake the missing one. The error state starts a recovery. */
void keel_verbs_post_failed(struct keel_queues *queues, struct keel_qp *qp, int error)
{
	errno = error;
	keel_verbs_failure(queues->adapter, "post a send");
	keel_qp_stop(qp);
}
