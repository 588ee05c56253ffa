/* SPDX-License-Identifier: BSD-2-Clause */
#include "options.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "support/hostlist.h"

#define LONGEST_TIME (24 * 3600)
#define MOST_RANKS 4096
#define MOST_PROCESSES (1 << 20)

struct options options = {.patience = 3 * KEEL_SECOND, .timeout = 60 * KEEL_SECOND};

static const char help[] =
	"Usage: keel-doctor [OPTION]...\n"
	"       LAUNCHER keel-doctor --cluster DIRECTORY [OPTION]...\n"
	"       keel-doctor --pid PID [OPTION]...\n"
	"       eval \"$(keel-doctor --env)\"\n"
	"\n"
	"Checks that MPI jobs can run over keel on this node or, started on every node at\n"
	"once, between the nodes of a cluster. Each finding has a verdict and a cure.\n"
	"\n"
	"  --cluster DIRECTORY  meet the other nodes in this shared directory\n"
	"  --hosts LIST         await these hosts, such as node[01-16],login\n"
	"  --hostfile FILE      await the hosts in FILE\n"
	"  --count N            await N hosts; mpirun and srun need none of the three\n"
	"  --timeout TIME       for the hosts to start, and again to test paths (60s)\n"
	"  --patience TIME      with a port or a process that does not answer (3s)\n"
	"  --ranks N            show how N ranks on a node spread over its ports\n"
	"  --pid PID            show what this running process of yours waits for\n"
	"  --mpi                only print the settings for the MPI on PATH\n"
	"  --env                print them as variables, for a plain mpirun to use keel\n"
	"  --json               print the report as JSON\n"
	"  -v, --verbose        list every pair of ports in a cluster, or every counter\n"
	"  -q, --quiet          print only warnings and failures, and no progress\n"
	"  -h, --help           print this text\n"
	"  --version            print the version\n"
	"\n"
	"Exit status: 0 healthy, 1 warnings, 2 failures, 3 the check could not be made.\n"
	"In a cluster one process prints the report and has that status; the others 0.\n";

enum option_code {
	CLUSTER = 256,
	HOSTS,
	HOSTFILE,
	COUNT,
	TIMEOUT,
	PATIENCE,
	PID,
	RANKS,
	MPI,
	ENV,
	JSON,
	SHOW_VERSION
};

static const struct option known[] = {
	{"cluster", required_argument, NULL, CLUSTER},
	{"hosts", required_argument, NULL, HOSTS},
	{"hostfile", required_argument, NULL, HOSTFILE},
	{"count", required_argument, NULL, COUNT},
	{"timeout", required_argument, NULL, TIMEOUT},
	{"patience", required_argument, NULL, PATIENCE},
	{"pid", required_argument, NULL, PID},
	{"mpi", no_argument, NULL, MPI},
	{"env", no_argument, NULL, ENV},
	{"ranks", required_argument, NULL, RANKS},
	{"json", no_argument, NULL, JSON},
	{"verbose", no_argument, NULL, 'v'},
	{"quiet", no_argument, NULL, 'q'},
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, SHOW_VERSION},
	{0},
};

static size_t parse_count(const char *origin, const char *value, long most)
{
	char *end;
	long count = strtol(value, &end, 10);

	if (end[strspn(end, " \t\r\n")] || count < 1 || count > most)
		die("%s: \"%.80s\" is not a whole number from 1 to %ld", origin, value, most);
	return count;
}

static uint64_t parse_time(const char *origin, const char *value)
{
	static const struct {
		const char *name;
		double seconds;
	} units[] = {{"", 1},	{"s", 1},    {"sec", 1}, {"ms", 1e-3},
		     {"m", 60}, {"min", 60}, {"h", 3600}};
	char *rest, unit[8] = "", excess;
	double number = strtod(value, &rest);

	if (sscanf(rest, "%7s %c", unit, &excess) < 2) {
		for (size_t i = 0; i < count_of(units); i++) {
			double seconds = number * units[i].seconds;

			if (!strcasecmp(unit, units[i].name) && seconds >= 0.1 &&
			    seconds <= LONGEST_TIME)
				return seconds * KEEL_SECOND;
		}
	}
	die("%s: \"%.80s\" is not a time from 100ms to 24h, such as 30s or 2m", origin, value);
}

