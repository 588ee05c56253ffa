/* SPDX-License-Identifier: BSD-2-Clause */
#include "support/support.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/fold.h"

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+,:=@%"

KEEL_PRINTF(1, 0) static void say_from(const char *format, va_list arguments)
{
	json_t *line = text_from(format, arguments);
	json_t *signed_line = text("keel-doctor: %s", json_string_value(line));

	fold_into(stderr, 2, json_string_value(signed_line));
	json_decref(signed_line);
	json_decref(line);
}

void say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say_from(format, arguments);
	va_end(arguments);
}

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say_from(format, arguments);
	va_end(arguments);
	exit(EXIT_UNCHECKED);
}

static _Noreturn void run_out_of_memory(void)
{
	fputs("keel-doctor: out of memory\n", stderr);
	exit(EXIT_UNCHECKED);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, MAX(size, 1));

	if (!memory)
		run_out_of_memory();
	return memory;
}

json_t *text_from(const char *format, va_list arguments)
{
	json_t *value;
	char *line;

	if (vasprintf(&line, format, arguments) < 0)
		run_out_of_memory();
	keel_make_printable(line);
	value = json_string(line);
	free(line);
	return value;
}

json_t *text(const char *format, ...)
{
	va_list arguments;
	json_t *value;

	va_start(arguments, format);
	value = text_from(format, arguments);
	va_end(arguments);
	return value;
}

const char *read_line(char line[TEXT_SIZE], const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	FILE *file;

	va_start(arguments, path_format);
	vsnprintf(path, sizeof(path), path_format, arguments);
	va_end(arguments);
	file = fopen(path, "re");
	if (!file || !fgets(line, TEXT_SIZE, file))
		*line = '\0';
	if (file)
		fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return line;
}

void list_item(char list[TEXT_SIZE], const char *format, ...)
{
	va_list arguments;
	json_t *item;

	va_start(arguments, format);
	item = text_from(format, arguments);
	va_end(arguments);
	keel_append(list, TEXT_SIZE, "%s%s", *list ? ", " : "", json_string_value(item));
	json_decref(item);
}

const char *quoted(const char *word)
{
	static char *result;
	char *end;

	if (*word && !word[strspn(word, SHELL_SAFE)])
		return word;
	free(result);
	end = result = allocate(strlen(word) * strlen("'\\''") + sizeof("''"));
	for (*end++ = '\''; *word; word++) {
		if (*word == '\'')
			end = stpcpy(end, "'\\'");
		*end++ = *word;
	}
	*end = '\'';
	return result;
}

const char *this_host(void)
{
	static char name[HOST_NAME_MAX + 1];

	gethostname(name, sizeof(name) - 1);
	keel_make_printable(name);
	return name;
}

json_t *array_of(json_t *object, const char *key)
{
	if (!json_is_array(json_object_get(object, key)))
		json_object_set_new(object, key, json_array());
	return json_object_get(object, key);
}
