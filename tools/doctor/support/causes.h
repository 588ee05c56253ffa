/* SPDX-License-Identifier: BSD-2-Clause */
/* One fault can show in several checks of a host. It is reported once, with the rest as effects. */
#ifndef DOCTOR_CAUSES_H
#define DOCTOR_CAUSES_H

#include "support/report.h"

/* Names the fault that a finding is about. Both functions return the finding. */
json_t *is_fault(json_t *finding, const char *fault);

/*
 * Says what may have caused a finding: a list with commas of faults and of checks, the likeliest
 * first. A check's finding counts only if it is at least as bad.
 */
json_t *follows(json_t *finding, const char *causes);

/* Moves each finding whose host has one of its causes into that one's "effects". */
void fold_effects(json_t *report);

/* Adds an effect, unless the finding has it already or has enough. */
void add_effect(json_t *finding, json_t *summary);

#endif
