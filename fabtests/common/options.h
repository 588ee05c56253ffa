/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line, which the runner passes on to every rank. */
#ifndef HARNESS_OPTIONS_H
#define HARNESS_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_keel.h>

#include "case.h"

#define SIDES 2
#define MAX_SETTINGS 32

struct side {
	const char *settings[MAX_SETTINGS + 1]; /* VARIABLE=VALUE, up to a NULL */
	enum fi_keel_path path; /* towards the other side; FI_KEEL_PATH_NONE accepts any */
	bool on_gpu;
};

/* How long messages move between device buffers. */
enum gpu_way {
	WAY_UNKNOWN,
	WAY_DIRECT,
	WAY_IPC,
	WAY_STAGED,
	GPU_WAYS,
};

struct options {
	const char *provider;
	bool keel; /* the provider is keel */
	struct side sides[SIDES];
	enum gpu_way way;
	const char *rank_variable; /* or NULL */
	double time_scale;
	uint64_t seed;
	bool list;
	bool verbose;
	bool require_features;
	char **patterns; /* up to a NULL */
};

extern struct options options;

static inline bool uses_gpus(void)
{
	return options.sides[0].on_gpu || options.sides[1].on_gpu;
}

/* False if the device memory of one side is staged. */
static inline bool adapters_reach_buffers(void)
{
	return !uses_gpus() || options.way == WAY_DIRECT;
}

/* Exits on bad usage. */
void options_parse(int argc, char **argv);
bool options_select(const struct test_case *test);
const char *path_name(enum fi_keel_path path);
const char *way_name(enum gpu_way way);

#endif
