/* SPDX-License-Identifier: BSD-2-Clause */
#include "adapter/adapter.h"
#include "config.h"
#include "launcher/launcher.h"

#include <getopt.h>
#include <stdlib.h>

static const char usage[] =
	"Usage: keel-sim [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"       keel-sim ctl CONTROL [ARGUMENT]...\n"
	"Runs COMMAND with simulated ConnectX adapters on a private fabric.\n"
	"\n"
	"  --device mlx5|mlx4    the adapter of each host (default: mlx5)\n"
	"  --hosts N             N identical hosts, node0 and up (default: 1)\n"
	"  --link-layer ib|roce  their link layer (default: ib)\n"
	"  --topology FILE       hosts, adapters and fabrics from FILE, in place of the above\n"
	"  --gpus N              N GPUs on each host that has none in FILE (default: 0)\n"
	"  --peer-memory         let ibv_reg_mr take GPU memory, as nvidia-peermem does\n"
	"  --locked-memory SIZE  what each process may pin, such as 8MiB (default: no limit)\n"
	"  --fault 'CONTROL'     apply a ctl command before COMMAND starts; may be repeated\n"
	"  --seed N              for random faults (default: 1)\n"
	"  --slowdown FACTOR     model rates and latency, on a fabric so many times slower\n"
	"  --send-delay TIME     wait this long before sending each WQE (default: 0)\n"
	"  --read-delay TIME     hold a READ that is overtaken this long (default: 200us)\n"
	"  --verbose             explain refused commands, error completions and dropped packets\n"
	"  --help, --version\n"
	"\n"
	"KEEL_SIM_HOST, a name or an index from 0, picks the host of each process.\n"
	"Inside COMMAND, 'keel-sim ctl' reads counters and injects faults: see 'keel-sim ctl "
	"help'.\n"
	"\n"
	"The exit status is COMMAND's, or 99 if a program broke the adapter's rules, 125 if\n"
	"keel-sim failed, and 126 or 127 if COMMAND could not be run or found.\n";

static const struct option known_options[] = {
	{"device", required_argument, NULL, 'd'},
	{"hosts", required_argument, NULL, 'n'},
	{"link-layer", required_argument, NULL, 'l'},
	{"topology", required_argument, NULL, 't'},
	{"gpus", required_argument, NULL, 'g'},
	{"peer-memory", no_argument, NULL, 'p'},
	{"locked-memory", required_argument, NULL, 'm'},
	{"fault", required_argument, NULL, 'f'},
	{"seed", required_argument, NULL, 's'},
	{"slowdown", required_argument, NULL, 'c'},
	{"send-delay", required_argument, NULL, 'S'},
	{"read-delay", required_argument, NULL, 'R'},
	{"verbose", no_argument, NULL, 'v'},
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, 'V'},
	{0},
};

static void apply(struct options *options, int letter, const char *value)
{
	switch (letter) {
	case 'd':
		if (!same_word(value, "mlx5") && !same_word(value, "mlx4"))
			die("--device is '%s'; it must be mlx5 or mlx4", value);
		options->device = same_word(value, "mlx5") ? "mlx5" : "mlx4";
		break;
	case 'n':
		if (!parse_number(value, &options->hosts) || !options->hosts ||
		    options->hosts > MAX_HOSTS)
			die("--hosts is '%s'; it must be from 1 to %d", value, MAX_HOSTS);
		break;
	case 'l':
		if (!same_word(value, "ib") && !same_word(value, "infiniband") &&
		    !same_word(value, "roce") && !same_word(value, "ethernet"))
			die("--link-layer is '%s'; it must be ib or roce", value);
		options->link_layer = value;
		break;
	case 't':
		options->topology_file = value;
		break;
	case 'g':
		if (!parse_number(value, &options->gpus) || options->gpus > MAX_GPUS)
			die("--gpus is '%s'; it must be from 0 to %d", value, MAX_GPUS);
		break;
	case 'p':
		options->peer_memory = true;
		break;
	case 'm':
		if (!parse_size(value, &options->locked_memory) || !options->locked_memory)
			die("--locked-memory is '%s'; it must be a size such as 64k or 8MiB",
			    value);
		break;
	case 'f':
		if (options->fault_count == MAX_START_FAULTS)
			die("more than %d --fault options", MAX_START_FAULTS);
		options->faults[options->fault_count++] = value;
		break;
	case 's':
		if (!parse_number(value, &options->seed))
			die("--seed is '%s'; it must be a whole number", value);
		break;
	case 'c':
		if (!parse_number(value, &engine.slowdown) || engine.slowdown > MAX_SLOWDOWN)
			die("--slowdown is '%s'; it must be a whole number up to %d", value,
			    MAX_SLOWDOWN);
		break;
	case 'S':
	case 'R':
		if (!parse_duration(value, letter == 'S' ? &engine.send_delay : &engine.read_delay))
			die("the delay '%s' must have a unit, as in 200us, 5ms or 1s, and be an "
			    "hour at most",
			    value);
		break;
	case 'v':
		report_verbose = true;
		break;
	case 'h':
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	case 'V':
		puts("keel-sim " PACKAGE_VERSION);
		exit(EXIT_SUCCESS);
	default:
		die("see 'keel-sim --help'");
	}
}

void options_parse(struct options *options, int argc, char **argv)
{
	int letter;

	*options = (struct options){.seed = 1};
	while ((letter = getopt_long(argc, argv, "+hv", known_options, NULL)) != -1)
		apply(options, letter, optarg);
	if (options->topology_file && (options->device || options->hosts || options->link_layer))
		die("--topology describes everything; leave out --device, --hosts and "
		    "--link-layer");
	if (optind == argc)
		die("no command to run; see 'keel-sim --help'");
	options->command = argv + optind;
}
