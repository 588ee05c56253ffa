/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/sysfs.h"

#include <stdarg.h>
#include <stdio.h>

char *keel_sysfs_read(char text[KEEL_SYSFS_SIZE], const char *path_format, ...)
{
	va_list arguments;
	FILE *file;

	va_start(arguments, path_format);
	vsnprintf(text, KEEL_SYSFS_SIZE, path_format, arguments);
	va_end(arguments);
	file = fopen(text, "re");
	text[file ? fread(text, 1, KEEL_SYSFS_SIZE - 1, file) : 0] = '\0';
	if (file)
		fclose(file);
	return text;
}
