/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Named test cases. Every rank of a case is a fresh process that runs the case's body:
 *
 *	CASE(topic, name, .ranks = 4, .environment = {"FI_KEEL_SRQ_SIZE=4"})
 *	{
 *		struct endpoint *endpoint = endpoint_start(SETUP());
 *		...
 *	}
 *
 * When the body returns, the harness waits for all ranks, proves the path and closes what is open.
 */
#ifndef HARNESS_CASE_H
#define HARNESS_CASE_H

#include <stdbool.h>

#include "util.h"

#define MAX_RANKS 8

/* For the environment of a case that needs a rank to stand still between its calls. */
#define MANUAL_PROGRESS "FI_KEEL_BACKGROUND_PROGRESS=0"

/* For the environment of a case that counts on its few peers never moving between RC and DC. */
#define STEADY_LANES "FI_KEEL_RC_PEERS=8"

/* What --path0 must name, or the case is skipped. */
enum transport {
	ANY_TRANSPORT,
	FABRIC_ONLY,
	SHM_ONLY,
};

/* What --gpu must say, or the case is skipped. */
enum memory {
	ANY_MEMORY,
	HOST_MEMORY_ONLY,
	DEVICE_MEMORY_ONLY, /* on both sides, with a --way */
};

struct test_case {
	const char *name;
	void (*run)(void);
	int ranks;
	int seconds; /* the time limit, before --time-scale */
	enum transport transport;
	enum memory memory;
	bool keel_only;
	bool no_traffic; /* nothing passes between the sides, so there is no path to prove */
	const char *environment[6];
	struct test_case *next;
};

/* Sorted by name. */
extern struct test_case *all_cases;

void case_register(struct test_case *test);

#define CASE(topic, title, ...)                                                          \
	static void topic##_##title(void);                                               \
	__attribute__((constructor)) static void register_##topic##_##title(void)        \
	{                                                                                \
		static struct test_case test = {                                         \
			.name = #topic "." #title, .run = topic##_##title, __VA_ARGS__}; \
		case_register(&test);                                                    \
	}                                                                                \
	static void topic##_##title(void)

#endif
