/* SPDX-License-Identifier: BSD-2-Clause */
/* Who streams to whom, and what the rates say. */
#include <stdlib.h>

#include "cluster/survey.h"

/* Of fewer rates than this, none can be called unusual. */
#define FEWEST_TO_COMPARE 3

/* No port gets two streams, so each has its link to itself in each direction. */
size_t plan_streams(struct survey *survey)
{
	bool *taken = allocate(survey->port_count);
	size_t count = 0;

	for (size_t i = 0; i < survey->port_count; i++) {
		for (size_t step = 1; step < survey->port_count; step++) {
			size_t target = (i + step) % survey->port_count;

			if (taken[target] || outcome_of(survey, i, target) <= 0)
				continue;
			taken[target] = true;
			survey->ports[i].target = &survey->ports[target];
			count++;
			break;
		}
	}
	free(taken);
	return count;
}

static int compare_rates(const void *one, const void *other)
{
	double a = real_of(*(json_t *const *)one, "gbps"),
	       b = real_of(*(json_t *const *)other, "gbps");

	return (a > b) - (a < b);
}

static void judge_stream(struct survey *survey, const struct port *port, double median)
{
	const struct port *target = port->target;
	double link = MIN(real_of(port->entry, "rate_gbps"), real_of(target->entry, "rate_gbps"));

	if (port->gbps <= 0)
		name_host(find(survey->report, "bandwidth", VERDICT_WARNING,
			       "see dmesg on both hosts, and their ports' error counters; on nodes "
			       "that are very busy, raise --patience",
			       "%s passes packets, but no stream of 1 MiB messages, to %s of %s",
			       port->name, target->name, target->host->name),
			  port->host->name);
	/* A slow link is a finding of its own. Other jobs' load looks the same, hence a note. */
	else if (port->gbps < median / 2 && (link <= 0 || port->gbps < link / 2))
		name_host(find(survey->report, "bandwidth", VERDICT_NOTE,
			       "if the hosts are idle, check both adapters' PCIe slots with lspci "
			       "-vv, "
			       "and the route with ibtracert and ibqueryerrors",
			       "%s streams to %s of %s at %.3g Gb/s, where the median is %.3g Gb/s",
			       port->name, target->name, target->host->name, port->gbps, median),
			  port->host->name);
}

static void judge_fabric(struct survey *survey, json_t *fabric)
{
	const struct port *end = survey->ports + survey->port_count;
	json_t **streams = allocate(survey->port_count * sizeof(json_t *));
	size_t number = integer_of(fabric, "number"), count = 0;
	double median = 0;

	for (const struct port *port = survey->ports; port < end; port++) {
		if (port->fabric != number || port->gbps <= 0)
			continue;
		streams[count] = json_pack("{so so sf}", "from", port_label(port), "to",
					   port_label(port->target), "gbps", port->gbps);
		json_array_append_new(array_of(fabric, "streams"), streams[count++]);
	}
	if (count) {
		qsort(streams, count, sizeof(json_t *), compare_rates);
		median = real_of(streams[count / 2], "gbps");
		json_object_update_new(
			fabric, json_pack("{s{sf sf sf} s[ss]}", "bandwidth_gbps", "least",
					  real_of(streams[0], "gbps"), "median", median, "most",
					  real_of(streams[count - 1], "gbps"), "slowest_stream",
					  text_of(streams[0], "from"), text_of(streams[0], "to")));
	}
	for (const struct port *port = survey->ports; port < end; port++)
		if (port->fabric == number && port->target)
			judge_stream(survey, port, count >= FEWEST_TO_COMPARE ? median : 0);
	free(streams);
}

void judge_bandwidth(struct survey *survey)
{
	EACH(fabric, array_of(survey->report, "fabrics"))
		judge_fabric(survey, fabric);
}