static json_t *awaited_hosts(void)
{
	if (!options.hosts)
		options.hosts = json_array();
	return options.hosts;
}

/* Open MPI comes first: within a Slurm job, its step leaves out the node that mpirun runs on. */
static void ask_launcher(void)
{
	const char *value;

	if ((value = getenv("OMPI_COMM_WORLD_SIZE")))
		options.process_count = parse_count("OMPI_COMM_WORLD_SIZE", value, MOST_PROCESSES);
	else if ((value = getenv("SLURM_STEP_NODELIST")))
		hostlist_parse(awaited_hosts(), value, "SLURM_STEP_NODELIST");
	else if ((value = getenv("PMI_SIZE")))
		options.process_count = parse_count("PMI_SIZE", value, MOST_PROCESSES);
	else
		die("--cluster needs --hosts, --hostfile or --count, except under mpirun or srun");
}

static void check_combination(bool has_timeout)
{
	if (!options.directory && (options.hosts || options.host_count || has_timeout))
		die("--hosts, --hostfile, --count and --timeout need --cluster DIRECTORY");
	if (options.directory && options.only_mpi)
		die("--mpi cannot be combined with --cluster");
	if (options.pid && (options.directory || options.only_mpi))
		die("--pid cannot be combined with --cluster or --mpi");
	if (options.environment &&
	    (options.directory || options.pid || options.only_mpi || options.json))
		die("--env cannot be combined with --cluster, --pid, --mpi or --json");
	if (options.ranks && (options.environment || options.pid || options.only_mpi))
		die("--ranks cannot be combined with --env, --pid or --mpi");
	if (options.hosts && options.host_count)
		die("--count cannot be combined with --hosts or --hostfile");
	if (options.quiet && options.verbose)
		die("--quiet cannot be combined with --verbose");
	if (options.directory && !options.hosts && !options.host_count)
		ask_launcher();
	if (options.hosts && !json_array_size(options.hosts))
		die("the list of hosts is empty");
}

void options_parse(int count, char **arguments)
{
	bool has_timeout = false;

	for (int code; (code = getopt_long(count, arguments, "hqv", known, NULL)) != -1;) {
		switch (code) {
		case CLUSTER:
			options.directory = optarg;
			break;
		case HOSTS:
			hostlist_parse(awaited_hosts(), optarg, "--hosts");
			break;
		case HOSTFILE:
			hostlist_read(awaited_hosts(), optarg);
			break;
		case COUNT:
			options.host_count = parse_count("--count", optarg, MAX_HOSTS);
			break;
		case TIMEOUT:
			options.timeout = parse_time("--timeout", optarg);
			has_timeout = true;
			break;
		case PATIENCE:
			options.patience = parse_time("--patience", optarg);
			break;
		case PID:
			options.pid = parse_count("--pid", optarg, INT_MAX);
			break;
		case MPI:
			options.only_mpi = true;
			break;
		case ENV:
			options.environment = true;
			break;
		case RANKS:
			options.ranks = parse_count("--ranks", optarg, MOST_RANKS);
			break;
		case JSON:
			options.json = true;
			break;
		case 'v':
			options.verbose = true;
			break;
		case 'q':
			options.quiet = true;
			break;
		case 'h':
			fputs(help, stdout);
			exit(EXIT_SUCCESS);
		case SHOW_VERSION:
			puts("keel-doctor " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			die("see keel-doctor --help");
		}
	}
	if (optind < count)
		die("unexpected argument \"%.80s\"; see keel-doctor --help", arguments[optind]);
	check_combination(has_timeout);
}
