/* SPDX-License-Identifier: BSD-2-Clause */
/* Starts the command with the shim preloaded, and sees that nothing it started outlives the run. */
#include "launcher/launcher.h"
#include "protocol.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHIM_NAME "libkeel-sim.so"
#define CUDA_NAME "libkeel-sim-cuda.so"

/* In the build tree, in an installation that has been moved, or where it was installed. */
static char *find_library(const char *name)
{
	static const char *const places[] = {".libs", "../lib/keel"};
	char *self = realpath("/proc/self/exe", NULL), *found = NULL;
	const char *directory = self ? dirname(self) : NULL;
	char path[PATH_MAX];

	for (size_t i = 0; directory && !found && i < ARRAY_LENGTH(places); i++) {
		snprintf(path, sizeof(path), "%s/%s/%s", directory, places[i], name);
		found = realpath(path, NULL);
	}
	free(self);
	snprintf(path, sizeof(path), SHIM_DIRECTORY "/%s", name);
	if (!found)
		found = realpath(path, NULL);
	if (!found)
		die("cannot find %s: %s", path, strerror(errno));
	return found;
}

static void set_environment(const char *root)
{
	const char *others = getenv("LD_PRELOAD");
	char *shim = find_library(SHIM_NAME), *preload;
	char link[PATH_MAX];
	/* LD_PRELOAD has no way to quote its separators. */
	bool needs_link = strpbrk(shim, " :");

	snprintf(link, sizeof(link), "%s/" SHIM_NAME, root);
	/* Others first: a preloaded sanitizer wants that, and passes calls on to the shim. */
	if ((needs_link && symlink(shim, link)) ||
	    asprintf(&preload, "%s%s%s", others ? others : "", others && *others ? ":" : "",
		     needs_link ? link : shim) < 0 ||
	    setenv("LD_PRELOAD", preload, 1) || setenv(SIM_ROOT_VARIABLE, root, 1))
		die("cannot set up the environment: %s", strerror(errno));
	unsetenv("SYSFS_PATH");
	free(preload);
	free(shim);
}

void command_provide_cuda(const char *root)
{
	const char *others = getenv("LD_LIBRARY_PATH");
	char *library = find_library(CUDA_NAME), *search;
	char link[PATH_MAX];

	snprintf(link, sizeof(link), "%s/libcuda.so.1", root);
	if (symlink(library, link) ||
	    asprintf(&search, "%s%s%s", root, others && *others ? ":" : "", others ? others : "") <
		    0 ||
	    setenv("LD_LIBRARY_PATH", search, 1))
		die("cannot set up the environment: %s", strerror(errno));
	free(search);
	free(library);
}

static bool is_my_child(pid_t pid)
{
	siginfo_t unused;

	return pid > 0 && !waitid(P_PID, pid, &unused, WEXITED | WNOHANG | WNOWAIT);
}

/* Orphans become this process's children, so ending children until none is left ends them all. */
static void end_descendants(void)
{
	while (waitpid(-1, NULL, WNOHANG) >= 0) {
		DIR *processes = opendir("/proc");
		struct dirent *entry;

		if (!processes)
			return;
		while ((entry = readdir(processes))) {
			pid_t pid = strtol(entry->d_name, NULL, 10);

			if (is_my_child(pid) && !kill(pid, SIGKILL))
				waitpid(pid, NULL, 0);
		}
		closedir(processes);
	}
}

pid_t command_start(char **command, const char *root, const sigset_t *signal_mask)
{
	pid_t pid;
	int status;

	set_environment(root);
	prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
	atexit(end_descendants);
	pid = fork();
	if (pid < 0)
		die("fork: %s", strerror(errno));
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	sigprocmask(SIG_SETMASK, signal_mask, NULL);
	execvp(command[0], command);
	status = errno == ENOENT ? 127 : 126;
	report("cannot run %s: %s", command[0], strerror(errno));
	_exit(status);
}

bool command_reap(pid_t command, int *status)
{
	bool ended = false;
	int result;
	pid_t pid;

	while ((pid = waitpid(-1, &result, WNOHANG)) > 0) {
		if (pid != command)
			continue;
		*status = WIFEXITED(result) ? WEXITSTATUS(result) : 128 + WTERMSIG(result);
		ended = true;
	}
	return ended;
}
