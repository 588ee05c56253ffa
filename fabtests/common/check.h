/* SPDX-License-Identifier: BSD-2-Clause */
/* How a rank fails or skips its case. A failed check ends the rank at once. */
#ifndef HARNESS_CHECK_H
#define HARNESS_CHECK_H

#include <stdbool.h>
#include <stdint.h>

#include <rdma/fi_errno.h>

/* What a rank tells the runner, besides EXIT_SUCCESS and EXIT_FAILURE. */
#define EXIT_SKIPPED 77
#define EXIT_ABANDONED 78 /* another rank ended first, and has the reason */
#define SKIP_PREFIX "skipped: "

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define CHECK_THAT(actual, relation, expected)                                           \
	do {                                                                             \
		uint64_t actual_ = (actual), expected_ = (expected);                     \
		if (!(actual_ relation expected_))                                       \
			fail_comparison(__FILE__, __LINE__, #actual, actual_, #relation, \
					expected_);                                      \
	} while (0)

#define CHECK_EQUAL(actual, expected) CHECK_THAT(actual, ==, expected)

/* For libfabric calls, whose negative results are shown in words. */
#define CHECK_RETURNS(call, expected)                                              \
	do {                                                                       \
		int64_t result_ = (call);                                          \
		if (result_ != (int64_t)(expected))                                \
			fail_call(__FILE__, __LINE__, #call, result_, (expected)); \
	} while (0)

#define CHECK_OK(call) CHECK_RETURNS(call, 0)

/* For a call that opens an optional kind of object. */
#define CHECK_OFFERED(call, feature)                                      \
	do {                                                              \
		int opened_ = (call);                                     \
		require_feature(opened_ != -FI_ENOSYS, feature);          \
		if (opened_)                                              \
			fail_call(__FILE__, __LINE__, #call, opened_, 0); \
	} while (0)

_Noreturn void fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
_Noreturn void fail_comparison(const char *file, int line, const char *what, uint64_t actual,
			       const char *relation, uint64_t expected);
_Noreturn void fail_call(const char *file, int line, const char *call, int64_t result,
			 int64_t expected);

/* Says what the rank is doing; shown if it then fails or runs out of time. */
void step(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints the last step and the call stack. For a signal handler, too. */
void report_position(void);

_Noreturn void skip(const char *reason);

/* Skips the case unless the feature is offered; fails it under --require-features. */
void require_feature(bool offered, const char *feature);

/* Skips a case about what the adapter does by itself, unless adapters_reach_buffers(). */
void require_direct_access(void);

/* Guards a check that only keel can pass. With another provider, the case ends as a skip. */
bool on_keel(void);

#endif
