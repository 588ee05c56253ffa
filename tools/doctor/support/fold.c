/* SPDX-License-Identifier: BSD-2-Clause */
#include "support/fold.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define USUAL_WIDTH 80
#define LEAST_WIDTH 50

/* A launcher's pipe has no width, and yet ends on a terminal. */
size_t line_width(void)
{
	const char *columns = getenv("COLUMNS");
	long width = columns ? strtol(columns, NULL, 10) : 0;
	struct winsize window;

	if (width <= 0 && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window))
		width = window.ws_col;
	return width > 0 ? MAX(width, LEAST_WIDTH) : USUAL_WIDTH;
}

void fold_into(FILE *file, int indent, const char *line)
{
	size_t width = line_width();

	for (size_t column = 0; *line;) {
		size_t spaces = strspn(line, " "), length = spaces + strcspn(line + spaces, " ");

		/* A list of hosts has no spaces. */
		if (length - spaces > width - indent)
			length = MIN(length, spaces + strcspn(line + spaces, ",") + 1);
		if (column > (size_t)indent && column + length > width) {
			fprintf(file, "\n%*s", indent, "");
			column = indent;
			line += spaces;
			length -= spaces;
		}
		fwrite(line, 1, length, file);
		column += length;
		line += length;
	}
	fputc('\n', file);
}

void print_folded(int indent, const char *format, ...)
{
	va_list arguments;
	json_t *line;

	va_start(arguments, format);
	line = text_from(format, arguments);
	va_end(arguments);
	fold_into(stdout, indent, json_string_value(line));
	json_decref(line);
}
