/* SPDX-License-Identifier: BSD-2-Clause */
/* Which hosts cannot run a job together, and which paths are faulty. */
#include <stdlib.h>
#include <string.h>

#include "cluster/survey.h"

#define PATH_CURE                                                                             \
	"trace the route with ibtracert and read its ports' counters with ibqueryerrors; on " \
	"RoCE, "                                                                              \
	"check the routes and the neighbour tables"

#define HOSTS_CURE "check that they have a fabric in common; if so, " PATH_CURE

/* A fault that so few ports or hosts do not explain lies between them, and is reported as one. */
#define MOST_CULPRITS 2

/* A fault between pairs of ports. */
struct fault {
	enum outcome outcome;
	enum verdict verdict;
	const char *words, *cure;
};

static const struct fault faults[] = {
	{OUTCOME_SILENT, VERDICT_WARNING, "shares a fabric with, but gets no answer from,",
	 PATH_CURE},
	{OUTCOME_INTERRUPTED, VERDICT_FAILURE, "connects, but then loses messages to", PATH_CURE},
	{OUTCOME_LONG_LOST, VERDICT_FAILURE, "passes short packets, but loses those of full MTU to",
	 "a switch between them probably has a smaller MTU than the ports: raise it, or set "
	 "FI_KEEL_MTU to it, such as 1024"},
	{OUTCOME_CORRUPT, VERDICT_FAILURE, "delivers wrong bytes to",
	 "take the host out of service, and test its memory and its adapter"},
};

static bool is_chosen(const struct port *port)
{
	return integer_of(port->entry, "rank");
}

/* Over ports that a job would use. */
static bool hosts_answer(const struct survey *survey, size_t one, size_t other)
{
	const struct host *a = &survey->hosts[one], *b = &survey->hosts[other];

	for (size_t i = a->first_port; i < a->first_port + a->port_count; i++)
		for (size_t j = b->first_port; j < b->first_port + b->port_count; j++)
			if (has_answered(outcome_of(survey, i, j)) &&
			    is_chosen(&survey->ports[i]) && is_chosen(&survey->ports[j]))
				return true;
	return false;
}

static bool has_tested_port(const struct survey *survey, const struct host *host)
{
	for (size_t i = 0; i < host->port_count; i++)
		if (survey->ports[host->first_port + i].tested)
			return true;
	return false;
}

/* The group that most hosts are in. Without any link, that of the first host that could tell. */
static size_t main_group(const struct survey *survey, const size_t *groups)
{
	size_t least = SIZE_MAX;

	for (size_t i = 0; i < survey->host_count; i++)
		if (has_tested_port(survey, &survey->hosts[i]))
			least = MIN(least, groups[i]);
	return least;
}

static void explain_cut(struct survey *survey, const struct host *host, const json_t *others,
			const char *their_networks)
{
	const char *cure =
		"compare its cabling with theirs: ibnetdiscover and sminfo must show the "
		"same switches and subnet manager on both. On RoCE, compare VLANs and routes";
	char ports[TEXT_SIZE] = "", cause[2 * TEXT_SIZE] = "on another fabric";
	bool compatible = false;

	for (size_t i = 0; i < host->port_count; i++) {
		const struct port *port = &survey->ports[host->first_port + i];
		const char *network = text_of(port->entry, "network");

		if (!is_chosen(port))
			continue;
		list_item(ports, "%s (%s)", port->name, network);
		compatible |= !!strstr(their_networks, network);
	}
	if (!compatible) {
		snprintf(cause, sizeof(cause), "not on the others' %s", their_networks);
		cure = "give it the same link layer, partition and kind of GID as the others";
	}
	name_host(find(survey->report, "reach", VERDICT_FAILURE, cure,
		       "%s: nothing from %s reaches %s", cause, ports, hostlist_text(others)),
		  host->name);
}

