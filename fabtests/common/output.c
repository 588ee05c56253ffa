/* SPDX-License-Identifier: BSD-2-Clause */
#include "output.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "util.h"

static off_t forgotten;

int output_create(void)
{
	int descriptor = memfd_create("output", MFD_CLOEXEC);

	CHECK(descriptor >= 0);
	CHECK_OK(fcntl(descriptor, F_SETFL, O_APPEND));
	return descriptor;
}

char *output_read(int descriptor)
{
	off_t size = lseek(descriptor, 0, SEEK_END);
	char *text;

	CHECK(size >= 0);
	text = allocate(size + 1);
	CHECK_RETURNS(pread(descriptor, text, size, 0), size);
	return text;
}

void output_forget(void)
{
	forgotten = lseek(STDERR_FILENO, 0, SEEK_END);
}

char *output_find(const char *const *words)
{
	char *text = output_read(STDERR_FILENO), *rest = text + forgotten, *line, *found = NULL;

	while (!found && (line = strsep(&rest, "\n"))) {
		const char *const *word = words;

		while (*word && strstr(line, *word))
			word++;
		if (!*word)
			found = strdup(line);
	}
	free(text);
	return found;
}

void output_check(const char *const *words)
{
	char *line = output_find(words);

	if (!line) {
		for (; *words; words++)
			fprintf(stderr, "wanted: '%s'\n", *words);
		FAIL("no line on stderr holds all the wanted words");
	}
	free(line);
}

size_t output_count(const char *text)
{
	char *output = output_read(STDERR_FILENO);
	size_t count = 0;

	for (const char *next = output; (next = strstr(next, text)); next++)
		count++;
	free(output);
	return count;
}
