/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/selection.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"

#define GUID_DIGITS 16

/* Accepts ibstat's 0x0002c90300a1b2c3 and ibv_devinfo's 0002:c903:00a1:b2c3. */
static uint64_t parse_guid(const char *text)
{
	char digits[GUID_DIGITS + 1] = "";
	size_t count = 0;

	if (!strncasecmp(text, "0x", 2))
		text += 2;
	for (; *text; text++) {
		if (*text == ':')
			continue;
		if (!isxdigit((unsigned char)*text) || count == GUID_DIGITS)
			return 0;
		digits[count++] = *text;
	}
	return count == GUID_DIGITS ? strtoull(digits, NULL, 16) : 0;
}

static bool parse_choice(struct keel_choice *choice, const char *text)
{
	char *colon, *end;
	unsigned long port;

	*choice = (struct keel_choice){.guid = parse_guid(text)};
	snprintf(choice->name, sizeof(choice->name), "%s", text);
	colon = strrchr(choice->name, ':');
	if (choice->guid || !colon)
		return true;
	*colon = '\0';
	port = strtoul(colon + 1, &end, 10);
	choice->port = port;
	choice->guid = parse_guid(choice->name);
	return *choice->name && !*end && port >= 1 && port <= UINT8_MAX;
}

int keel_selection_parse(struct keel_selection *selection, const char *text)
{
	static const char separators[] = ", \t\r\n";
	char copy[KEEL_DEVICE_LIST_SIZE];
	char *rest = NULL;

	selection->count = 0;
	selection->excludes = *text == '^';
	snprintf(copy, sizeof(copy), "%s", text + selection->excludes);
	for (char *word = strtok_r(copy, separators, &rest); word;
	     word = strtok_r(NULL, separators, &rest)) {
		if (*word == '^' && selection->excludes)
			word++;
		if (selection->count == KEEL_MAX_CHOICES) {
			keel_report("FI_KEEL_DEVICE=\"%s\" has more than %d entries", text,
				    KEEL_MAX_CHOICES);
			return -FI_EINVAL;
		}
		if (*word == '^' || !parse_choice(&selection->choices[selection->count++], word)) {
			keel_report("FI_KEEL_DEVICE=\"%s\" is not valid at \"%s\": expected NAME, "
				    "NAME:PORT or a GUID, with ^ only before the whole list",
				    text, word);
			return -FI_EINVAL;
		}
	}
	return 0;
}

static bool names(const struct keel_choice *choice, const char *name, uint64_t guid,
		  unsigned int port)
{
	return (choice->guid ? choice->guid == guid : !strcasecmp(choice->name, name)) &&
	       (!choice->port || choice->port == port);
}

unsigned int keel_selection_preference(const struct keel_selection *selection, const char *name,
				       uint64_t guid, unsigned int port)
{
	for (unsigned int i = 0; i < selection->count; i++)
		if (names(&selection->choices[i], name, guid, port))
			return i;
	return 0;
}

bool keel_selection_may_allow(const struct keel_selection *selection, const char *name,
			      uint64_t guid)
{
	for (unsigned int i = 0; i < selection->count; i++) {
		const struct keel_choice *choice = &selection->choices[i];

		if (names(choice, name, guid, selection->excludes ? 0 : choice->port))
			return !selection->excludes;
	}
	return !selection->count || selection->excludes;
}

bool keel_selection_allows(struct keel_selection *selection, const char *name, uint64_t guid,
			   unsigned int port)
{
	bool named = false;

	for (unsigned int i = 0; i < selection->count; i++)
		if (names(&selection->choices[i], name, guid, port))
			named = selection->choices[i].found = true;
	return !selection->count || named != selection->excludes;
}
