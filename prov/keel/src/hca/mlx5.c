/* SPDX-License-Identifier: BSD-2-Clause */
/* The mlx5 driver's set-up. */
#include "hca/mlx5.h"

#include <errno.h>
#include <stdlib.h>

#if KEEL_HAVE_MLX5

#include <pthread.h>

#include <infiniband/mlx5dv.h>

#include "hca/dv.h"
#include "hca/pinned.h"

/* libmlx5 sizes the ring for this many requests of the largest kind: 128 blocks. */
#define RING_REQUESTS 32

/* The initial op_own: an invalid opcode and owner bit 1, the adapter's on the first lap. */
#define UNWRITTEN_CQE (MLX5_CQE_INVALID << 4 | MLX5_CQE_OWNER_MASK)

/* The words of a CQ's doorbell record. */
enum {
	CQ_CONSUMED,
	CQ_ARMED
};

#define SAME_OFFSET(ours, type, theirs) \
	(offsetof(struct keel_mlx5_cqe, ours) == offsetof(struct type, theirs))

/* The WQEs are compared with libmlx5's in tests. */
_Static_assert(SAME_OFFSET(length, mlx5_cqe64, byte_cnt) &&
		       SAME_OFFSET(qp_number, mlx5_cqe64, sop_drop_qpn) &&
		       SAME_OFFSET(index, mlx5_cqe64, wqe_counter) &&
		       SAME_OFFSET(status, mlx5_cqe64, op_own) &&
		       SAME_OFFSET(syndrome, mlx5_err_cqe, syndrome) &&
		       KEEL_MLX5_RECEIVED == MLX5_CQE_RESP_SEND << 4 &&
		       KEEL_MLX5_SEND_FAILED == MLX5_CQE_REQ_ERR << 4 &&
		       (int)KEEL_MLX5_HOLDS_DATA == MLX5_INLINE_SCATTER_32,
	       "the adapter's formats");

static struct libmlx5 {
	struct keel_dv_library library;
	__typeof__(mlx5dv_is_supported) *is_supported;
	__typeof__(mlx5dv_create_cq) *create_cq;
	__typeof__(mlx5dv_init_obj) *init_obj;
} found = {.library.soname = "libmlx5.so.1"};

static void find_functions(void)
{
	found.is_supported = KEEL_DV_FIND(&found.library, mlx5dv_is_supported);
	found.create_cq = KEEL_DV_FIND(&found.library, mlx5dv_create_cq);
	found.init_obj = KEEL_DV_FIND(&found.library, mlx5dv_init_obj);
}

static const struct libmlx5 *libmlx5(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_functions);
	return &found;
}

bool keel_mlx5_is_supported(const struct keel_adapter *adapter)
{
	const struct libmlx5 *dv = libmlx5();

	return dv->is_supported && dv->is_supported(adapter->context->device) &&
	       keel_dv_is_complete(&dv->library, adapter);
}

struct ibv_cq *keel_mlx5_create_cq(struct keel_queues *queues, int depth)
{
	struct ibv_cq_init_attr_ex init_attr = {.cqe = depth, .channel = queues->channel};
	struct mlx5dv_cq_init_attr layout = {
		.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
		.cqe_size = sizeof(struct mlx5_cqe64),
	};

	return ibv_cq_ex_to_cq(libmlx5()->create_cq(queues->adapter->context, &init_attr, &layout));
}

/* libmlx5's switch, which sites set where write-combining is unreliable. */
static bool blueflame_is_off(void)
{
	const char *setting = getenv("MLX5_SHUT_UP_BF");

	return setting && strcmp(setting, "0") != 0;
}

/*
 * The thread domain's BlueFlame register is ours alone: libmlx5 never posts through it. Without
 * write-combining there may be no thread domain. The queue pairs then have ordinary registers,
 * which take 8-byte doorbells from anyone.
 */
static int create_thread_domain(struct keel_queues *queues)
{
	struct ibv_td_init_attr init_attr = {0};
	struct ibv_parent_domain_init_attr parent = {.pd = queues->adapter->pd};

	if (blueflame_is_off())
		return 0;
	parent.td = queues->thread_domain = ibv_alloc_td(queues->adapter->context, &init_attr);
	if (!parent.td)
		return errno == ENOMEM || keel_firmware_is_busy(errno) ? errno : 0;
	queues->parent_domain = ibv_alloc_parent_domain(queues->adapter->context, &parent);
	return queues->parent_domain ? 0 : errno;
}

