/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/base.h"
#include "protocol.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* One mistake tends to cause many more; the first few tell the story. */
#define VIOLATIONS_SHOWN 5

bool report_verbose;
unsigned int violation_count;

__attribute__((format(printf, 2, 0))) static void print(const char *kind, const char *format,
							va_list arguments)
{
	char text[1024];

	/* One write, so that the line is not mixed with the command's output. */
	vsnprintf(text, sizeof(text), format, arguments);
	fprintf(stderr, "keel-sim: %s%s\n", kind, text);
}

void report(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print("", format, arguments);
	va_end(arguments);
}

void explain(const char *format, ...)
{
	va_list arguments;

	if (!report_verbose)
		return;
	va_start(arguments, format);
	print("", format, arguments);
	va_end(arguments);
}

void violation(const char *format, ...)
{
	va_list arguments;

	if (++violation_count > VIOLATIONS_SHOWN)
		return;
	va_start(arguments, format);
	print("violation: ", format, arguments);
	va_end(arguments);
}

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print("", format, arguments);
	va_end(arguments);
	exit(SIM_EXIT_FAILURE);
}
