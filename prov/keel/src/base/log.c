/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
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

static bool admit(const char *line)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static char previous[KEEL_MESSAGE_SIZE];
	static uint64_t period_end;
	static unsigned int count;
	uint64_t now = keel_now();
	bool admitted;

	pthread_mutex_lock(&mutex);
	if (now >= period_end) {
		period_end = now + KEEL_SECOND;
		previous[0] = '\0';
		count = 0;
	}
	admitted = strcmp(line, previous) != 0 && count++ < REPORTS_PER_SECOND;
	snprintf(previous, sizeof(previous), "%s", line);
	pthread_mutex_unlock(&mutex);
	return admitted;
}

void keel_report(const char *format, ...)
{
	char line[KEEL_MESSAGE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	keel_make_printable(line);
	if (admit(line))
		fprintf(stderr, "keel: %s\n", line);
}
