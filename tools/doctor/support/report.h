/* SPDX-License-Identifier: BSD-2-Clause */
/* A report is the JSON object that --json prints; keel-doctor(1) lists its members. */
#ifndef DOCTOR_REPORT_H
#define DOCTOR_REPORT_H

#include "support/support.h"

#define REPORT_VERSION 1
#define REPORT_STYLE (JSON_INDENT(2) | JSON_REAL_PRECISION(6))

/* From the best to the worst. */
enum verdict {
	VERDICT_OK,
	VERDICT_NOTE,
	VERDICT_WARNING,
	VERDICT_FAILURE,
	VERDICTS
};

json_t *report_create(const char *kind);

/* Adds a finding, and returns it. Only a good one has no cure. */
KEEL_PRINTF(5, 6)
json_t *find(json_t *report, const char *check, enum verdict verdict, const char *cure,
	     const char *format, ...);

enum verdict verdict_of(const json_t *finding);
const char *verdict_name(enum verdict verdict);

/* Gives the report the verdict of its worst finding. Notes do not count. */
enum exit_status report_conclude(json_t *report);

#endif
