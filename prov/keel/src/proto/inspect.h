/* SPDX-License-Identifier: BSD-2-Clause */
/* Describes an engine's endpoints, peers and oldest operations to keel-doctor --pid, as JSON. */
#ifndef KEEL_PROTO_INSPECT_H
#define KEEL_PROTO_INSPECT_H

#include "proto/types.h"

/* From now until keel_inquiry_close(), the engine's service thread answers. Takes its lock. */
void keel_inspect_start(struct keel_engine *engine);

#endif
