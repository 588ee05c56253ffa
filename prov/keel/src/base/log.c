/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

#define REPORTS_PER_SECOND 20

struct fi_provider keel_provider = {.name = "keel"};

void keel_make_printable(char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

void keel_append(char *text, size_t size, const char *format, ...)
{
	size_t used = strlen(text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, size - used, format, arguments);
	va_end(arguments);
}

/* Without a lock, which a fork could leave held. A race only lets a line more through. */
static bool admit(const char *line)
{
	static _Atomic uint64_t period, previous;
	static atomic_uint count;
	uint64_t now = keel_now() / KEEL_SECOND, digest = now;

	for (; *line; line++)
		digest = digest * 31 + (unsigned char)*line;
	if (atomic_exchange(&period, now) != now)
		atomic_store(&count, 0);
	return atomic_exchange(&previous, digest) != digest &&
	       atomic_fetch_add(&count, 1) < REPORTS_PER_SECOND;
}

void keel_report(const char *format, ...)
{
	KEEL_UNCANCELLABLE;
	char line[KEEL_MESSAGE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	keel_make_printable(line);
	if (admit(line))
		fprintf(stderr, "keel: %s\n", line);
}
