/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages for operators (standard error) and for developers (libfabric's log). */
#ifndef KEEL_BASE_LOG_H
#define KEEL_BASE_LOG_H

#include <errno.h>

#include <rdma/providers/fi_log.h>

#include "base/compiler.h"
#include "base/thread.h"

#define KEEL_MESSAGE_SIZE 1024

extern struct fi_provider keel_provider;

#define KEEL_INFO(...)                                             \
	do {                                                       \
		KEEL_UNCANCELLABLE;                                \
		FI_INFO(&keel_provider, FI_LOG_CORE, __VA_ARGS__); \
	} while (0)

/* One line on standard error, whatever the log level. Repeats and floods are dropped. */
KEEL_COLD KEEL_PRINTF(1, 2) void keel_report(const char *format, ...);

/* Replaces what a terminal or a log parser could take for a command. */
void keel_make_printable(char *text);

/* Appends to a string, and cuts off what does not fit. */
KEEL_PRINTF(3, 4) void keel_append(char *text, size_t size, const char *format, ...);

#endif