static void judge_cuts(struct survey *survey)
{
	size_t *groups = find_groups(survey, survey->host_count, hosts_answer);
	size_t most = main_group(survey, groups);
	char networks[TEXT_SIZE] = "";
	json_t *others = json_array();

	for (size_t i = 0; i < survey->host_count; i++) {
		survey->hosts[i].cut_off = groups[i] != most;
		if (groups[i] == most)
			json_array_append_new(others, json_string(survey->hosts[i].name));
	}
	for (const struct port *port = survey->ports; port < survey->ports + survey->port_count;
	     port++)
		if (!port->host->cut_off && !strstr(networks, text_of(port->entry, "network")))
			list_item(networks, "%s", text_of(port->entry, "network"));
	for (const struct host *host = survey->hosts; host < survey->hosts + survey->host_count;
	     host++) {
		if (!host->port_count)
			name_host(follows(find(survey->report, "reach", VERDICT_FAILURE,
					       "run keel-doctor there to see why",
					       "reaches no other host: keel has no working port "
					       "there"),
					  "port,locked-memory,driver,choice,libfabric,loopback,"
					  "reach,no adapter,adapter"),
				  host->name);
		else if (host->cut_off && has_tested_port(survey, host))
			explain_cut(survey, host, others, networks);
	}
	json_decref(others);
	free(groups);
}

/* A square table of the pairs that have one fault. */
struct pairs {
	size_t count;
	bool *faulty;
	size_t *degrees;
};

static struct pairs pairs_create(size_t count)
{
	return (struct pairs){count, allocate(count * count), allocate(count * sizeof(size_t))};
}

static void pairs_set(struct pairs *pairs, size_t one, size_t other, bool faulty)
{
	pairs->faulty[one * pairs->count + other] = pairs->faulty[other * pairs->count + one] =
		faulty;
	pairs->degrees[one] += faulty ? 1 : -1;
	pairs->degrees[other] += faulty ? 1 : -1;
}

static void pairs_destroy(struct pairs *pairs)
{
	free(pairs->faulty);
	free(pairs->degrees);
}

/* One bad port spoils all its pairs, so the one that is in the most is blamed. */
static bool pairs_blame(const struct pairs *pairs, size_t *culprit)
{
	*culprit = 0;
	for (size_t i = 0; i < pairs->count; i++)
		if (pairs->degrees[i] > pairs->degrees[*culprit])
			*culprit = i;
	return pairs->count && pairs->degrees[*culprit];
}

static size_t pairs_left(const struct pairs *pairs)
{
	size_t ends = 0;

	for (size_t i = 0; i < pairs->count; i++)
		ends += pairs->degrees[i];
	return ends / 2;
}

static bool pairs_take(struct pairs *pairs, size_t one, size_t other)
{
	if (!pairs->faulty[one * pairs->count + other])
		return false;
	pairs_set(pairs, one, other, false);
	return true;
}

static bool pairs_have_few_culprits(const struct pairs *pairs)
{
	struct pairs rest = pairs_create(pairs->count);
	size_t culprit;
	bool few;

	memcpy(rest.faulty, pairs->faulty, pairs->count * pairs->count);
	memcpy(rest.degrees, pairs->degrees, pairs->count * sizeof(size_t));
	for (int blamed = 0; blamed < MOST_CULPRITS && pairs_blame(&rest, &culprit); blamed++)
		for (size_t i = 0; i < rest.count; i++)
			pairs_take(&rest, culprit, i);
	few = !pairs_left(&rest);
	pairs_destroy(&rest);
	return few;
}

static void judge_host_pairs(struct survey *survey)
{
	struct pairs pairs = pairs_create(survey->host_count);
	size_t culprit;

	for (size_t i = 0; i < pairs.count; i++)
		for (size_t j = 0; j < i; j++)
			if (!survey->hosts[i].cut_off && !survey->hosts[j].cut_off &&
			    !hosts_answer(survey, i, j))
				pairs_set(&pairs, i, j, true);
	for (bool few = pairs_have_few_culprits(&pairs); few && pairs_blame(&pairs, &culprit);) {
		json_t *peers = json_array();

		for (size_t i = 0; i < pairs.count; i++)
			if (pairs_take(&pairs, culprit, i))
				json_array_append_new(peers, json_string(survey->hosts[i].name));
		name_host(find(survey->report, "reach", VERDICT_FAILURE, HOSTS_CURE,
			       "reaches other hosts, but not %s", hostlist_text(peers)),
			  survey->hosts[culprit].name);
		json_decref(peers);
	}
	for (size_t i = 0, left = pairs_left(&pairs); i < pairs.count; i++)
		if (pairs.degrees[i])
			name_host(find(survey->report, "reach", VERDICT_FAILURE, HOSTS_CURE,
				       "%zu pair%s among these cannot reach each other; "
				       "--verbose lists all",
				       left, plural(left)),
				  survey->hosts[i].name);
	pairs_destroy(&pairs);
}

