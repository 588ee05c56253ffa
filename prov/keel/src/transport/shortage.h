/* SPDX-License-Identifier: BSD-2-Clause */
/* A lack of memory, descriptors or firmware time is waited out, and named once if it lasts. */
#ifndef KEEL_TRANSPORT_SHORTAGE_H
#define KEEL_TRANSPORT_SHORTAGE_H

#include <errno.h>
#include <stdbool.h>

#include "base/clock.h"

#define KEEL_LASTING_SHORTAGE (3 * KEEL_SECOND)

/* All zeroes while nothing is short. */
struct keel_shortage {
	uint64_t since;
	bool named;
};

/* Whether a system call that failed with this errno may succeed later. */
static inline bool keel_shortage_explains(int error)
{
	return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS ||
	       error == ENOSPC || error == ETOOMANYREFS || error == EINTR || error == EAGAIN;
}

/* Call it for each failure. True once, when the shortage is due to be reported. */
static inline bool keel_shortage_lasts(struct keel_shortage *shortage)
{
	if (!shortage->since)
		shortage->since = keel_now();
	if (shortage->named || keel_now() - shortage->since < KEEL_LASTING_SHORTAGE)
		return false;
	shortage->named = true;
	return true;
}

#endif
