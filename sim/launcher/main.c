/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds the cluster, starts the command, and serves as its kernel and adapters until it ends. */
#include "kernel/kernel.h"
#include "launcher/launcher.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

/* How long a command that has been asked to stop may take over it. */
#define GRACE (3 * SECOND)
#define PRIORITY_BOOST 10
#define DAEMON_SLICE (100 * MICROSECOND)
#define COMMAND_SLICE (200 * MICROSECOND)

static FILE *describe_identical_hosts(const struct options *options, char **text)
{
	size_t size;
	FILE *file = open_memstream(text, &size);

	if (!file)
		return NULL;
	fputs("keel-sim-topology 1\n", file);
	for (unsigned int i = 0; i < MAX(options->hosts, 1); i++)
		fprintf(file, "host node%u\nadapter %s_0\nport link_layer=%s\n", i,
			options->device ? options->device : "mlx5",
			options->link_layer ? options->link_layer : "ib");
	return fclose(file) ? NULL : fmemopen(*text, size, "r");
}

static void equip_host(struct host *host, const struct options *options)
{
	if (!host->locked_memory)
		host->locked_memory = options->locked_memory;
	host->peer_memory |= options->peer_memory;
	for (uint64_t left = host->gpu_count ? 0 : options->gpus; left; left--)
		topology_add_gpu(host);
}

static void load_topology(const struct options *options)
{
	const char *name =
		options->topology_file ? options->topology_file : "the built-in topology";
	char *text = NULL;
	FILE *file = options->topology_file ? fopen(name, "re")
					    : describe_identical_hosts(options, &text);

	if (!file)
		die("cannot open %s: %s", name, strerror(errno));
	topology_read(file, name);
	fclose(file);
	free(text);
	for (unsigned int i = 0; i < topology.host_count; i++)
		equip_host(topology.hosts[i], options);
	if (options->peer_memory && !topology.gpu_count)
		die("--peer-memory is for simulated GPUs; add --gpus");
}

static void apply_start_faults(const struct options *options)
{
	engine.now = clock_now();
	fault_seed(options->seed);
	schedule_seed(options->seed);
	for (unsigned int i = 0; i < options->fault_count; i++) {
		char text[1024] = "";
		FILE *output = fmemopen(text, sizeof(text) - 1, "w");
		int error = output ? control_execute(options->faults[i], output) : errno;

		if (output)
			fclose(output);
		if (error)
			die("--fault '%s': %s", options->faults[i],
			    *text ? strtok(text, "\n") : strerror(error));
	}
}

/* Since Linux 6.12 a task may choose its time slice, and preempts those with longer ones. */
static void set_time_slice(uint64_t slice)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} scheduling = {
		.size = sizeof(scheduling),
		.policy = SCHED_OTHER,
		.nice = getpriority(PRIO_PROCESS, 0),
		.runtime = slice,
	};

	syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

/* After the fork, so that the command inherits none of it. Each is only a help, and may fail. */
static void tune_daemon(void)
{
	struct rlimit files;

	set_time_slice(DAEMON_SLICE);
	/* Every process waits on this one, so an equal share is too little when many spin. */
	setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) - PRIORITY_BOOST);
	prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0);
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

/* Signals wait in a descriptor from here on, so that none can cut the clean-up short. */
static int catch_signals(sigset_t *original)
{
	static const int caught[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGPIPE};
	sigset_t set;
	int fd;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_LENGTH(caught); i++)
		sigaddset(&set, caught[i]);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &set, original);
	fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd < 0)
		die("signalfd: %s", strerror(errno));
	return fd;
}

static int supervise(pid_t command, int signal_fd)
{
	struct signalfd_siginfo received;
	uint64_t deadline = NEVER;
	int status = 0, stopped_by = 0;

	while (!command_reap(command, &status) && clock_now() < deadline) {
		server_run(signal_fd, deadline);
		while (read(signal_fd, &received, sizeof(received)) == sizeof(received)) {
			if (received.ssi_signo == SIGCHLD || received.ssi_signo == SIGPIPE)
				continue;
			stopped_by = received.ssi_signo;
			/* The terminal has already sent its signals to the whole process group. */
			if (received.ssi_code != SI_KERNEL)
				kill(command, stopped_by);
			deadline = MIN(deadline, clock_now() + GRACE);
		}
		if (violation_count && deadline == NEVER) {
			kill(command, SIGTERM);
			deadline = clock_now() + GRACE;
		}
	}
	if (violation_count) {
		report("the run failed: a program broke the adapter's rules");
		return SIM_EXIT_VIOLATION;
	}
	return stopped_by ? 128 + stopped_by : status;
}

int main(int argc, char **argv)
{
	struct options options;
	sigset_t original_mask;
	const char *root;
	int signal_fd;
	pid_t command;

	if (argc > 1 && !strcmp(argv[1], "ctl"))
		return ctl_main(argc - 2, argv + 2);
	options_parse(&options, argc, argv);
	load_topology(&options);
	signal_fd = catch_signals(&original_mask);
	root = workspace_create();
	sysfs_create(root);
	gpus_follow_clock();
	if (topology.gpu_count)
		command_provide_cuda(root);
	server_listen(root);
	apply_start_faults(&options);
	/* Under the clock, a process that polls must not keep another waiting for milliseconds. */
	if (engine.slowdown)
		set_time_slice(COMMAND_SLICE);
	command = command_start(options.command, root, &original_mask);
	tune_daemon();
	return supervise(command, signal_fd);
}
