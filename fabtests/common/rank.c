/* SPDX-License-Identifier: BSD-2-Clause */
#include "rank.h"

#include <execinfo.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "endpoint.h"
#include "group.h"
#include "output.h"
#include "path.h"

static void end_on_request(int signal_number)
{
	(void)signal_number;
	report_position(); // NOLINT(bugprone-signal-handler): at worst, the runner kills the rank
	_exit(EXIT_ABANDONED);
}

static const struct test_case *join_case(const char *identity)
{
	size_t name_length = strcspn(identity, " ");
	const struct test_case *test = all_cases;
	int own_rank, links[MAX_RANKS];
	char *rest;

	while (test && (strncmp(test->name, identity, name_length) != 0 || test->name[name_length]))
		test = test->next;
	CHECK(test);
	own_rank = strtol(identity + name_length, &rest, 10);
	for (int other = 0; other < test->ranks; other++)
		links[other] = strtol(rest, &rest, 10);
	group_join(own_rank, test->ranks, links);
	return test;
}

static void skip_if_unfit(const struct test_case *test)
{
	enum fi_keel_path path = options.sides[0].path;

	if ((test->keel_only || test->transport) && !options.keel)
		skip("only keel behaves this way");
	if (test->transport == FABRIC_ONLY && path != FI_KEEL_PATH_VERBS &&
	    path != FI_KEEL_PATH_MLX5)
		skip("needs the fabric: --path0 verbs or mlx5");
	if (test->transport == SHM_ONLY && path != FI_KEEL_PATH_SHM)
		skip("needs shared memory: --path0 shm");
	if (test->memory == HOST_MEMORY_ONLY && uses_gpus())
		skip("is about host memory");
	if (test->memory == DEVICE_MEMORY_ONLY &&
	    !(options.sides[0].on_gpu && options.sides[1].on_gpu && options.way))
		skip("needs --gpu both and --way");
}

int rank_main(const char *identity)
{
	const struct test_case *test = join_case(identity);
	void *frame;

	/* The first call loads a library, which a signal handler could not do. */
	backtrace(&frame, 1);
	signal(SIGTERM, end_on_request);
	while (getchar() != EOF)
		;
	skip_if_unfit(test);

	test->run();

	step("closing");
	endpoint_finish_all();
	if (ranks > 1 && !test->no_traffic)
		path_check_used();
	return EXIT_SUCCESS;
}

void with_variable(const char *name, const char *value,
		   void (*body)(const char *name, const char *value))
{
	pid_t child;
	int status;

	step("%s='%s'", name, value);
	output_forget();
	child = fork();
	CHECK(child >= 0);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setenv(name, value, 1);
		body(name, value);
		endpoint_finish_all();
		exit(EXIT_SUCCESS);
	}
	CHECK_RETURNS(waitpid(child, &status, 0), child);
	if (WIFSIGNALED(status))
		FAIL("the child ended: %s", strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status))
		_exit(WEXITSTATUS(status));
}
