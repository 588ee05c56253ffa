/* SPDX-License-Identifier: BSD-2-Clause */
/* Failed completions, in words. */
#ifndef KEEL_HCA_STATUS_H
#define KEEL_HCA_STATUS_H

#include "hca/port.h"

#define KEEL_FAULT_TEXT_SIZE 160

void keel_status_text(enum ibv_wc_status status, uint32_t vendor_code,
		      char text[KEEL_FAULT_TEXT_SIZE]);

#endif
