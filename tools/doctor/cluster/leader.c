/* SPDX-License-Identifier: BSD-2-Clause */
/* Leads the check of a cluster, and makes one report of it. */
#include <stdlib.h>
#include <string.h>

#include "cluster/cluster.h"
#include "cluster/survey.h"
#include "mpi_settings.h"
#include "options.h"
#include "print.h"

static void adopt_nodes(struct survey *survey)
{
	for (size_t i = 0; i < survey->host_count; i++) {
		json_t *node = survey->hosts[i].node;

		EACH(finding, array_of(node, "findings"))
			if (verdict_of(finding) != VERDICT_OK ||
			    !strcmp(text_of(finding, "check"), "spread"))
				json_array_append_new(array_of(survey->report, "findings"),
						      json_deep_copy(finding));
		fold_effects(node);
		report_conclude(node);
		json_array_append(array_of(survey->report, "nodes"), node);
	}
}

static void add_hosts(json_t *finding, json_t *names)
{
	json_t *hosts = array_of(finding, "hosts");

	/* Findings come host by host, so a repeated name is the last. */
	EACH(name, names)
		if (!json_equal(name, json_array_get(hosts, json_array_size(hosts) - 1)))
			json_array_append(hosts, name);
}

/* What many hosts have in common is said once, and the worst comes last, next to the prompt. */
static void merge_findings(json_t *report)
{
	json_t *merged = json_array();

	for (enum verdict verdict = VERDICT_OK; verdict < VERDICTS; verdict++) {
		json_t *by_summary = json_object();

		EACH(finding, array_of(report, "findings")) {
			json_t *same = json_object_get(by_summary, text_of(finding, "summary"));

			if (verdict_of(finding) != verdict)
				continue;
			if (same) {
				add_hosts(same, array_of(finding, "hosts"));
				EACH(effect, array_of(finding, "effects"))
					add_effect(same, effect);
			} else {
				json_object_set(by_summary, text_of(finding, "summary"), finding);
				json_array_append(merged, finding);
			}
		}
		json_decref(by_summary);
	}
	json_object_set_new(report, "findings", merged);
}

static const json_t *own_node(const struct survey *survey)
{
	for (size_t i = 0; i < survey->host_count; i++)
		if (!strcmp(survey->hosts[i].name, this_host()))
			return survey->hosts[i].node;
	return NULL;
}

static enum exit_status lead(struct meeting *meeting)
{
	static struct survey survey;
	enum exit_status status;

	survey = (struct survey){.meeting = meeting, .report = report_create("cluster")};
	array_of(survey.report, "nodes");
	if (!options.quiet)
		say("%s leads the check, in %s", this_host(), meeting->path);
	gather_hosts(&survey);
	gather_outcomes(&survey);
	if (plan_streams(&survey))
		gather_rates(&survey);
	adopt_nodes(&survey);
	map_fabrics(&survey);
	meeting_beat(meeting, meeting->phase);
	judge_reach(&survey);
	judge_bandwidth(&survey);
	judge_differences(&survey);
	meeting_beat(meeting, meeting->phase);
	mpi_check(survey.report, own_node(&survey));
	fold_effects(survey.report);
	merge_findings(survey.report);
	status = report_print(survey.report);
	meeting_finish(meeting, survey.report);
	return status;
}

enum exit_status cluster_check(void)
{
	static struct meeting meeting;
	enum exit_status status;
	pid_t member;

	meeting_join(&meeting);
	if (!meeting.leads)
		return member_run(&meeting);
	/* The leader must keep beating while its own host's checks take their time. */
	meeting_beat(&meeting, PHASE_GATHERING);
	member = fork_dependent();
	if (!member)
		exit(member_run(&meeting));
	meeting_catch_signals();
	status = lead(&meeting);
	process_finish(member, keel_now() + options.patience);
	return status;
}
