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
#define DC_RING_REQUESTS 24 /* with fewer blocks, a burst of 32 messages would have to wait */

/* In a DC address vector. UCX fills the field, and libmlx5 leaves it 0. */
#define REVERSE_SL_SHIFT 24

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
		       SAME_OFFSET(immediate, mlx5_cqe64, imm_inval_pkey) &&
		       SAME_OFFSET(index, mlx5_cqe64, wqe_counter) &&
		       SAME_OFFSET(status, mlx5_cqe64, op_own) &&
		       SAME_OFFSET(syndrome, mlx5_err_cqe, syndrome) &&
		       KEEL_MLX5_RECEIVED == MLX5_CQE_RESP_SEND << 4 &&
		       KEEL_MLX5_RECEIVED_WITH_IMMEDIATE == MLX5_CQE_RESP_SEND_IMM << 4 &&
		       KEEL_MLX5_SEND_FAILED == MLX5_CQE_REQ_ERR << 4 &&
		       (int)KEEL_MLX5_HOLDS_DATA == MLX5_INLINE_SCATTER_32,
	       "the adapter's formats");

static struct libmlx5 {
	struct keel_dv_library library;
	__typeof__(mlx5dv_is_supported) *is_supported;
	__typeof__(mlx5dv_create_cq) *create_cq;
	__typeof__(mlx5dv_create_qp) *create_qp;
	__typeof__(mlx5dv_init_obj) *init_obj;
} found = {.library.soname = "libmlx5.so.1"};

static void find_functions(void)
{
	found.is_supported = KEEL_DV_FIND(&found.library, mlx5dv_is_supported);
	found.create_cq = KEEL_DV_FIND(&found.library, mlx5dv_create_cq);
	found.create_qp = KEEL_DV_FIND(&found.library, mlx5dv_create_qp);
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

static struct ibv_pd *sending_domain(const struct keel_queues *queues)
{
	return queues->parent_domain ? queues->parent_domain : queues->adapter->pd;
}

/* Takes over the send ring and the doorbell of a queue pair that has just been created, or not. */
static int adopt_qp(struct keel_queues *queues, struct keel_qp *qp)
{
	struct mlx5dv_qp layout = {0};
	struct mlx5dv_obj object = {.qp = {qp->verbs, &layout}};
	int error = qp->verbs ? libmlx5()->init_obj(&object, MLX5DV_OBJ_QP) : errno;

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

int keel_mlx5_create_qp(struct keel_queues *queues, struct keel_qp *qp,
			struct ibv_qp_init_attr_ex *init_attr)
{
	init_attr->pd = sending_domain(queues);
	init_attr->cap.max_send_wr = RING_REQUESTS;
	/* Without this list, libmlx5 leaves room for memory window binds in every request. */
	init_attr->comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	init_attr->send_ops_flags =
		IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;
	qp->verbs = ibv_create_qp_ex(queues->adapter->context, init_attr);
	return adopt_qp(queues, qp);
}

/* No capability bit tells more. Only a target that reaches RTR shows that the firmware has DC. */
bool keel_mlx5_has_dc(const struct keel_adapter *adapter)
{
	const struct libmlx5 *dv = libmlx5();

	return !dv->library.missing_name && dv->is_supported(adapter->context->device);
}

static struct ibv_qp *create_dc(struct keel_queues *queues, struct ibv_qp_init_attr_ex init_attr,
				struct mlx5dv_dc_init_attr dc)
{
	struct mlx5dv_qp_init_attr dv_attr = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
					      .dc_init_attr = dc};

	init_attr.qp_type = IBV_QPT_DRIVER;
	init_attr.send_cq = init_attr.recv_cq = queues->cq;
	init_attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
	return libmlx5()->create_qp(queues->adapter->context, &init_attr, &dv_attr);
}

struct ibv_qp *keel_mlx5_create_target(struct keel_queues *queues, uint64_t key)
{
	return create_dc(
		queues, (struct ibv_qp_init_attr_ex){.srq = queues->srq, .pd = queues->adapter->pd},
		(struct mlx5dv_dc_init_attr){.dc_type = MLX5DV_DCTYPE_DCT, .dct_access_key = key});
}

int keel_mlx5_create_initiator(struct keel_queues *queues, struct keel_qp *qp)
{
	struct ibv_qp_init_attr_ex init_attr = {
		.cap = {.max_send_wr = DC_RING_REQUESTS,
			.max_send_sge = 1,
			.max_inline_data = KEEL_INLINE_LIMIT},
		.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = sending_domain(queues),
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ,
	};

	qp->verbs = create_dc(queues, init_attr,
			      (struct mlx5dv_dc_init_attr){.dc_type = MLX5DV_DCTYPE_DCI});
	return adopt_qp(queues, qp);
}

int keel_mlx5_write_vector(void *vector, struct ibv_ah *handle, uint64_t key, uint32_t target)
{
	struct mlx5dv_ah layout = {0};
	struct mlx5dv_obj object = {.ah = {handle, &layout}};
	int error = libmlx5()->init_obj(&object, MLX5DV_OBJ_AH);
	struct mlx5_wqe_av path;

	if (error)
		return error;
	path = *layout.av;
	path.key.dc_key = htobe64(key);
	path.dqp_dct |= htobe32(target | MLX5_EXTENDED_UD_AV);
	/* On InfiniBand, which has no MAC, answers are to take the requests' service level. */
	if (!memcmp(path.rmac, (const uint8_t[sizeof(path.rmac)]){0}, sizeof(path.rmac)))
		path.dqp_dct |= htobe32((path.stat_rate_sl & 0xf) << REVERSE_SL_SHIFT);
	memcpy(vector, &path, sizeof(path));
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

bool keel_mlx5_has_dc(const struct keel_adapter *adapter KEEL_UNUSED)
{
	return false;
}

struct ibv_qp *keel_mlx5_create_target(struct keel_queues *queues KEEL_UNUSED,
				       uint64_t key KEEL_UNUSED)
{
	errno = EOPNOTSUPP;
	return NULL;
}

int keel_mlx5_create_initiator(struct keel_queues *queues KEEL_UNUSED,
			       struct keel_qp *qp KEEL_UNUSED)
{
	return EOPNOTSUPP;
}

int keel_mlx5_write_vector(void *vector KEEL_UNUSED, struct ibv_ah *handle KEEL_UNUSED,
			   uint64_t key KEEL_UNUSED, uint32_t target KEEL_UNUSED)
{
	return EOPNOTSUPP;
}

#endif
