/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/status.h"

#include <stdio.h>

/* Vendor codes have no specification. These pairings come from field reports, so they are hints. */
static const char *vendor_meaning(uint32_t code)
{
	switch (code) {
	case 0x32:
	case 0x51:
	case 0x52:
	case 0x53:
		return ": a local buffer is not covered by its registration";
	case 0x81:
		return ": the other adapter did not acknowledge";
	case 0x88:
		return ": the other adapter refused a key or a range";
	case 0x89:
		return ": the other adapter could not carry out the request";
	case 0x8a:
		return ": the other adapter found the request invalid, as when MTUs differ";
	default:
		return "";
	}
}

void keel_status_text(enum ibv_wc_status status, uint32_t vendor_code,
		      char text[KEEL_FAULT_TEXT_SIZE])
{
	snprintf(text, KEEL_FAULT_TEXT_SIZE, "%s (status %d, vendor code %#x%s)",
		 ibv_wc_status_str(status), status, vendor_code, vendor_meaning(vendor_code));
}
