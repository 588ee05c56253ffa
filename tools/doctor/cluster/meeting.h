/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Meeting in a shared directory, with no locks and no common clock.
 *
 * Each run has a private subdirectory, run-N, so the files of an earlier one cannot be mistaken
 * for its own. Whoever makes it leads the run, and keeps rewriting its state. The others join the
 * newest run once they have seen that state change; if it does not, they make the next.
 */
#ifndef DOCTOR_MEETING_H
#define DOCTOR_MEETING_H

#include <limits.h>

#include "support/support.h"

#define MEETING_VERSION 2

enum phase {
	PHASE_GATHERING,
	PHASE_PROBING,
	PHASE_STREAMING,
	PHASE_FINISHED,
	PHASE_ABANDONED,
};

struct meeting {
	char path[PATH_MAX];
	bool leads;
	enum phase phase;
	long long beat;
	uint64_t beat_time; /* when it was written, or first seen */
};

/* Like every function here, it ends the program if the directory cannot be used. */
void meeting_join(struct meeting *meeting);

/*
 * For the leader, who has to call it often. It also publishes a new phase. After SIGINT, SIGTERM
 * or SIGHUP it clears the run away and ends the program.
 */
void meeting_beat(struct meeting *meeting, enum phase phase);

/* Makes those signals wait for the next beat. */
void meeting_catch_signals(void);

/* For the others: until that phase or a later one. */
void meeting_await(struct meeting *meeting, enum phase phase);

/* A file is named OWNER.KIND. Only its user can read it, and never half of it. */
void meeting_put(const struct meeting *meeting, const char *owner, const char *kind,
		 const json_t *content);

/* True for only one of those who try. */
bool meeting_claim(const struct meeting *meeting, const char *owner, const char *kind,
		   const json_t *content);

/* NULL if it is not there yet. */
json_t *meeting_get(const struct meeting *meeting, const char *owner, const char *kind);

/* The owners of all files of a kind. */
json_t *meeting_list(const struct meeting *meeting, const char *kind);

/* Removes all but the state and the report, and ends the run. */
void meeting_finish(struct meeting *meeting, const json_t *report);

#endif
