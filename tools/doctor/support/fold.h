/* SPDX-License-Identifier: BSD-2-Clause */
/* Lines that fit the terminal. */
#ifndef DOCTOR_FOLD_H
#define DOCTOR_FOLD_H

#include <stdio.h>

#include "support/support.h"

/* COLUMNS, or else the terminal's width, or else 80. */
size_t line_width(void);

/*
 * Prints one line as printable ASCII, broken at spaces. Its further lines start at column `indent`.
 * A word that is longer than a line is broken only after commas.
 */
KEEL_PRINTF(2, 3) void print_folded(int indent, const char *format, ...);
void fold_into(FILE *file, int indent, const char *line);

#endif
