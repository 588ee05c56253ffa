/* SPDX-License-Identifier: BSD-2-Clause */
#include "support/report.h"

#include <string.h>

#include "config.h"

json_t *report_create(const char *kind)
{
	return json_pack("{si ss ss s[]}", "format_version", REPORT_VERSION, "kind", kind,
			 "keel_version", PACKAGE_VERSION, "findings");
}

const char *verdict_name(enum verdict verdict)
{
	static const char *const names[VERDICTS] = {"ok", "note", "warning", "failure"};

	return names[verdict];
}

json_t *find(json_t *report, const char *check, enum verdict verdict, const char *cure,
	     const char *format, ...)
{
	json_t *finding, *host = json_object_get(report, "host");
	va_list arguments;

	va_start(arguments, format);
	finding = json_pack("{ss ss s[O*] so so}", "check", check, "verdict", verdict_name(verdict),
			    "hosts", host, "summary", text_from(format, arguments), "cure",
			    cure && verdict != VERDICT_OK ? text("%s", cure) : json_null());
	va_end(arguments);
	json_array_append_new(array_of(report, "findings"), finding);
	return finding;
}

enum verdict verdict_of(const json_t *finding)
{
	enum verdict verdict = VERDICT_OK;

	while (verdict < VERDICT_FAILURE &&
	       strcmp(verdict_name(verdict), text_of(finding, "verdict")) != 0)
		verdict++;
	return verdict;
}

enum exit_status report_conclude(json_t *report)
{
	enum verdict worst = VERDICT_OK;

	EACH(finding, array_of(report, "findings"))
		if (verdict_of(finding) != VERDICT_NOTE)
			worst = MAX(worst, verdict_of(finding));
	json_object_set_new(report, "verdict", json_string(verdict_name(worst)));
	if (worst == VERDICT_OK)
		return EXIT_HEALTHY;
	return worst == VERDICT_WARNING ? EXIT_WARNINGS : EXIT_FAILURES;
}
