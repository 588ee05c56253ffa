/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Device memory between two processes of one node. Its owner *exports* the allocation, and the peer
 * *maps* that once and copies on its own GPU. A mapping keeps the memory from being given back, so
 * the owner watches its exports, and sends UNMAP for those that the application has freed.
 */
#ifndef KEEL_PROTO_IPC_H
#define KEEL_PROTO_IPC_H

#include "proto/receive.h"

keel_handler keel_ipc_unmap_arrived;

/* Describes the buffer of a request that is linked to its peer. False if that cannot be mapped. */
bool keel_ipc_export(struct keel_endpoint *endpoint, struct keel_op *op,
		     struct keel_ipc_buffer *buffer);

/* Where the request's GPU finds the first op->end bytes of a peer's buffer, or NULL. */
void *keel_ipc_map(struct keel_endpoint *endpoint, struct keel_op *op,
		   const struct keel_ipc_buffer *buffer);

/* For a peer that has gone, and has a keel_gpu_peer. */
void keel_ipc_forget(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

#endif
