/* SPDX-License-Identifier: BSD-2-Clause */
#include "check.h"

#include <execinfo.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "options.h"

static _Thread_local char last_step[256];

void step(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(last_step, sizeof(last_step), format, arguments);
	va_end(arguments);
}

void report_position(void)
{
	void *frames[12];

	if (last_step[0])
		dprintf(STDERR_FILENO, "during: %s\n", last_step);
	backtrace_symbols_fd(frames, backtrace(frames, COUNT_OF(frames)), STDERR_FILENO);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s:%d: %s\n", basename(file), line, text);
	report_position();
	/* Objects are still open: a leak report would only bury the reason. */
	_exit(EXIT_FAILURE);
}

void fail_comparison(const char *file, int line, const char *what, uint64_t actual,
		     const char *relation, uint64_t expected)
{
	fail_at(file, line,
		"%s is %" PRIu64 " (%#" PRIx64 "), but must be %s %" PRIu64 " (%#" PRIx64 ")", what,
		actual, actual, relation, expected, expected);
}

static const char *result_text(int64_t result)
{
	return fi_strerror(result < 0 ? -result : 0);
}

void fail_call(const char *file, int line, const char *call, int64_t result, int64_t expected)
{
	fail_at(file, line, "%s returned %" PRId64 " (%s), not %" PRId64 " (%s)", call, result,
		result_text(result), expected, result_text(expected));
}

void skip(const char *reason)
{
	fprintf(stderr, SKIP_PREFIX "%s\n", reason);
	_exit(EXIT_SKIPPED);
}

void require_feature(bool offered, const char *feature)
{
	char reason[512];

	if (offered)
		return;
	snprintf(reason, sizeof(reason), "%s does not offer %s", options.provider, feature);
	if (options.require_features)
		FAIL("%s", reason);
	skip(reason);
}

void require_direct_access(void)
{
	if (!adapters_reach_buffers())
		skip("needs buffers that adapters reach: host memory, or --way direct");
}

bool on_keel(void)
{
	static bool reported;

	if (!options.keel && !reported) {
		fputs(SKIP_PREFIX "keel's own checks; the others passed\n", stderr);
		reported = true;
	}
	return options.keel;
}
