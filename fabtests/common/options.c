/* SPDX-License-Identifier: BSD-2-Clause */
#include "options.h"

#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXIT_USAGE 2

struct options options = {.provider = "keel", .time_scale = 1, .seed = 1};

static const char usage[] =
	"Usage: %s [OPTION]... [CASE or GLOB]...\n"
	"Runs each case in fresh processes: even ranks on side 0, odd ranks on side 1.\n"
	"\n"
	"  --list              name the cases and run none\n"
	"  --exclude GLOB      leave these cases out; repeatable\n"
	"  --side0 VAR=VALUE   set a variable on that side; repeatable; also --side1\n"
	"  --rank-in VAR       set a variable to each rank's number\n"
	"  --path0 PATH        prove that this side reaches the other by shm, verbs or mlx5;\n"
	"                      also --path1\n"
	"  --gpu SIDES         put the buffers of side 0, 1 or both in device memory\n"
	"  --way WAY           prove that long device messages go direct, by ipc or staged\n"
	"  --time-scale N      multiply every time limit by N\n"
	"  --seed N            vary the data and the random choices (default 1)\n"
	"  --require-features  fail, rather than skip, a case that needs what is not offered\n"
	"  --provider NAME     try the cases on another provider, without keel's own checks\n"
	"  --verbose           show the ranks' output for cases that pass, too\n";

static const struct option long_options[] = {
	{"list", no_argument, NULL, 'l'},	    {"exclude", required_argument, NULL, 'x'},
	{"side0", required_argument, NULL, '0'},    {"side1", required_argument, NULL, '1'},
	{"rank-in", required_argument, NULL, 'n'},  {"path0", required_argument, NULL, 'a'},
	{"path1", required_argument, NULL, 'b'},    {"time-scale", required_argument, NULL, 't'},
	{"seed", required_argument, NULL, 's'},	    {"require-features", no_argument, NULL, 'r'},
	{"provider", required_argument, NULL, 'p'}, {"verbose", no_argument, NULL, 'v'},
	{"gpu", required_argument, NULL, 'g'},	    {"way", required_argument, NULL, 'w'},
	{"help", no_argument, NULL, 'h'},	    {0},
};

static const char *excluded[MAX_SETTINGS + 1];

_Noreturn static void refuse(const char *value, const char *reason)
{
	fprintf(stderr, "%s: '%s' %s\n", program_invocation_short_name, value, reason);
	exit(EXIT_USAGE);
}

const char *path_name(enum fi_keel_path path)
{
	static const char *const names[] = {"none", "shm", "verbs", "mlx5"};

	return path < COUNT_OF(names) ? names[path] : "unknown";
}

static enum fi_keel_path parse_path(const char *name)
{
	for (enum fi_keel_path path = FI_KEEL_PATH_SHM; path <= FI_KEEL_PATH_MLX5; path++)
		if (!strcmp(name, path_name(path)))
			return path;
	refuse(name, "is not shm, verbs or mlx5");
}

const char *way_name(enum gpu_way way)
{
	static const char *const names[GPU_WAYS] = {"unknown", "direct", "ipc", "staged"};

	return names[way];
}

static enum gpu_way parse_way(const char *name)
{
	for (enum gpu_way way = WAY_DIRECT; way < GPU_WAYS; way++)
		if (!strcmp(name, way_name(way)))
			return way;
	refuse(name, "is not direct, ipc or staged");
}

static void parse_gpu_sides(const char *text)
{
	bool both = !strcmp(text, "both");

	options.sides[0].on_gpu = both || !strcmp(text, "0");
	options.sides[1].on_gpu = both || !strcmp(text, "1");
	if (!options.sides[0].on_gpu && !options.sides[1].on_gpu)
		refuse(text, "is not 0, 1 or both");
}

static void append(const char **list, const char *value)
{
	size_t count = 0;

	while (list[count])
		count++;
	if (count == MAX_SETTINGS)
		refuse(value, "is one value too many for its option");
	list[count] = value;
}

static bool matches_any(const char *const *patterns, const char *name)
{
	for (; *patterns; patterns++)
		if (!fnmatch(*patterns, name, 0))
			return true;
	return false;
}

bool options_select(const struct test_case *test)
{
	if (matches_any(excluded, test->name))
		return false;
	return !*options.patterns || matches_any((const char *const *)options.patterns, test->name);
}

/* A mistyped name must not pass for a clean run. */
static void check_patterns(void)
{
	for (char **pattern = options.patterns; *pattern; pattern++) {
		const struct test_case *test = all_cases;

		while (test && fnmatch(*pattern, test->name, 0) != 0)
			test = test->next;
		if (!test)
			refuse(*pattern, "matches no case; see --list");
	}
}

static void parse_option(int option, const char *value)
{
	char *end;

	switch (option) {
	case 'l':
		options.list = true;
		break;
	case 'x':
		append(excluded, value);
		break;
	case '0':
	case '1':
		if (value[0] == '=' || !strchr(value, '='))
			refuse(value, "is not VAR=VALUE");
		append(options.sides[option - '0'].settings, value);
		break;
	case 'n':
		options.rank_variable = value;
		break;
	case 'a':
	case 'b':
		options.sides[option - 'a'].path = parse_path(value);
		break;
	case 'g':
		parse_gpu_sides(value);
		break;
	case 'w':
		options.way = parse_way(value);
		break;
	case 't':
		options.time_scale = strtod(value, &end);
		if (*end || !(options.time_scale > 0))
			refuse(value, "is not a positive number");
		break;
	case 's':
		options.seed = strtoull(value, &end, 0);
		if (*end || end == value)
			refuse(value, "is not a number");
		break;
	case 'r':
		options.require_features = true;
		break;
	case 'p':
		options.provider = value;
		break;
	case 'v':
		options.verbose = true;
		break;
	case 'h':
		printf(usage, program_invocation_short_name);
		exit(EXIT_SUCCESS);
	default:
		fprintf(stderr, usage, program_invocation_short_name);
		exit(EXIT_USAGE);
	}
}

void options_parse(int argc, char **argv)
{
	int option;

	while ((option = getopt_long(argc, argv, "", long_options, NULL)) != -1)
		parse_option(option, optarg);
	options.patterns = argv + optind;
	options.keel = !strcmp(options.provider, "keel");
	check_patterns();
}
