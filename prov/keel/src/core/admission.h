/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Paces new lanes, and keeps their number under FI_KEEL_MAX_CONNECTIONS. A handshake that needs one
 * too many waits while an idle lane is evicted, to be connected again when it is next used.
 */
#ifndef KEEL_CORE_ADMISSION_H
#define KEEL_CORE_ADMISSION_H

#include "core/types.h"

void keel_admission_init(struct keel_worker *worker);
void keel_admission_stop(struct keel_worker *worker);

#endif
