/* SPDX-License-Identifier: BSD-2-Clause */
/* A scalable endpoint, with each of its contexts dressed as an endpoint of the harness. */
#ifndef FUNCTIONAL_CONTEXTS_H
#define FUNCTIONAL_CONTEXTS_H

#include "harness.h"

#define CONTEXTS 3
#define CONTEXT_BITS 2

struct scalable {
	struct endpoint *base; /* an ordinary endpoint, which owns the domain and closes last */
	struct fid_ep *ep;
	struct fid_av *av;
	fi_addr_t peers[MAX_RANKS];
};

/* All ranks. No context is open yet. */
struct scalable scalable_start(const struct setup *setup);

/* `direction` is FI_TRANSMIT or FI_RECV. It has a CQ of its own, and endpoint_close() closes it. */
struct endpoint *context_open(const struct scalable *scalable, int index, uint64_t direction);

/* From now on its ranks stand for their receive contexts of this index. */
void context_aim(struct endpoint *context, const struct scalable *scalable, int index);

#endif
