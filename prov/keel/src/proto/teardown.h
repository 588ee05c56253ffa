/* SPDX-License-Identifier: BSD-2-Clause */
/* Fails what waits for a peer that has closed or is lost. */
#ifndef KEEL_PROTO_TEARDOWN_H
#define KEEL_PROTO_TEARDOWN_H

#include "proto/types.h"

void keel_peer_gone(struct keel_endpoint *endpoint, struct keel_peer *peer);

#endif
