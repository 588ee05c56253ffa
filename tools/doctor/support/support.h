/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages, memory, text and JSON values. What cannot be allocated ends the program. */
#ifndef DOCTOR_SUPPORT_H
#define DOCTOR_SUPPORT_H

#include <jansson.h>

#include "base/clock.h"
#include "base/log.h"

/* The exit statuses of a monitoring plug-in. */
enum exit_status {
	EXIT_HEALTHY,
	EXIT_WARNINGS,
	EXIT_FAILURES,
	EXIT_UNCHECKED,
};

#define TEXT_SIZE 1024
#define PROVIDER_FILE "libkeel-fi.so"

/* Declares `item`. A missing array is an empty one. */
#define EACH(item, array)                                                                          \
	for (json_t * (item), *item##_all = (array), **item##_once = &(item); item##_once;         \
	     item##_once = NULL)                                                                   \
		for (size_t item##_index = 0; ((item) = json_array_get(item##_all, item##_index)); \
		     item##_index++)

KEEL_PRINTF(1, 2) void say(const char *format, ...);
KEEL_PRINTF(1, 2) _Noreturn void die(const char *format, ...);

void *allocate(size_t size);

/* A JSON string of printable ASCII, whatever bytes went in. */
KEEL_PRINTF(1, 2) json_t *text(const char *format, ...);
KEEL_PRINTF(1, 0) json_t *text_from(const char *format, va_list arguments);

/* The first line of a small file, or "" if it cannot be read. */
KEEL_PRINTF(2, 3) const char *read_line(char line[TEXT_SIZE], const char *path_format, ...);

/* Adds an item to a list with commas. */
KEEL_PRINTF(2, 3) void list_item(char list[TEXT_SIZE], const char *format, ...);

/* As one word for a POSIX shell. Valid until the next call. */
const char *quoted(const char *word);

const char *this_host(void);

static inline const char *plural(size_t count)
{
	return count == 1 ? "" : "s";
}

/* Members of an object. One that is missing or of another type reads as "", 0 or false. */

static inline const char *text_of(const json_t *object, const char *key)
{
	const char *value = json_string_value(json_object_get(object, key));

	return value ? value : "";
}

static inline long long integer_of(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline double real_of(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static inline bool flag_of(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* Makes the array if the object has none. */
json_t *array_of(json_t *object, const char *key);

#endif
