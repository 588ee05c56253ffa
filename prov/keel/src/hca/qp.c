/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of an RC queue pair. */
#include <errno.h>
#include <sys/random.h>

#include "base/clock.h"
#include "hca/mlx5.h"
#include "hca/pinned.h"
#include "hca/verbs.h"

#define MAX_READ_DEPTH 16

uint8_t keel_adapter_read_depth(const struct keel_adapter *adapter)
{
	return MIN(MAX_READ_DEPTH,
		   MIN(adapter->limits.max_qp_rd_atom, adapter->limits.max_qp_init_rd_atom));
}

int keel_qp_modify(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	uint64_t start = keel_now();
	int error;

	do
		error = ibv_modify_qp(qp, attributes, mask);
	while (keel_command_again(error, start));
	return error;
}

int keel_qp_create(struct keel_queues *queues, struct keel_qp *qp, const struct keel_port *port,
		   void *context, bool rdma_only)
{
	struct ibv_qp_init_attr_ex init_attr = {
		.qp_context = context,
		.send_cq = queues->send_cq,
		.recv_cq = queues->cq,
		.srq = rdma_only ? NULL : queues->srq,
		.cap = {.max_send_sge = 1, .max_inline_data = KEEL_INLINE_LIMIT},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
	};
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.pkey_index = port->pkey_index,
		.port_num = port->number,
	};
	int error;

	*qp = (struct keel_qp){.last_signal = queues->signals - KEEL_FEW_QPS};
	if (queues->driver == KEEL_DRIVER_MLX5)
		error = keel_mlx5_create_qp(queues, qp, &init_attr);
	else
		error = keel_verbs_create_qp(queues, qp, &init_attr);
	keel_queues_share_cq_slots(queues, qp->verbs ? 1 : 0);
	queues->senders += qp->verbs && qp->verbs->srq;
	/* Packets of an earlier queue pair with the same number may still be on their way. */
	if (!error && getrandom(&qp->first_psn, sizeof(qp->first_psn), 0) < 0)
		error = errno;
	if (!error)
		error = keel_qp_modify(qp->verbs, &attributes,
				       IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX |
					       IBV_QP_PORT);
	if (error) {
		keel_qp_destroy(queues, qp);
		return -error;
	}
	qp->first_psn &= KEEL_PSN_MASK;
	return 0;
}

int keel_qp_start_sending(struct ibv_qp *qp, const struct keel_port *port, uint32_t first_psn,
			  uint8_t read_depth, bool patient)
{
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_RTS,
		.sq_psn = first_psn,
		.max_rd_atomic = read_depth,
		.timeout = keel_ack_timeout(port->params, patient),
		.retry_cnt = keel_retry_count(port->params, patient),
		.rnr_retry = KEEL_RNR_RETRY_FOR_EVER,
	};

	return keel_qp_modify(qp, &attributes,
			      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
				      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

int keel_qp_connect(struct keel_qp *qp, const struct keel_port *port,
		    const struct keel_qp_remote *remote)
{
	struct ibv_qp_attr attributes = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = keel_port_ah_attr(port, &remote->port_address),
		.path_mtu = remote->mtu,
		.dest_qp_num = remote->number,
		.rq_psn = remote->first_psn,
		.max_dest_rd_atomic = remote->read_depth,
		.min_rnr_timer = port->params->rnr_timer,
	};
	int error = keel_qp_modify(qp->verbs, &attributes,
				   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					   IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					   IBV_QP_MIN_RNR_TIMER);

	if (!error)
		error = keel_qp_start_sending(qp->verbs, port, qp->first_psn, remote->read_depth,
					      remote->patient);
	qp->mtu_shift = __builtin_ctz(keel_mtu_bytes(remote->mtu));
	return -error;
}

int keel_qp_stop(struct keel_qp *qp)
{
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

	return -keel_qp_modify(qp->verbs, &attributes, IBV_QP_STATE);
}

int32_t keel_qp_expected_psn(struct keel_qp *qp)
{
	struct ibv_qp_init_attr init_attr;
	struct ibv_qp_attr attributes;
	int error = ibv_query_qp(qp->verbs, &attributes, IBV_QP_RQ_PSN, &init_attr);

	return error ? -error : (int32_t)(attributes.rq_psn & KEEL_PSN_MASK);
}

void keel_qp_destroy(struct keel_queues *queues, struct keel_qp *qp)
{
	if (qp->verbs) {
		uint64_t start = keel_now();

		/* If the firmware refuses, later events must not find the queue pair's owner. */
		__atomic_store_n(&qp->verbs->qp_context, NULL, __ATOMIC_RELAXED);
		queues->senders -= !!qp->verbs->srq;
		while (keel_command_again(ibv_destroy_qp(qp->verbs), start))
			continue;
		keel_queues_share_cq_slots(queues, -1);
	}
	keel_qp_moderate(queues, qp, false);
	keel_qp_end_batch(queues, qp);
	keel_qp_complete(queues, qp, qp->head);
	*qp = (struct keel_qp){0};
}
