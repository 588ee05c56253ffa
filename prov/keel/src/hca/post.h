/* SPDX-License-Identifier: BSD-2-Clause */
/* Chooses how an adapter's send requests are handed to libibverbs. */
#ifndef KEEL_HCA_POST_H
#define KEEL_HCA_POST_H

#include "base/thread.h"
#include "hca/port.h"

#define KEEL_MELLANOX_OUI 0x02c9

typedef int keel_post(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);

static inline int keel_post_uncancellably(struct ibv_qp *qp, struct ibv_send_wr *request,
					  struct ibv_send_wr **bad)
{
	KEEL_UNCANCELLABLE;

	return ibv_post_send(qp, request, bad);
}

/*
 * Mellanox's libraries post without a system call. Others may ring their doorbell with write(),
 * which is a cancellation point.
 */
static inline keel_post *keel_post_for(const struct keel_adapter *adapter)
{
	return adapter->limits.vendor_id == KEEL_MELLANOX_OUI ? adapter->context->ops.post_send
							      : keel_post_uncancellably;
}

#endif
