/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of DC share: a has a DCI, and b has a DCT. */
#ifndef SIM_TEST_DC_RIG_H
#define SIM_TEST_DC_RIG_H

#include "test/rig.h"

#include <infiniband/mlx5dv.h>

#define DC_KEY UINT64_C(0x0123456789abcdef)
#define DCT_INIT (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define DCT_RTR (IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU)
#define DCI_INIT (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define DCI_RTR (IBV_QP_STATE | IBV_QP_PATH_MTU)
#define DCI_RTS                                                                                \
	(IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | \
	 IBV_QP_MAX_QP_RD_ATOMIC)

struct dc_address {
	struct ibv_ah *handle;
	uint32_t number;
	uint64_t key;
};

extern struct dc_address to_b;

/* Returns NULL if it is refused. */
struct ibv_qp *dc_create(const struct side *side, enum mlx5dv_dc_type type);
/* With the attributes in settings. */
int dc_modify(const struct side *side, struct ibv_qp *qp, enum ibv_qp_state state, int mask);
/* Gives b a further DCT, which is left in b.qp. */
struct dc_address add_dct(void);
/* Takes a's DCI through RESET to RTS. */
void restart_dci(void);
void open_dc_pair(void);
/* As post_to_b(). */
void post_dc(struct dc_address to, enum ibv_wr_opcode opcode, size_t offset, size_t length);
/* A message must get from a to b. */
void pass_message(void);

#endif
