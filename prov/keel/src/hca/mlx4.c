/* SPDX-License-Identifier: BSD-2-Clause */
/* The mlx4 driver's set-up. */
#include "hca/mlx4.h"

#include <errno.h>

#if KEEL_HAVE_MLX4

#include <pthread.h>

#include <infiniband/mlx4dv.h>

#include "hca/dv.h"

#define SAME_OFFSET(ours, type, theirs)          \
	(offsetof(struct keel_mlx4_cqe, ours) == \
	 KEEL_CQE_SIZE - sizeof(struct type) + offsetof(struct type, theirs))

_Static_assert(SAME_OFFSET(qp_number, mlx4_cqe, vlan_my_qpn) &&
		       SAME_OFFSET(length, mlx4_cqe, byte_cnt) &&
		       SAME_OFFSET(index, mlx4_cqe, wqe_index) &&
		       SAME_OFFSET(syndrome, mlx4_err_cqe, syndrome) &&
		       SAME_OFFSET(status, mlx4_cqe, owner_sr_opcode) &&
		       KEEL_MLX4_OWNER == MLX4_CQE_OWNER_MASK &&
		       KEEL_MLX4_KIND == (MLX4_CQE_IS_SEND_MASK | MLX4_CQE_OPCODE_MASK) &&
		       KEEL_MLX4_RECEIVED == MLX4_RECV_OPCODE_SEND,
	       "the adapter's formats");

static struct libmlx4 {
	struct keel_dv_library library;
	__typeof__(mlx4dv_init_obj) *init_obj;
} found = {.library.soname = "libmlx4.so.1"};

static void find_functions(void)
{
	found.init_obj = KEEL_DV_FIND(&found.library, mlx4dv_init_obj);
}

static const struct libmlx4 *libmlx4(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_functions);
	return &found;
}

/* mlx4dv takes any device for its own, and names can be changed: go by ConnectX 1 to 3's ids. */
static bool is_mlx4(const struct keel_adapter *adapter)
{
	uint32_t part = adapter->limits.vendor_part_id;

	return adapter->limits.vendor_id == KEEL_MELLANOX_OUI &&
	       ((part >= 0x1002 && part <= 0x1010) || (part >= 0x6340 && part <= 0x6778));
}

bool keel_mlx4_is_supported(const struct keel_adapter *adapter)
{
	return is_mlx4(adapter) && keel_dv_is_complete(&libmlx4()->library, adapter);
}

int keel_mlx4_start(struct keel_queues *queues)
{
	struct keel_direct *direct = &queues->direct;
	struct mlx4dv_cq cq = {.comp_mask = MLX4DV_CQ_MASK_UAR};
	struct mlx4dv_srq srq = {0};
	struct mlx4dv_obj objects = {.cq = {queues->cq, &cq}, .srq = {queues->srq, &srq}};
	int error = libmlx4()->init_obj(&objects, MLX4DV_OBJ_CQ | MLX4DV_OBJ_SRQ);

	if (error)
		return error;
	if ((cq.cqe_size != KEEL_CQE_SIZE && cq.cqe_size != KEEL_CQE_SIZE / 2) || !cq.cq_uar ||
	    srq.head || srq.tail < (int)queues->srq_entries - 1 ||
	    (size_t)1 << srq.wqe_shift != sizeof(struct keel_srq_entry))
		return EOPNOTSUPP;
	/* The kernel has marked every entry as the adapter's. */
	keel_direct_adopt_cq(direct, cq.buf.buf, cq.cqe_cnt, cq.cqe_size);
	direct->expected = KEEL_MLX4_RECEIVED;
	direct->owner_mask = KEEL_MLX4_OWNER;
	direct->cq_record = cq.set_ci_db;
	direct->arm_record = cq.arm_db;
	direct->registers = cq.cq_uar;
	direct->cq_number = cq.cqn;
	direct->cq_events = cq.arm_sn;
	keel_direct_adopt_srq(queues, srq.buf.buf, srq.db);
	return 0;
}

#else

bool keel_mlx4_is_supported(const struct keel_adapter *adapter KEEL_UNUSED)
{
	return false;
}

int keel_mlx4_start(struct keel_queues *queues KEEL_UNUSED)
{
	return EOPNOTSUPP;
}

#endif
