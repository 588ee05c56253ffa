/* SPDX-License-Identifier: BSD-2-Clause */
/* One line of a topology file: a keyword, perhaps a name, and key=value settings. */
#ifndef SIM_LINE_H
#define SIM_LINE_H

#include "base/base.h"

#include <stdio.h>

#define MAX_LINE 1024
#define MAX_SETTINGS 16

struct line {
	const char *file_name;
	unsigned int number;
	const char *keyword;
	const char *name; /* NULL if there is none */
	struct {
		const char *key;
		char *value;
		bool taken;
	} settings[MAX_SETTINGS];
	unsigned int setting_count;
	char known_keys[256]; /* those asked for so far, to offer for a misspelt one */
	char text[MAX_LINE + 2];
	char words[2 * MAX_LINE + 4];
};

struct choice {
	const char *word;
	uint64_t value;
};

/* Reads up to the next line that says something; false at the end of the file. */
bool line_read(struct line *line, FILE *file);
PRINTF_LIKE(2) _Noreturn void line_fail(const struct line *line, const char *format, ...);

/* These leave *value alone if the key is absent. Choices end with a NULL word. */
char *line_take(struct line *line, const char *key);
void line_take_number(struct line *line, const char *key, uint64_t least, uint64_t most,
		      uint64_t *value);
void line_take_duration(struct line *line, const char *key, uint64_t *nanoseconds);
void line_take_choice(struct line *line, const char *key, const struct choice *choices,
		      uint64_t *value);
/* Refuses any setting that nobody took. */
void line_finish(const struct line *line);

#endif