static bool has_fault(const struct survey *survey, const struct fault *fault, size_t one,
		      size_t other)
{
	const struct port *a = &survey->ports[one], *b = &survey->ports[other];

	if (outcome_of(survey, one, other) != fault->outcome)
		return false;
	/* Silence between fabrics is no fault, and that between whole hosts is a worse one. */
	return fault->outcome != OUTCOME_SILENT ||
	       (a->fabric && a->fabric == b->fabric &&
		hosts_answer(survey, a->host - survey->hosts, b->host - survey->hosts));
}

static void judge_port_pairs(struct survey *survey, const struct fault *fault)
{
	struct pairs pairs = pairs_create(survey->port_count);
	size_t culprit;

	for (size_t i = 0; i < pairs.count; i++)
		for (size_t j = 0; j < i; j++)
			if (has_fault(survey, fault, i, j))
				pairs_set(&pairs, i, j, true);
	for (bool few = pairs_have_few_culprits(&pairs); few && pairs_blame(&pairs, &culprit);) {
		json_t *hosts_by_port = json_object(), *hosts;
		const struct port *port = &survey->ports[culprit];
		char others[TEXT_SIZE] = "";
		const char *name;

		for (size_t i = 0; i < pairs.count; i++)
			if (pairs_take(&pairs, culprit, i))
				json_array_append_new(
					array_of(hosts_by_port, survey->ports[i].name),
					json_string(survey->ports[i].host->name));
		json_object_foreach(hosts_by_port, name, hosts)
			list_item(others, "%s of %s", name, hostlist_text(hosts));
		name_host(find(survey->report, "path", fault->verdict, fault->cure, "%s %s %s",
			       port->name, fault->words, others),
			  port->host->name);
		json_decref(hosts_by_port);
	}
	for (size_t i = 0, left = pairs_left(&pairs); i < pairs.count; i++)
		if (pairs.degrees[i])
			name_host(find(survey->report, "path", fault->verdict, fault->cure,
				       "in %zu pair%s among these, one port %s the other; "
				       "--verbose lists all",
				       left, plural(left), fault->words),
				  survey->ports[i].host->name);
	pairs_destroy(&pairs);
}

static void judge_lonely_ports(struct survey *survey)
{
	for (const struct port *port = survey->ports; port < survey->ports + survey->port_count;
	     port++)
		if (survey->fabric_count && port->tested && !port->fabric && !port->host->cut_off)
			name_host(
				follows(is_fault(find(survey->report, "reach", VERDICT_WARNING,
						      "check its cabling. If it serves another "
						      "network, "
						      "FI_KEEL_DEVICE=^GUID spares keel trying it",
						      "%s is on another fabric, where it reaches "
						      "none of these "
						      "hosts",
						      port->name),
						 "stray port"),
					"extra adapter"),
				port->host->name);
}

void judge_reach(struct survey *survey)
{
	size_t earlier = json_array_size(array_of(survey->report, "findings")), reached = 0;

	if (survey->host_count < 2) {
		find(survey->report, "reach", VERDICT_NOTE,
		     "start keel-doctor on two hosts or more", "no path was tested");
		return;
	}
	judge_cuts(survey);
	judge_host_pairs(survey);
	judge_lonely_ports(survey);
	for (size_t i = 0; i < count_of(faults); i++)
		judge_port_pairs(survey, &faults[i]);
	for (size_t i = 0; i < survey->host_count; i++)
		reached += !survey->hosts[i].cut_off;
	if (reached > 1 && json_array_size(array_of(survey->report, "findings")) == earlier)
		find(survey->report, "reach", VERDICT_OK, NULL,
		     "each of %zu hosts exchanges short and long messages with every other",
		     reached);
}
