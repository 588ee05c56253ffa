/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/base.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool parse_number(const char *text, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	/* A leading zero is padding, not octal. */
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return !errno && !*end;
}

/* Reads a plain decimal and returns the unit that follows it, or NULL. */
static const char *parse_decimal(const char *text, double *value)
{
	size_t digits = strspn(text, "0123456789.");
	char *end;

	*value = strtod(text, &end);
	if (!digits || end != text + digits)
		return NULL;
	return end + strspn(end, " ");
}

bool parse_size(const char *text, uint64_t *value)
{
	static const char prefixes[] = "kmgt";
	const char *unit, *prefix;
	double amount;

	if (parse_number(text, value))
		return true;
	unit = parse_decimal(text, &amount);
	if (!unit || !*unit)
		return false;
	prefix = strchr(prefixes, tolower((unsigned char)*unit));
	if (prefix) {
		amount *= (double)(UINT64_C(1024) << 10 * (prefix - prefixes));
		unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
	}
	if ((*unit && strcasecmp(unit, "b") != 0) || amount >= 0x1p63)
		return false;
	*value = (uint64_t)amount;
	return (double)*value == amount;
}

bool parse_percent(const char *text, double *value)
{
	const char *unit = parse_decimal(text, value);

	return unit && (!*unit || !strcmp(unit, "%")) && *value <= 100;
}

bool parse_duration(const char *text, uint64_t *nanoseconds)
{
	double amount;
	const char *unit = parse_decimal(text, &amount);

	if (!unit)
		return false;
	if (!strcasecmp(unit, "us"))
		amount *= MICROSECOND;
	else if (!strcasecmp(unit, "ms"))
		amount *= MILLISECOND;
	else if (!strcasecmp(unit, "s"))
		amount *= SECOND;
	else if (strcasecmp(unit, "ns") != 0 && (*unit || amount != 0))
		return false;
	if (amount > 3600.0 * SECOND)
		return false;
	*nanoseconds = (uint64_t)(amount + 0.5);
	return true;
}

static int fold(char letter)
{
	return letter == '-' ? '_' : tolower((unsigned char)letter);
}

bool same_word(const char *left, const char *right)
{
	for (; *left && fold(*left) == fold(*right); left++)
		right++;
	return !*left && !*right;
}
