/* SPDX-License-Identifier: BSD-2-Clause */
#include "support/hostlist.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_NAME 255
#define LONGEST_LINE 65536
#define MOST_DIGITS 9
#define DIGITS "0123456789"
#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A host file may name a host once for each of its cores. */
#define MOST_MENTIONS (512 * MAX_HOSTS)

struct expansion {
	json_t *names;
	const char *origin, *word;
	char name[LONGEST_NAME + MOST_DIGITS + 1];
};

bool is_same_host(const char *name, const char *other)
{
	size_t shared = MIN(strlen(name), strlen(other));
	int next = name[shared] ? name[shared] : other[shared];

	return !strncasecmp(name, other, shared) && (!next || next == '.');
}

static _Noreturn void refuse(const struct expansion *expansion, const char *reason)
{
	die("%s: \"%.80s\" %s", expansion->origin, expansion->word, reason);
}

static void add_name(struct expansion *expansion)
{
	static size_t mentions;

	if (++mentions > MOST_MENTIONS)
		refuse(expansion, "repeats names too often");
	for (size_t i = json_array_size(expansion->names); i--;)
		if (is_same_host(json_string_value(json_array_get(expansion->names, i)),
				 expansion->name))
			return;
	if (json_array_size(expansion->names) == MAX_HOSTS)
		die("%s: more than %d hosts; check them in groups", expansion->origin, MAX_HOSTS);
	json_array_append_new(expansion->names, json_string(expansion->name));
}

static long take_number(const struct expansion *expansion, const char **place)
{
	size_t digits = strspn(*place, DIGITS);
	long number = strtol(*place, NULL, 10);

	if (!digits || digits > MOST_DIGITS)
		refuse(expansion, "has a bad range: write it like node[01-16,20]");
	*place += digits;
	return number;
}

/* The name's first `used` characters are settled. */
static void expand(struct expansion *expansion, size_t used, const char *rest)
{
	const char *end;

	for (; *rest && *rest != '[' && used <= LONGEST_NAME; rest++) {
		if (!isalnum((unsigned char)*rest) && !strchr("-_.", *rest))
			refuse(expansion, "is not a host name");
		expansion->name[used++] = *rest;
	}
	if (used > LONGEST_NAME)
		refuse(expansion, "is too long for a host name");
	expansion->name[used] = '\0';
	if (!*rest) {
		add_name(expansion);
		return;
	}
	end = strchr(rest, ']');
	do {
		int width = strspn(++rest, DIGITS);
		long first = take_number(expansion, &rest), last = first;

		if (*rest == '-') {
			rest++;
			last = take_number(expansion, &rest);
		}
		if (!end || last < first || (rest != end && *rest != ','))
			refuse(expansion, "has a bad range: write it like node[01-16,20]");
		for (long number = first; number <= last; number++)
			expand(expansion,
			       used + sprintf(expansion->name + used, "%0*ld", width, number),
			       end + 1);
	} while (rest != end);
}

/* Launchers allow user@name:4, and "name 4". */
static void add_word(json_t *names, char *word, const char *origin)
{
	struct expansion expansion = {names, origin, word, ""};
	char *user_end = strchr(word, '@'), *slots = strrchr(word, ':');

	if (!word[strspn(word, DIGITS)])
		return;
	if (slots && !slots[1 + strspn(slots + 1, DIGITS)])
		*slots = '\0';
	if (user_end)
		word = user_end + 1;
	if (!*word)
		refuse(&expansion, "is not a host name");
	expand(&expansion, 0, word);
}

void hostlist_parse(json_t *names, const char *list, const char *origin)
{
	char *word = allocate(strlen(list) + 1);
	bool in_range = false;
	size_t length = 0;

	do {
		in_range = *list == '[' || (in_range && *list != ']');
		if (!*list || (!in_range && strchr("," BLANKS, *list))) {
			word[length] = '\0';
			add_word(names, word, origin);
			length = 0;
		} else if (!strchr(BLANKS, *list)) {
			word[length++] = *list;
		}
	} while (*list++);
	free(word);
}

/* Cuts off a comment, and settings such as "slots = 4". */
static void trim_line(char *line)
{
	size_t end = strcspn(line, "#=");

	if (line[end] == '=') {
		while (end && strchr(BLANKS, line[end - 1]))
			end--;
		while (end && !strchr(BLANKS, line[end - 1]))
			end--;
	}
	line[end] = '\0';
}

void hostlist_read(json_t *names, const char *path)
{
	static char line[LONGEST_LINE + 2];
	size_t mark = strlen(BYTE_ORDER_MARK);
	FILE *file = fopen(path, "re");
	char origin[TEXT_SIZE];

	for (size_t number = 1; file && fgets(line, sizeof(line), file); number++) {
		snprintf(origin, sizeof(origin), "%s, line %zu", path, number);
		if (!strchr(line, '\n') && !feof(file))
			die("%s is not text, or is longer than %d characters", origin,
			    LONGEST_LINE);
		trim_line(line);
		hostlist_parse(names, line + (strncmp(line, BYTE_ORDER_MARK, mark) ? 0 : mark),
			       origin);
	}
	if (!file || ferror(file))
		die("cannot read %s: %s", path, strerror(errno));
	fclose(file);
}

static int compare_names(const void *one, const void *other)
{
	return strverscmp(*(const char *const *)one, *(const char *const *)other);
}

/* The length without the number at the end. */
static size_t stem_length(const char *name)
{
	size_t length = strlen(name);

	for (int i = 0; i < MOST_DIGITS && length && isdigit((unsigned char)name[length - 1]); i++)
		length--;
	return length;
}

static bool shares_stem(const char *name, const char *other)
{
	size_t stem = stem_length(name);

	return name[stem] && stem == stem_length(other) && other[stem] &&
	       !strncmp(name, other, stem);
}

static bool follows(const char *number, const char *next)
{
	char expected[32];

	snprintf(expected, sizeof(expected), "%0*ld", (int)strlen(number),
		 strtol(number, NULL, 10) + 1);
	return !strcmp(expected, next);
}

static void print_ranges(FILE *stream, const char *const *names, size_t count)
{
	size_t stem = stem_length(names[0]);

	fprintf(stream, "%.*s[", (int)stem, names[0]);
	for (size_t first = 0, last = 0; first < count; first = ++last) {
		while (last + 1 < count && follows(names[last] + stem, names[last + 1] + stem))
			last++;
		fprintf(stream, "%s%s", first ? "," : "", names[first] + stem);
		if (last > first)
			fprintf(stream, "-%s", names[last] + stem);
	}
	fputc(']', stream);
}

const char *hostlist_text(const json_t *names)
{
	static char *result;
	const char **sorted = allocate(json_array_size(names) * sizeof(*sorted));
	size_t count = 0, size;
	FILE *stream;

	free(result);
	stream = open_memstream(&result, &size);
	if (!stream)
		die("cannot list hosts: %s", strerror(errno));
	EACH(name, (json_t *)names)
		if (json_is_string(name))
			sorted[count++] = json_string_value(name);
	qsort(sorted, count, sizeof(*sorted), compare_names);
	for (size_t first = 0, end = 1; first < count; first = end++) {
		while (end < count && shares_stem(sorted[first], sorted[end]))
			end++;
		fputs(first ? "," : "", stream);
		if (end - first > 1)
			print_ranges(stream, sorted + first, end - first);
		else
			fputs(sorted[first], stream);
	}
	fclose(stream);
	free(sorted);
	return result;
}
