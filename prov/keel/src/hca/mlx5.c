/* SPDX-License-Identifier: BSD-2-Clause */
/* The mlx5 driver's set-up and rare cases. */
#include "hca/mlx5.h"

#include <errno.h>
#include <stdlib.h>

/* libmlx5 sizes the ring for this many requests of the largest kind: 128 blocks. */
#define RING_REQUESTS 32

/* Ours on no lap that starts with owner 0. */
#define UNWRITTEN_CQE (MLX5_CQE_INVALID << 4 | MLX5_CQE_OWNER_MASK)

/* The words of a CQ's doorbell record. */
enum {
	CQ_CONSUMED,
	CQ_ARMED
};

static struct mlx5_cqe64 no_cqe = {.op_own = UNWRITTEN_CQE};
const struct keel_mlx5_queues keel_mlx5_no_queues = {.next_cqe = (uint8_t *)&no_cqe};

struct ibv_cq *keel_mlx5_create_cq(struct keel_queues *queues, int depth)
{
	struct ibv_cq_init_attr_ex shape = {.cqe = depth, .channel = queues->channel};
	struct mlx5dv_cq_init_attr layout = {
		.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
		.cqe_size = sizeof(struct mlx5_cqe64),
	};

	return ibv_cq_ex_to_cq(mlx5dv_create_cq(queues->adapter->context, &shape, &layout));
}

/* The thread domain's BlueFlame register is ours alone: libmlx5 never posts through it. */
static int create_thread_domain(struct keel_queues *queues)
{
	struct ibv_td_init_attr shape = {0};
	struct ibv_parent_domain_init_attr parent = {.pd = queues->adapter->pd};

	parent.td = queues->thread_domain = ibv_alloc_td(queues->adapter->context, &shape);
	if (parent.td)
		queues->parent_domain = ibv_alloc_parent_domain(queues->adapter->context, &parent);
	return queues->parent_domain ? 0 : errno;
}

static void adopt_cq(struct keel_mlx5_queues *mlx5, const struct mlx5dv_cq *cq)
{
	struct mlx5_cqe64 *entries = cq->buf;

	for (uint32_t i = 0; i < cq->cqe_cnt; i++)
		entries[i].op_own = UNWRITTEN_CQE;
	mlx5->next_cqe = mlx5->cq_start = cq->buf;
	mlx5->cq_end = (uint8_t *)&entries[cq->cqe_cnt];
	mlx5->cq_record = &cq->dbrec[CQ_CONSUMED];
	mlx5->cq_doorbell = (uint8_t *)cq->cq_uar + MLX5_CQ_DOORBELL;
	mlx5->cq_number = cq->cqn;
}

/* libmlx5 has linked entries 0 to tail. The list's last entry is never posted. */
static void adopt_srq(struct keel_queues *queues, const struct mlx5dv_srq *srq)
{
	struct keel_mlx5_queues *mlx5 = &queues->mlx5;

	mlx5->srq_entries = srq->buf;
	mlx5->srq_tail = mlx5->srq_entries + srq->tail * srq->stride;
	mlx5->srq_record = srq->dbrec;
	mlx5->srq_posted = srq->tail;
	for (uint32_t i = 0; i <= srq->tail; i++) {
		keel_mlx5_segment *entry = (void *)(mlx5->srq_entries + i * srq->stride);

		entry[1] = keel_mlx5_pointer(keel_queues_buffer(queues, i), queues->buffer_size,
					     queues->mr->lkey);
	}
	/* The entries before the record that posts them. */
	keel_publish_barrier();
	*mlx5->srq_record = htobe32(mlx5->srq_posted);
}

int keel_mlx5_start(struct keel_queues *queues)
{
	struct mlx5dv_cq cq = {0};
	struct mlx5dv_srq srq = {0};
	struct mlx5dv_obj objects = {.cq = {queues->cq, &cq}, .srq = {queues->srq, &srq}};
	int error = create_thread_domain(queues);

	if (!error)
		error = mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ);
	if (error)
		return error;
	if (cq.cqe_size != sizeof(struct mlx5_cqe64) || srq.head ||
	    srq.tail != queues->buffer_count - 1 || srq.stride != KEEL_MLX5_SRQ_ENTRY)
		return EOPNOTSUPP;
	adopt_cq(&queues->mlx5, &cq);
	adopt_srq(queues, &srq);
	return 0;
}

/* libmlx5's switch, which sites set where write-combining is unreliable. */
static bool blueflame_is_off(void)
{
	const char *setting = getenv("MLX5_SHUT_UP_BF");

	return setting && strcmp(setting, "0") != 0;
}

