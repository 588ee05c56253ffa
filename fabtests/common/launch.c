/* SPDX-License-Identifier: BSD-2-Clause */
#include "launch.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "group.h"
#include "output.h"

/* How long a rank has to say where it is, once it has been asked to end. */
#define GRACE_SECONDS 2

static void set_variables(const char *const *settings, size_t most)
{
	for (size_t i = 0; i < most && settings[i]; i++)
		CHECK_OK(putenv((char *)settings[i]));
}

_Noreturn static void become_rank(const struct launch *launch, int which, const int *links,
				  int gate, char **argv)
{
	const struct test_case *test = launch->test;
	char identity[256];
	int used = snprintf(identity, sizeof(identity), "%s %d", test->name, which);
	sigset_t none;

	/* No rank outlives the runner, however that ends. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	dup2(gate, STDIN_FILENO);
	dup2(launch->outputs[which], STDOUT_FILENO);
	dup2(launch->outputs[which], STDERR_FILENO);

	for (int other = 0; other < test->ranks; other++) {
		if (other != which)
			CHECK_OK(fcntl(links[other], F_SETFD, 0));
		used += snprintf(identity + used, sizeof(identity) - used, " %d", links[other]);
	}
	setenv(RANK_VARIABLE, identity, 1);
	setenv("FI_PROVIDER", options.provider, 1);
	/*
	 * Debian's libfabric links a library that would catch crashes and write files about them.
	 */
	setenv("IPATH_NO_BACKTRACE", "1", 1);
	if (options.rank_variable)
		setenv(options.rank_variable, (char[]){'0' + which, '\0'}, 1);
	set_variables(options.sides[side_of(which)].settings, MAX_SETTINGS);
	set_variables(test->environment, COUNT_OF(test->environment));
	/* Under valgrind, only reading the link gives this program and not valgrind. */
	execv(realpath("/proc/self/exe", NULL) ?: "/proc/self/exe", argv);
	FAIL("cannot start a rank: %s", strerror(errno));
}

void launch_prepare(struct launch *launch, char **argv)
{
	int count = launch->test->ranks, links[MAX_RANKS][MAX_RANKS] = {0}, gate[2];

	CHECK(count <= MAX_RANKS);
	CHECK_OK(pipe2(gate, O_CLOEXEC));
	for (int which = 0; which < count; which++) {
		for (int other = 0; other < which; other++) {
			int pair[2];

			CHECK_OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
			links[which][other] = pair[0];
			links[other][which] = pair[1];
		}
	}
	for (int which = 0; which < count; which++) {
		launch->outputs[which] = output_create();
		launch->processes[which] = fork();
		CHECK(launch->processes[which] >= 0);
		if (!launch->processes[which])
			become_rank(launch, which, links[which], gate[0], argv);
		for (int other = 0; other < count; other++)
			if (other != which)
				close(links[which][other]);
	}
	close(gate[0]);
	launch->gate = gate[1];
}

/* The first rank to end badly decides: the others then fail for lack of it. */
static void judge(struct launch *launch, int which, int status)
{
	int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;

	if (launch->verdict != PASSED || code == EXIT_SUCCESS)
		return;
	if (code == EXIT_SKIPPED)
		launch->verdict = SKIPPED;
	else if (code != EXIT_ABANDONED)
		launch->verdict = FAILED;
	snprintf(launch->reason, sizeof(launch->reason), "rank %d: %s", which,
		 WIFSIGNALED(status)	  ? strsignal(WTERMSIG(status))
		 : code == EXIT_ABANDONED ? "another rank left early"
					  : "failed");
}

/* Returns how many ranks still run. */
static int reap(struct launch *launch)
{
	int running = 0, status;

	for (int which = 0; which < launch->test->ranks; which++) {
		if (!launch->processes[which])
			continue;
		if (waitpid(launch->processes[which], &status, WNOHANG) > 0) {
			launch->processes[which] = 0;
			judge(launch, which, status);
		} else {
			running++;
		}
	}
	return running;
}

/* Returns true once all ranks have ended; false if time runs out or the verdict changes first. */
static bool await_ranks(struct launch *launch, double seconds)
{
	double deadline = seconds_now() + seconds * options.time_scale;
	const struct timespec nap = {.tv_nsec = 100000000};
	enum verdict verdict = launch->verdict;
	sigset_t child_ended;

	sigemptyset(&child_ended);
	sigaddset(&child_ended, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_ended, NULL);
	while (reap(launch)) {
		if (launch->verdict != verdict || seconds_now() > deadline)
			return false;
		sigtimedwait(&child_ended, NULL, &nap);
	}
	return true;
}

static void end_ranks(struct launch *launch, int signal_number)
{
	for (int which = 0; which < launch->test->ranks; which++)
		if (launch->processes[which])
			kill(launch->processes[which], signal_number);
}

/* A rank that left checks out says so, and may still exit with success. */
static void find_skip_reason(struct launch *launch)
{
	for (int which = 0; which < launch->test->ranks; which++) {
		char *text = output_read(launch->outputs[which]), *rest = text, *line;

		while ((line = strsep(&rest, "\n"))) {
			if (strncmp(line, SKIP_PREFIX, strlen(SKIP_PREFIX)) != 0)
				continue;
			launch->verdict = SKIPPED;
			snprintf(launch->reason, sizeof(launch->reason), "%s",
				 line + strlen(SKIP_PREFIX));
		}
		free(text);
	}
}

void launch_run(struct launch *launch)
{
	close(launch->gate);
	if (!await_ranks(launch, launch->test->seconds)) {
		if (launch->verdict == PASSED) {
			launch->verdict = FAILED;
			snprintf(launch->reason, sizeof(launch->reason), "out of time");
		}
		end_ranks(launch, SIGTERM);
		while (!await_ranks(launch, GRACE_SECONDS))
			end_ranks(launch, SIGKILL);
	}
	/* Ranks were abandoned by one that exited as if it had finished. */
	if (launch->verdict == PASSED && launch->reason[0])
		launch->verdict = FAILED;
	if (launch->verdict != FAILED)
		find_skip_reason(launch);
}
