/* SPDX-License-Identifier: BSD-2-Clause */
/* A fabric is a group of ports that answer each other. Names and prefixes play no part. */
#include <stdlib.h>

#include "cluster/survey.h"
#include "options.h"

/* Beyond this, the list of all pairs would take gigabytes. */
#define MOST_LISTED_PORTS 1024

struct group {
	size_t first, size;
};

static int compare_groups(const void *one, const void *other)
{
	const struct group *a = one, *b = other;

	if (a->size != b->size)
		return a->size > b->size ? -1 : 1;
	return a->first < b->first ? -1 : 1;
}

size_t *find_groups(const struct survey *survey, size_t count, pair_test *are_linked)
{
	size_t *numbers = allocate(count * sizeof(size_t)),
	       *order = allocate(count * sizeof(size_t));
	struct group *groups = allocate(count * sizeof(*groups));
	size_t group_count = 0, found = 0;

	/* Breadth first, which leaves each group's items together in `order`. */
	for (size_t seed = 0; seed < count; seed++) {
		size_t first = found;

		if (numbers[seed])
			continue;
		numbers[order[found++] = seed] = 1;
		for (size_t next = first; next < found; next++)
			for (size_t other = 0; other < count; other++)
				if (!numbers[other] && are_linked(survey, order[next], other))
					numbers[order[found++] = other] = 1;
		groups[group_count++] = (struct group){first, found - first};
	}
	qsort(groups, group_count, sizeof(*groups), compare_groups);
	for (size_t group = 0; group < group_count; group++)
		for (size_t i = 0; i < groups[group].size; i++)
			numbers[order[groups[group].first + i]] = group + 1;
	free(groups);
	free(order);
	return numbers;
}

static bool ports_answer(const struct survey *survey, size_t port, size_t other)
{
	return has_answered(outcome_of(survey, port, other));
}

static int compare_latencies(const void *one, const void *other)
{
	return *(const int32_t *)one - *(const int32_t *)other;
}

static void add_pairs(const struct survey *survey, json_t *fabric, const size_t *ports,
		      size_t count)
{
	int32_t *latencies = allocate(count * count / 2 * sizeof(*latencies)), most = 0;
	size_t pairs = 0, working = 0, slowest[2] = {0}, middle;

	for (size_t i = 0; i < count; i++) {
		for (size_t j = i + 1; j < count; j++) {
			int32_t outcome = outcome_of(survey, ports[i], ports[j]);

			pairs += outcome != OUTCOME_UNTESTED;
			if (outcome > 0)
				latencies[working++] = outcome;
			if (outcome > most) {
				most = outcome;
				slowest[0] = ports[i];
				slowest[1] = ports[j];
			}
		}
	}
	qsort(latencies, working, sizeof(*latencies), compare_latencies);
	middle = working / 2;
	json_object_set_new(fabric, "pairs", json_integer(pairs));
	json_object_set_new(fabric, "working_pairs", json_integer(working));
	if (working)
		json_object_update_new(fabric, json_pack("{s{sf sf sf} s[oo]}", "latency_us",
							 "least", latencies[0] / 1e3, "median",
							 latencies[middle] / 1e3, "most",
							 most / 1e3, "slowest_pair",
							 port_label(&survey->ports[slowest[0]]),
							 port_label(&survey->ports[slowest[1]])));
	free(latencies);
}

/* False if the group is a single port, as all later ones then are. */
static bool describe_fabric(struct survey *survey, const size_t *groups, size_t number)
{
	size_t *ports = allocate(survey->port_count * sizeof(*ports)), count = 0;

	for (size_t i = 0; i < survey->port_count; i++)
		if (groups[i] == number)
			ports[count++] = i;
	if (count > 1) {
		json_t *hosts_by_port = json_object();
		json_t *fabric = json_pack("{sI ss so}", "number", (json_int_t)number, "network",
					   text_of(survey->ports[*ports].entry, "network"), "ports",
					   hosts_by_port);

		for (size_t i = 0; i < count; i++) {
			struct port *port = &survey->ports[ports[i]];

			port->fabric = number;
			json_object_set_new(port->entry, "fabric", json_integer(number));
			json_array_append_new(array_of(hosts_by_port, port->name),
					      json_string(port->host->name));
		}
		add_pairs(survey, fabric, ports, count);
		json_array_append_new(array_of(survey->report, "fabrics"), fabric);
	}
	free(ports);
	return count > 1;
}

static const char *outcome_name(int32_t outcome)
{
	switch (outcome) {
	case OUTCOME_SILENT:
		return "no answer";
	case OUTCOME_INTERRUPTED:
		return "stopped answering";
	case OUTCOME_LONG_LOST:
		return "loses long packets";
	case OUTCOME_CORRUPT:
		return "corrupts data";
	default:
		return "works";
	}
}

static void list_paths(struct survey *survey)
{
	json_t *paths = array_of(survey->report, "paths");

	for (size_t port = 0; port < survey->port_count; port++) {
		for (size_t other = port + 1; other < survey->port_count; other++) {
			int32_t outcome = outcome_of(survey, port, other);

			if (outcome != OUTCOME_UNTESTED)
				json_array_append_new(
					paths,
					json_pack("{so so ss so}", "from",
						  port_label(&survey->ports[port]), "to",
						  port_label(&survey->ports[other]), "result",
						  outcome_name(outcome), "latency_us",
						  outcome > 0 ? json_real(outcome / 1e3)
							      : json_null()));
		}
	}
}

void map_fabrics(struct survey *survey)
{
	size_t *groups = find_groups(survey, survey->port_count, ports_answer);

	array_of(survey->report, "fabrics");
	while (describe_fabric(survey, groups, survey->fabric_count + 1))
		survey->fabric_count++;
	free(groups);
	if (options.verbose && survey->port_count > MOST_LISTED_PORTS)
		say("--verbose lists the pairs of at most %d ports", MOST_LISTED_PORTS);
	else if (options.verbose)
		list_paths(survey);
}
