/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-sim's controls and counters. */
#include "job.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static char *execute(const char *command)
{
	int (*call)(const char *, char **) = dlsym(RTLD_DEFAULT, "keel_sim_control");
	char *output = NULL;

	if (!call)
		errx(EXIT_FAILURE, "this program runs only in keel-sim");
	if (call(command, &output))
		errx(EXIT_FAILURE, "%s: %s", command, output ? output : "failed");
	return output;
}

void control(const char *format, ...)
{
	va_list arguments;
	char command[128];

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	free(execute(command));
}

int connections_between_hosts(void)
{
	char *text = execute("connections node0");
	int count = 0;

	for (const char *rest = text; rest && (rest = strstr(rest + 1, "to=node1/"));)
		count++;
	free(text);
	return count;
}

double counter(const char *format, ...)
{
	char name[128], *text = execute("counters"), *rest = text, *line;
	va_list arguments;
	double value;

	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	while ((line = strsep(&rest, "\n")) && strcmp(strsep(&line, " "), name) != 0)
		continue;
	if (!line)
		errx(EXIT_FAILURE, "keel-sim has no counter %s", name);
	value = strtod(line, NULL);
	free(text);
	return value;
}
