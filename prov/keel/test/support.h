/* SPDX-License-Identifier: BSD-2-Clause */
/* What all unit tests share. */
#ifndef KEEL_TEST_SUPPORT_H
#define KEEL_TEST_SUPPORT_H

#include <criterion/criterion.h>
#include <stdio.h>

#include "base/compiler.h"

/* Seconds. A test needs a small part of it, even with sanitizers on a busy machine. */
#define TIME_LIMIT 120

/* Every test starts the same sequence, from KEEL_TEST_SEED or else 1. */
uint64_t random_bits(void);
uint64_t random_below(uint64_t limit);

/* Declares the FI_KEEL_* variables, and unsets those that the caller had set. */
void reset_params(void);

/* Diverts standard error. Each look returns what has been written since the last. */
void capture_reports(void);
const char *new_reports(void);

#endif