int keel_mlx5_create_qp(struct keel_queues *queues, struct keel_qp *qp,
			struct ibv_qp_init_attr_ex *shape)
{
	struct keel_mlx5_queues *mlx5 = &queues->mlx5;
	struct mlx5dv_qp layout = {0};
	struct mlx5dv_obj object = {.qp.out = &layout};
	int error;

	shape->pd = queues->parent_domain;
	shape->cap.max_send_wr = RING_REQUESTS;
	/* Without this list, libmlx5 leaves room for memory window binds in every request. */
	shape->comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	shape->send_ops_flags =
		IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;
	object.qp.in = qp->verbs = ibv_create_qp_ex(queues->adapter->context, shape);
	error = qp->verbs ? mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) : errno;
	if (error || !qp->verbs)
		return error;
	if (!mlx5->doorbell) {
		mlx5->doorbell = (uintptr_t)layout.bf.reg;
		mlx5->blueflame_size = blueflame_is_off() ? 0 : layout.bf.size;
	}
	if ((mlx5->doorbell & ~mlx5->blueflame_size) != (uintptr_t)layout.bf.reg ||
	    layout.sq.stride != KEEL_MLX5_BLOCK)
		return EOPNOTSUPP;
	qp->ring = layout.sq.buf;
	qp->ring_mask = layout.sq.wqe_cnt - 1;
	qp->size = layout.sq.wqe_cnt;
	qp->record = &layout.dbrec[MLX5_SND_DBR];
	qp->number_field = htobe32(qp->verbs->qp_num << 8);
	return 0;
}

void keel_mlx5_arm(struct keel_mlx5_queues *mlx5)
{
	uint32_t command =
		(mlx5->cq_events & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (mlx5->consumed & 0xffffff);

	mlx5->cq_record[CQ_ARMED] = htobe32(command);
	/* The record before the doorbell, which makes the adapter read it. */
	keel_register_barrier();
	*(volatile uint64_t *)mlx5->cq_doorbell =
		htobe64((uint64_t)command << 32 | mlx5->cq_number);
	/* The doorbell must not wait in a write-combining buffer while we sleep. */
	keel_register_barrier();
}

void keel_mlx5_post_transfer(struct keel_queues *queues, struct keel_qp *qp,
			     const struct keel_transfer *transfer)
{
	keel_mlx5_segment *first = keel_mlx5_block(qp, qp->head);
	bool read = transfer->opcode == IBV_WR_RDMA_READ;

	first[1] = (keel_mlx5_segment){htobe64(transfer->remote), htobe32(transfer->rkey)};
	/* A byte count of 0 would mean 2 GiB, so an empty transfer has no such segment. */
	first[2] = keel_mlx5_pointer(transfer->local, transfer->length, transfer->lkey);
	keel_mlx5_submit(queues, qp, first, read ? MLX5_OPCODE_RDMA_READ : MLX5_OPCODE_RDMA_WRITE,
			 transfer->length ? 3 : 2, 1, KEEL_SIGNAL_ALWAYS);
}

static enum ibv_wc_status status_of(uint8_t syndrome)
{
	static const enum ibv_wc_status statuses[UINT8_MAX + 1] = {
		[MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
		[MLX5_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
		[MLX5_CQE_SYNDROME_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
		[MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
		[MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
		[MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
		[MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
	};

	return statuses[syndrome] ? statuses[syndrome] : IBV_WC_GENERAL_ERR;
}

void keel_mlx5_parse_other(const struct keel_queues *queues, struct keel_work *work)
{
	const struct mlx5_cqe64 *cqe = (const struct mlx5_cqe64 *)queues->mlx5.next_cqe;
	const struct mlx5_err_cqe *failure = (const struct mlx5_err_cqe *)cqe;
	uint8_t opcode = keel_mlx5_cqe_status(&queues->mlx5) >> 4;

	/* The owner bit before the rest of the CQE. */
	keel_observe_barrier();
	*work = (struct keel_work){
		.kind = KEEL_WORK_SENT,
		.qp_number = be32toh(cqe->sop_drop_qpn) & 0xffffff,
		.position = be16toh(cqe->wqe_counter),
	};
	if (opcode == MLX5_CQE_REQ)
		return;
	/* Receives of a kind that keel never sends count as failed too. */
	work->kind = opcode == MLX5_CQE_REQ_ERR ? KEEL_WORK_SEND_FAILED : KEEL_WORK_RECEIVE_FAILED;
	work->status = status_of(failure->syndrome);
	work->vendor_code = failure->vendor_err_synd;
}
