/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/changes.h"

bool keel_changes_next(const struct keel_changes *changes, uint64_t *position,
		       struct keel_range *range)
{
	uint64_t event_bits = keel_change_step(KEEL_CHANGE_ADOPTION) - 1;
	uint64_t end = keel_changes_end(changes), behind = end - *position;
	enum keel_change_kind kind = behind & event_bits ? KEEL_CHANGE_EVENT : KEEL_CHANGE_ADOPTION;
	size_t slot = keel_change_slot(*position, kind);

	if (!behind)
		return false;
	range->start = changes->rings[kind][slot].start;
	range->end = changes->rings[kind][slot].end;
	/* Check for an overrun only now, as the slot may be overwritten while it is read. */
	end = keel_changes_end(changes);
	behind = (end - *position) & (kind == KEEL_CHANGE_EVENT ? event_bits : ~event_bits);
	if (behind / keel_change_step(kind) < KEEL_CHANGES_SIZE) {
		*position += keel_change_step(kind);
	} else {
		*range = (struct keel_range){0, UINTPTR_MAX};
		*position = end;
	}
	return true;
}
