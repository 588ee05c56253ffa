/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/changes.h"

bool keel_changes_next(const struct keel_changes *changes, uint64_t *place,
		       struct keel_range *range)
{
	uint64_t event_bits = keel_change_step(KEEL_CHANGE_ADOPTION) - 1;
	uint64_t end = keel_changes_end(changes), behind = end - *place;
	enum keel_change_lane lane = behind & event_bits ? KEEL_CHANGE_EVENT : KEEL_CHANGE_ADOPTION;
	size_t slot = keel_change_slot(*place, lane);

	if (!behind)
		return false;
	range->start = changes->lanes[lane][slot].start;
	range->end = changes->lanes[lane][slot].end;
	/* Afterwards, as the slot may be overwritten while it is read. */
	end = keel_changes_end(changes);
	behind = (end - *place) & (lane == KEEL_CHANGE_EVENT ? event_bits : ~event_bits);
	if (behind / keel_change_step(lane) < KEEL_CHANGES_SIZE) {
		*place += keel_change_step(lane);
	} else {
		*range = (struct keel_range){0, UINTPTR_MAX};
		*place = end;
	}
	return true;
}
