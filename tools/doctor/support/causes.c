/* SPDX-License-Identifier: BSD-2-Clause */
#include "support/causes.h"

#include <string.h>

/* A finding that many hosts share may have another effect on each. */
#define MOST_EFFECTS 4

json_t *is_fault(json_t *finding, const char *fault)
{
	json_object_set_new(finding, "fault", json_string(fault));
	return finding;
}

json_t *follows(json_t *finding, const char *causes)
{
	json_object_set_new(finding, "causes", json_string(causes));
	return finding;
}

void add_effect(json_t *finding, json_t *summary)
{
	json_t *effects = array_of(finding, "effects");

	EACH(effect, effects)
		if (json_equal(effect, summary))
			return;
	if (json_array_size(effects) < MOST_EFFECTS)
		json_array_append(effects, summary);
}

static const char *host_of(const json_t *finding)
{
	const char *host = json_string_value(json_array_get(json_object_get(finding, "hosts"), 0));

	return host ? host : "";
}

static bool is_named(const char *name, size_t length, const char *other)
{
	return strlen(other) == length && !strncmp(name, other, length);
}

static json_t *cause_of(const json_t *finding, json_t *candidates)
{
	for (const char *name = text_of(finding, "causes"), *end; *name; name = end + !!*end) {
		end = strchrnul(name, ',');
		EACH(other, candidates)
			if (other != finding &&
			    (is_named(name, end - name, text_of(other, "fault")) ||
			     (is_named(name, end - name, text_of(other, "check")) &&
			      verdict_of(other) >= verdict_of(finding))))
				return other;
	}
	return NULL;
}

/* No fault is among its own causes, but the findings may come from a damaged file. */
static json_t *root_of(json_t *finding, json_t *candidates)
{
	json_t *root = finding;

	for (size_t steps = json_array_size(candidates); steps--;) {
		json_t *cause = cause_of(root, candidates);

		if (!cause)
			return root;
		root = cause;
	}
	return finding;
}

void fold_effects(json_t *report)
{
	json_t *findings = array_of(report, "findings"), *by_host = json_object();
	json_t *roots = json_array(), *kept = json_array();

	EACH(finding, findings)
		if (verdict_of(finding) != VERDICT_OK)
			json_array_append(array_of(by_host, host_of(finding)), finding);
	/* All roots are found before any verdict changes. */
	EACH(finding, findings)
		json_array_append(roots,
				  root_of(finding, json_object_get(by_host, host_of(finding))));
	EACH(finding, findings) {
		json_t *root = json_array_get(roots, finding_index);

		json_object_del(finding, "fault");
		json_object_del(finding, "causes");
		array_of(finding, "effects");
		if (root == finding) {
			json_array_append(kept, finding);
			continue;
		}
		add_effect(root, json_object_get(finding, "summary"));
		if (verdict_of(finding) > verdict_of(root))
			json_object_set(root, "verdict", json_object_get(finding, "verdict"));
	}
	json_object_set_new(report, "findings", kept);
	json_decref(roots);
	json_decref(by_host);
}
