/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The mlx4 driver's data path: keel reads the receive CQ and fills the SRQ itself. mlx4dv exposes
 * no BlueFlame register, so sends go through libibverbs, and complete in a CQ that it polls.
 */
#ifndef KEEL_HCA_MLX4_H
#define KEEL_HCA_MLX4_H

#include "hca/direct.h"

struct keel_mlx4_cqe {
	uint8_t unused[32];
	__be32 qp_number; /* in the low 24 bits */
	uint8_t reserved[16];
	__be32 length;
	__be16 index;
	uint8_t vendor_code, syndrome; /* after an error */
	uint8_t more_reserved[3];
	uint8_t status;
} __attribute__((may_alias));

#define KEEL_MLX4_OWNER 0x80
#define KEEL_MLX4_KIND 0x5f
#define KEEL_MLX4_RECEIVED 0x01

bool keel_mlx4_is_supported(const struct keel_adapter *adapter);
int keel_mlx4_start(struct keel_queues *queues);

KEEL_INLINE const struct keel_mlx4_cqe *keel_mlx4_cqe(const struct keel_queues *queues)
{
	return (const struct keel_mlx4_cqe *)queues->direct.next_cqe;
}

/* Looks at the next CQE if it is a good receive. */
KEEL_INLINE bool keel_mlx4_peek_receive(const struct keel_queues *queues, struct keel_wc *wc)
{
	const struct keel_mlx4_cqe *cqe = keel_mlx4_cqe(queues);

	if ((keel_direct_cqe_status(&queues->direct) & (KEEL_MLX4_OWNER | KEEL_MLX4_KIND)) !=
	    queues->direct.expected)
		return false;
	/* The owner bit before the rest of the CQE and the data. */
	keel_observe_barrier();
	wc->kind = KEEL_WC_RECEIVED;
	wc->qp_number = be32toh(cqe->qp_number) & 0xffffff;
	wc->length = be32toh(cqe->length);
	wc->data = keel_queues_buffer(queues, be16toh(cqe->index));
	return true;
}

KEEL_INLINE bool keel_mlx4_peek(const struct keel_queues *queues, struct keel_wc *wc)
{
	const struct keel_mlx4_cqe *cqe = keel_mlx4_cqe(queues);

	if (!keel_direct_has_wc(&queues->direct))
		return false;
	if (keel_mlx4_peek_receive(queues, wc))
		return true;
	/* The owner bit before the rest of the CQE. */
	keel_observe_barrier();
	/* Receives of a kind that keel never sends count as failed too. */
	*wc = (struct keel_wc){
		.kind = KEEL_WC_RECEIVE_FAILED,
		.qp_number = be32toh(cqe->qp_number) & 0xffffff,
		.status = keel_direct_status(cqe->syndrome),
		.vendor_code = cqe->vendor_code,
	};
	return true;
}

#endif
