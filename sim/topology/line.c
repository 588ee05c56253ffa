/* SPDX-License-Identifier: BSD-2-Clause */
#include "topology/line.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#define MAX_LINES 1000000
#define BLANKS " \t"

void line_fail(const struct line *line, const char *format, ...)
{
	char cause[768];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	die("%s:%u: %s", line->file_name, line->number, cause);
}

/* A line ends with LF, CR LF or CR. */
static bool read_text(struct line *line, FILE *file)
{
	size_t length = 0;
	int letter;

	if (++line->number > MAX_LINES)
		line_fail(line, "the file has more than %d lines", MAX_LINES);
	while ((letter = getc(file)) != EOF && letter != '\n' && letter != '\r') {
		if (!letter)
			line_fail(line, "this is not plain text; save the file as UTF-8");
		if (length == MAX_LINE)
			line_fail(line, "the line is longer than %d bytes", MAX_LINE);
		line->text[length++] = letter;
	}
	if (ferror(file))
		die("cannot read %s: %s", line->file_name, strerror(errno));
	if (letter == '\r') {
		int next = getc(file);

		if (next != '\n')
			ungetc(next, file);
	}
	line->text[length] = '\0';
	return length || letter != EOF;
}

static void blank_out(char *text, const char *sequence)
{
	while ((text = strstr(text, sequence)))
		memset(text, ' ', strlen(sequence));
}

static void clean_text(struct line *line)
{
	line->text[strcspn(line->text, "#")] = '\0';
	blank_out(line->text, "\xef\xbb\xbf"); /* byte order mark */
	blank_out(line->text, "\xc2\xa0");     /* no-break space */
	blank_out(line->text, "\"");
	for (const char *letter = line->text; *letter; letter++)
		if (!isprint((unsigned char)*letter) && *letter != '\t')
			line_fail(line, "byte 0x%02x in column %d is not printable ASCII",
				  (unsigned char)*letter, (int)(letter - line->text) + 1);
}

/* Copies the next word to *store and moves both past it. */
static char *next_word(const char **text, char **store)
{
	size_t length = strcspn(*text, BLANKS "=");
	char *word = *store;

	memcpy(word, *text, length);
	word[length] = '\0';
	*store += length + 1;
	*text += length;
	*text += strspn(*text, BLANKS);
	return word;
}

static void add_setting(struct line *line, const char *key, char *value)
{
	if (!*key)
		line_fail(line, "'=' has no key before it");
	for (unsigned int i = 0; i < line->setting_count; i++)
		if (same_word(line->settings[i].key, key))
			line_fail(line, "%s is set twice", key);
	if (line->setting_count == MAX_SETTINGS)
		line_fail(line, "more than %d settings", MAX_SETTINGS);
	line->settings[line->setting_count].key = key;
	line->settings[line->setting_count].value = value;
	line->settings[line->setting_count++].taken = false;
}

/* A value runs up to the next key, so it may hold spaces: "64 KiB", "0xffff, 0x8001". */
static void split_text(struct line *line, const char *text)
{
	char *store = line->words, *value = NULL;

	line->keyword = next_word(&text, &store);
	while (*text) {
		char *word = next_word(&text, &store);

		if (*text == '=') {
			text += 1 + strspn(text + 1, BLANKS);
			value = next_word(&text, &store);
			if (!*value || *text == '=')
				line_fail(line, "'%s=' has no value", word);
			add_setting(line, word, value);
		} else if (value) {
			word[-1] = ' ';
		} else if (!line->name) {
			line->name = word;
		} else {
			line_fail(line, "unexpected '%s'; settings are written key=value", word);
		}
	}
}

bool line_read(struct line *line, FILE *file)
{
	const char *text;

	do {
		if (!read_text(line, file))
			return false;
		clean_text(line);
		text = line->text + strspn(line->text, BLANKS);
	} while (!*text);
	line->name = NULL;
	line->setting_count = 0;
	line->known_keys[0] = '\0';
	split_text(line, text);
	return true;
}

static void append(char *list, size_t size, const char *word)
{
	size_t used = strlen(list);

	snprintf(list + used, size - used, "%s%s", used ? ", " : "", word);
}

char *line_take(struct line *line, const char *key)
{
	append(line->known_keys, sizeof(line->known_keys), key);
	for (unsigned int i = 0; i < line->setting_count; i++) {
		if (same_word(line->settings[i].key, key)) {
			line->settings[i].taken = true;
			return line->settings[i].value;
		}
	}
	return NULL;
}

void line_take_number(struct line *line, const char *key, uint64_t least, uint64_t most,
		      uint64_t *value)
{
	const char *text = line_take(line, key);

	if (text && (!parse_size(text, value) || *value < least || *value > most))
		line_fail(line,
			  "%s is '%s'; it must be a whole number from %" PRIu64 " to %" PRIu64, key,
			  text, least, most);
}

void line_take_duration(struct line *line, const char *key, uint64_t *nanoseconds)
{
	const char *text = line_take(line, key);

	if (text && !parse_duration(text, nanoseconds))
		line_fail(line, "%s is '%s'; it must be a time such as 600ns or 2us", key, text);
}

void line_take_choice(struct line *line, const char *key, const struct choice *choices,
		      uint64_t *value)
{
	const char *text = line_take(line, key);
	uint64_t typed, offered;
	char list[256] = "";

	if (!text)
		return;
	for (; choices->word; choices++) {
		if (same_word(text, choices->word) ||
		    (parse_size(text, &typed) && parse_size(choices->word, &offered) &&
		     typed == offered)) {
			*value = choices->value;
			return;
		}
		append(list, sizeof(list), choices->word);
	}
	line_fail(line, "%s is '%s'; it must be one of %s", key, text, list);
}

void line_finish(const struct line *line)
{
	for (unsigned int i = 0; i < line->setting_count; i++)
		if (!line->settings[i].taken)
			line_fail(line, "%s has no setting '%s'; it has %s", line->keyword,
				  line->settings[i].key,
				  *line->known_keys ? line->known_keys : "none");
}
