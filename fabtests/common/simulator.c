/* SPDX-License-Identifier: BSD-2-Clause */
#include "simulator.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

void simulate(const char *format, ...)
{
	int (*execute)(const char *, char **) = dlsym(RTLD_DEFAULT, "keel_sim_control");
	char command[128], *output = NULL;
	va_list arguments;

	if (!execute)
		skip("needs keel-sim");
	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	if (execute(command, &output))
		FAIL("keel-sim refused '%s': %s", command, output ? output : "");
	free(output);
}
