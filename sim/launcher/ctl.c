/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-sim ctl: hands its words to the daemon, through the shim that is preloaded here too. */
#include "kernel/kernel.h"
#include "launcher/launcher.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int ctl_main(int argc, char **argv)
{
	int (*control)(const char *, char **) = dlsym(RTLD_DEFAULT, "keel_sim_control");
	char command[SIM_MAX_PAYLOAD] = "", *output = NULL;
	size_t used = 0;
	int error;

	if (!argc)
		die("ctl needs a command; see 'keel-sim ctl help'");
	if (same_word(argv[0], "help") || same_word(argv[0], "--help")) {
		control_print_help(stdout);
		return EXIT_SUCCESS;
	}
	for (int i = 0; i < argc; i++) {
		used += snprintf(command + used, sizeof(command) - used, "%s%s", i ? " " : "",
				 argv[i]);
		if (used >= sizeof(command))
			die("ctl: the command is longer than %d bytes", SIM_MAX_PAYLOAD - 1);
	}
	error = control ? control(command, &output) : ENOTCONN;
	if (error == ENOTCONN)
		die("ctl works only inside the command that keel-sim runs");
	if (error)
		die("ctl: %s", output && *output ? strtok(output, "\n") : strerror(error));
	fputs(output, stdout);
	free(output);
	return EXIT_SUCCESS;
}
