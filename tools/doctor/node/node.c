/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs the steps in order, each under a time limit. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "node/steps.h"
#include "options.h"
#include "support/child.h"

#define SETTING_PREFIX "FI_KEEL_"

/* False if it hung or crashed, which is then a finding. */
static bool run_step(json_t *report, const char *check, step_function *step, const char *subject)
{
	uint64_t deadline = keel_now() + step_time_limit();
	struct child child = child_start();
	json_t *result;
	int status;

	if (!child.pid) {
		step(report, subject);
		channel_send(&child, report);
		_exit(EXIT_SUCCESS);
	}
	result = channel_receive(&child, deadline);
	status = child_finish(&child, deadline);
	if (result)
		json_object_update_new(report, result);
	else if (step == check_gpus)
		find(report, check, VERDICT_FAILURE,
		     "see nvidia-smi and dmesg. A driver that is not kept loaded by "
		     "nvidia-persistenced is slow to start: then raise --patience",
		     "the GPU's driver %s", status == -1 ? "did not answer in time" : "crashed");
	else if (status == -1)
		find(report, check, VERDICT_FAILURE,
		     "an adapter's firmware may have stopped answering: see dmesg, and reset the "
		     "adapter or reboot. On a node that is only very busy, raise --patience",
		     "the check was not done after %g s", (double)step_time_limit() / KEEL_SECOND);
	else
		find(report, check, VERDICT_FAILURE,
		     "see dmesg, and check that libfabric, libibverbs and its drivers are of one "
		     "installation (LD_LIBRARY_PATH)",
		     "the check crashed: %s",
		     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it ended with no result");
	return result;
}

static json_t *list_settings(void)
{
	json_t *settings = json_object();

	for (char **entry = environ; *entry; entry++) {
		const char *equals = strchr(*entry, '=');
		json_t *name;

		if (!equals || strncmp(*entry, SETTING_PREFIX, strlen(SETTING_PREFIX)) != 0)
			continue;
		name = text("%.*s", (int)(equals - *entry), *entry);
		json_object_set_new(settings, json_string_value(name), text("%s", equals + 1));
		json_decref(name);
	}
	return settings;
}

void clear_settings(void)
{
	json_t *settings = list_settings(), *value;
	const char *name;

	json_object_foreach(settings, name, value)
		unsetenv(name);
	json_decref(settings);
}

void node_find_provider(json_t *report)
{
	if (run_step(report, "libfabric", check_libfabric, NULL) &&
	    !json_object_get(report, "libfabric") &&
	    run_step(report, "libfabric", check_libfabric, PROVIDER_DIRECTORY) &&
	    *text_of(json_object_get(report, "libfabric"), "provider"))
		setenv("FI_PROVIDER_PATH", PROVIDER_DIRECTORY, true);
	setenv("FI_PROVIDER", "keel", true);
}

static void run_loopbacks(json_t *report)
{
	bool answers = run_step(report, "loopback", check_loopback, NULL);

	/* By index, since each step replaces the report's members. */
	for (size_t i = 0; i < json_array_size(array_of(report, "ports")) && answers; i++) {
		json_t *port = json_array_get(array_of(report, "ports"), i);

		if (!flag_of(port, "usable") || !flag_of(port, "allowed"))
			continue;
		if (flag_of(port, "limited_member"))
			json_object_set_new(port, "ready", json_true());
		else
			answers =
				run_step(report, "loopback", check_loopback, text_of(port, "name"));
	}
}

static size_t count_choices(json_t *report)
{
	size_t count = 0;

	EACH(port, array_of(report, "ports"))
		count += flag_of(port, "usable") && flag_of(port, "allowed");
	return count;
}

json_t *node_check(void)
{
	json_t *report = report_create("node");
	struct utsname system;
	bool answers;

	uname(&system);
	json_object_update_new(report, json_pack("{ss so so s[] s[] s[]}", "host", this_host(),
						 "kernel", text("%s", system.release), "settings",
						 list_settings(), "adapters", "ports", "gpus"));
	run_step(report, "settings", check_settings, NULL);
	/* What keel has refused once would otherwise spoil every later step. */
	if (verdict_of(json_array_get(array_of(report, "findings"), 0)) == VERDICT_FAILURE)
		clear_settings();
	answers = run_step(report, "adapter", list_adapters, NULL);
	if (answers) {
		judge_ports(report);
		answers = run_step(report, "choice", check_choice, NULL);
	}
	if (answers && count_choices(report) > 1)
		answers = run_step(report, "spread", check_spread, NULL);
	if (answers)
		run_step(report, "gpu", check_gpus, NULL);
	judge_locked_memory(report);
	run_step(report, "system", check_system, NULL);
	if (answers)
		node_find_provider(report);
	if (*text_of(json_object_get(report, "libfabric"), "provider"))
		run_loopbacks(report);
	else
		find(report, "loopback", VERDICT_NOTE, "mend the failure, and run this again",
		     "not tested, after a failure above");
	return report;
}
