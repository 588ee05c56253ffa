/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A rendezvous in pieces, for device memory that the receiver cannot read, or cannot read into. The
 * receiver sends PULL. Each piece is then a rendezvous of its own between host buffers, with PIECE
 * for its RTS, and an end on a GPU copies it from or to a staging buffer while others are under
 * way. A long read of a region on a GPU is answered with pieces too.
 */
#ifndef KEEL_PROTO_PIECES_H
#define KEEL_PROTO_PIECES_H

#include "proto/receive.h"

keel_handler keel_pull_arrived, keel_piece_arrived;

/* For a read of device memory that we serve. False if it is left to DATA packets. */
bool keel_pieces_answer_read(struct keel_endpoint *endpoint, struct keel_op *op);

/* For a peer that has gone, and whose copies are over. The pieces' wholes are left to fail. */
void keel_pieces_abandon(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer);

#endif
