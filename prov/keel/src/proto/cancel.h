/* SPDX-License-Identifier: BSD-2-Clause */
/* Cancels sends that have not left yet, or whose RTS has not been matched. */
#ifndef KEEL_PROTO_CANCEL_H
#define KEEL_PROTO_CANCEL_H

#include "proto/receive.h"

keel_handler keel_cancel_arrived;

/* The send completes with FI_ECANCELED, or as usual if it is too late. Returns 0 or -FI_ENOMEM. */
int keel_cancel_send(struct keel_endpoint *owner, void *context);

#endif