static void adopt_cq(struct keel_direct *direct, const struct mlx5dv_cq *cq)
{
	struct mlx5_cqe64 *entries = cq->buf;

	for (uint32_t i = 0; i < cq->cqe_cnt; i++)
		entries[i].op_own = UNWRITTEN_CQE;
	keel_direct_adopt_cq(direct, entries, cq->cqe_cnt, sizeof(*entries));
	direct->expected = KEEL_MLX5_RECEIVED | KEEL_MLX5_HOLDS_DATA;
	direct->owner_mask = KEEL_MLX5_OWNER;
	direct->cq_record = &cq->dbrec[CQ_CONSUMED];
	direct->arm_record = &cq->dbrec[CQ_ARMED];
	direct->registers = cq->cq_uar;
	direct->cq_number = cq->cqn;
}

int keel_mlx5_start(struct keel_queues *queues)
{
	struct mlx5dv_cq cq = {0};
	struct mlx5dv_srq srq = {0};
	struct mlx5dv_obj objects = {.cq = {queues->cq, &cq}, .srq = {queues->srq, &srq}};
	int error = create_thread_domain(queues);

	if (!error)
		error = libmlx5()->init_obj(&objects, MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ);
	if (error)
		return error;
	if (cq.cqe_size != sizeof(struct mlx5_cqe64) || srq.head ||
	    srq.tail < queues->srq_entries - 1 || srq.stride != sizeof(struct keel_srq_entry))
		return EOPNOTSUPP;
	adopt_cq(&queues->direct, &cq);
	keel_direct_adopt_srq(queues, srq.buf, srq.dbrec);
	return 0;
}

int keel_mlx5_create_qp(struct keel_queues *queues, struct keel_qp *qp,
			struct ibv_qp_init_attr_ex *init_attr)
{
	struct mlx5dv_qp layout = {0};
	struct mlx5dv_obj object = {.qp.out = &layout};
	int error;

	init_attr->pd = queues->parent_domain ? queues->parent_domain : queues->adapter->pd;
	init_attr->cap.max_send_wr = RING_REQUESTS;
	/* Without this list, libmlx5 leaves room for memory window binds in every request. */
	init_attr->comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init_attr->send_ops_flags =
		IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;
	object.qp.in = qp->verbs = ibv_create_qp_ex(queues->adapter->context, init_attr);
	error = qp->verbs ? libmlx5()->init_obj(&object, MLX5DV_OBJ_QP) : errno;
	if (error || !qp->verbs)
		return error;
	if (!queues->doorbell && queues->thread_domain &&
	    layout.bf.size >= KEEL_MAX_REQUEST_SLOTS * KEEL_MLX5_BLOCK) {
		queues->doorbell = (uintptr_t)layout.bf.reg;
		queues->blueflame_size = layout.bf.size;
		queues->doorbells = keel_drain_other_threads() ? KEEL_DOORBELLS_BY_THREAD
							       : KEEL_DOORBELLS_BLUEFLAME;
	}
	if ((queues->doorbell &&
	     (queues->doorbell & ~queues->blueflame_size) != (uintptr_t)layout.bf.reg) ||
	    layout.sq.stride != KEEL_MLX5_BLOCK)
		return EOPNOTSUPP;
	qp->doorbell = layout.bf.reg;
	qp->ring = layout.sq.buf;
	qp->ring_mask = layout.sq.wqe_cnt - 1;
	qp->size = layout.sq.wqe_cnt;
	qp->record = &layout.dbrec[MLX5_SND_DBR];
	qp->control_base = keel_mlx5_control_base(qp->verbs->qp_num);
	return 0;
}

#else

bool keel_mlx5_is_supported(const struct keel_adapter *adapter KEEL_UNUSED)
{
	return false;
}

struct ibv_cq *keel_mlx5_create_cq(struct keel_queues *queues KEEL_UNUSED, int depth KEEL_UNUSED)
{
	errno = EOPNOTSUPP;
	return NULL;
}

int keel_mlx5_start(struct keel_queues *queues KEEL_UNUSED)
{
	return EOPNOTSUPP;
}

int keel_mlx5_create_qp(struct keel_queues *queues KEEL_UNUSED, struct keel_qp *qp KEEL_UNUSED,
			struct ibv_qp_init_attr_ex *init_attr KEEL_UNUSED)
{
	return EOPNOTSUPP;
}

#endif
