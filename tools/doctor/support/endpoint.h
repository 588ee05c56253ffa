/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint of the keel that libfabric loads, as a job would open it. For child processes. */
#ifndef DOCTOR_ENDPOINT_H
#define DOCTOR_ENDPOINT_H

#include <rdma/fi_cm.h>
#include <rdma/fi_ext_keel.h>
#include <rdma/fi_tagged.h>

#include "support/support.h"
#include "transport/address.h"

#define FABRIC_API FI_VERSION(1, 17)

struct endpoint {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_keel_ops *keel;
	struct keel_address address;
};

/* Returns NULL, or why it cannot be opened. */
const char *fabric_open(struct fi_info **info, struct fid_fabric **fabric);

/*
 * On one port, such as "mlx5_0:1", or on shared memory if that is NULL. Returns NULL, or why it
 * cannot be opened. It lasts as long as the process.
 */
const char *endpoint_open(struct endpoint *endpoint, const char *port);

/* FI_ADDR_NOTAVAIL for an address that keel refuses. */
fi_addr_t endpoint_add_peer(struct endpoint *endpoint, const void *address);

/* Returns 1 with a completion, 0 with none, or a negative error with the failed operation. */
int endpoint_poll(struct endpoint *endpoint, struct fi_cq_tagged_entry *completion);

/* Test data in which a piece that is misplaced shows. */
void pattern_fill(uint8_t *bytes, size_t length);

#endif
