/* SPDX-License-Identifier: BSD-2-Clause */
/* What a running process waits for: keel-doctor --pid. */
#ifndef DOCTOR_PROCESS_H
#define DOCTOR_PROCESS_H

#include <sys/types.h>

#include "support/report.h"

/* Ends the program with the reason if the process cannot be asked, or does not answer at all. */
json_t *process_ask(pid_t pid);

/* Adds the findings. */
void process_judge(json_t *report);

/* The endpoints, as text. */
void process_print(json_t *report);

/* For a sentence. Each returns `words`. */
const char *peer_words(char words[TEXT_SIZE], const json_t *peer);
const char *tag_words(char words[TEXT_SIZE], const json_t *operation);

/* An endpoint or a peer has groups of operations, of which only the oldest are listed. */
static inline json_t *oldest_of(const json_t *owner, const char *group)
{
	return json_object_get(json_object_get(owner, group), "oldest");
}

static inline long long count_in(const json_t *owner, const char *group)
{
	return integer_of(json_object_get(owner, group), "count");
}

#endif
