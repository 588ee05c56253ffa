/* SPDX-License-Identifier: BSD-2-Clause */
/* A rank's stdout and stderr go to one file in memory, which it and the runner can read back. */
#ifndef HARNESS_OUTPUT_H
#define HARNESS_OUTPUT_H

#include <stddef.h>

int output_create(void);

/* The whole file as a string, to be freed. */
char *output_read(int descriptor);

/*
 * The rank's first line that holds all the words, to be freed; NULL if there is none. Lines from
 * before the last output_forget() are not searched.
 */
#define FIND_OUTPUT(...) output_find((const char *const[]){__VA_ARGS__, NULL})
#define CHECK_OUTPUT(...) output_check((const char *const[]){__VA_ARGS__, NULL})

char *output_find(const char *const *words);
void output_check(const char *const *words);
void output_forget(void);

/* How often the rank has printed the text, forgotten or not. */
size_t output_count(const char *text);

#endif
