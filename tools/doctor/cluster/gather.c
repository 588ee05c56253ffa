/* SPDX-License-Identifier: BSD-2-Clause */
/* The leader's two waits: for the hosts' reports, and for the outcomes of their tests. */
#include <stdlib.h>
#include <string.h>

#include "cluster/survey.h"
#include "options.h"

#define LOOK_INTERVAL (25 * KEEL_MILLISECOND)
#define QUIETEST (10 * KEEL_SECOND)

struct wait {
	struct meeting *meeting;
	const char *kind;
	json_t *files; /* by owner */
	uint64_t deadline, shown_time;
	size_t shown_count;
};

static void collect(struct wait *wait)
{
	json_t *owners = meeting_list(wait->meeting, wait->kind);

	EACH(owner, owners) {
		const char *id = json_string_value(owner);

		if (!json_object_get(wait->files, id))
			json_object_set_new(wait->files, id,
					    meeting_get(wait->meeting, id, wait->kind));
		meeting_beat(wait->meeting, wait->meeting->phase);
	}
	json_decref(owners);
}

/* Shows progress, and naps. False once the time is up. */
static bool keep_waiting(struct wait *wait, const char *what, size_t total, const json_t *missing)
{
	size_t count = json_object_size(wait->files);
	uint64_t now = keel_now();
	char of_total[32] = "";

	if (now >= wait->deadline)
		return false;
	if (!options.quiet &&
	    now >= wait->shown_time + (count == wait->shown_count ? QUIETEST : KEEL_SECOND)) {
		if (total)
			snprintf(of_total, sizeof(of_total), " of %zu", total);
		say("%zu%s hosts have %s; waiting up to %.0f s%s%.200s", count, of_total, what,
		    (double)(wait->deadline - now) / KEEL_SECOND,
		    json_array_size(missing) ? " for " : "", hostlist_text(missing));
		wait->shown_time = now;
		wait->shown_count = count;
	}
	meeting_beat(wait->meeting, wait->meeting->phase);
	keel_sleep(LOOK_INTERVAL);
	return true;
}

static size_t count_files(const struct meeting *meeting, const char *kind)
{
	json_t *owners = meeting_list(meeting, kind);
	size_t count = json_array_size(owners);

	json_decref(owners);
	return count;
}

static const char *name_in(const json_t *member)
{
	return text_of(json_object_get(member, "node"), "host");
}

static bool is_listed(json_t *names, const char *host)
{
	EACH(name, names)
		if (is_same_host(json_string_value(name), host))
			return true;
	return false;
}

static void strike_off(json_t *names, const char *host)
{
	for (size_t i = json_array_size(names); i--;)
		if (is_same_host(json_string_value(json_array_get(names, i)), host))
			json_array_remove(names, i);
}

static bool is_complete(const struct wait *wait, const json_t *missing)
{
	size_t reported = json_object_size(wait->files);

	/* In this order: a process arrives after it has claimed its host. */
	return !json_array_size(missing) && reported >= options.host_count &&
	       count_files(wait->meeting, "arrival") >= options.process_count &&
	       count_files(wait->meeting, "claim") <= reported;
}

/* Returns how many there are. */
static size_t name_stuck_hosts(struct survey *survey, const json_t *members, json_t *missing)
{
	json_t *ids = meeting_list(survey->meeting, "claim");
	size_t count = 0;

	EACH(id, ids) {
		json_t *claim;

		if (json_object_get(members, json_string_value(id)))
			continue;
		claim = meeting_get(survey->meeting, json_string_value(id), "claim");
		name_host(find(survey->report, "attendance", VERDICT_FAILURE,
			       "run keel-doctor alone there to see which check hangs, or raise "
			       "--timeout",
			       "started, but never reported"),
			  text_of(claim, "host"));
		strike_off(missing, text_of(claim, "host"));
		json_decref(claim);
		count++;
	}
	json_decref(ids);
	return count;
}

static void judge_attendance(struct survey *survey, const json_t *members, json_t *missing)
{
	static const char cure[] =
		"check that the host is up, that the launcher starts keel-doctor there at the same "
		"time, that it shares the directory, and that hostname gives this name there";
	static const char count_cure[] =
		"give --hosts or --hostfile to have them named; check that they are up and share "
		"the directory";
	size_t started = survey->host_count + name_stuck_hosts(survey, members, missing);
	size_t arrived = count_files(survey->meeting, "arrival");
	double seconds = (double)options.timeout / KEEL_SECOND;

	EACH(name, missing)
		name_host(find(survey->report, "attendance", VERDICT_FAILURE, cure,
			       "never reported, in %g s", seconds),
			  json_string_value(name));
	if (started < options.host_count)
		find(survey->report, "attendance", VERDICT_FAILURE, count_cure,
		     "%zu of %zu hosts never reported, in %g s", options.host_count - started,
		     options.host_count, seconds);
	if (arrived < options.process_count)
		find(survey->report, "attendance", VERDICT_FAILURE, count_cure,
		     "%zu of the launcher's %zu processes never reported, in %g s",
		     options.process_count - arrived, options.process_count, seconds);
	for (size_t i = 0; i < survey->host_count; i++) {
		const char *name = survey->hosts[i].name;

		if (options.hosts && !is_listed(options.hosts, name))
			name_host(find(survey->report, "attendance", VERDICT_NOTE,
				       "list each host by the name that hostname gives there",
				       "took part, but is not in the list of hosts"),
				  name);
		if (i && !strcmp(name, survey->hosts[i - 1].name))
			name_host(find(survey->report, "attendance", VERDICT_WARNING,
				       "give each host a name of its own",
				       "several hosts have this name"),
				  name);
	}
}

static int compare_hosts(const void *one, const void *other)
{
	return strverscmp(((const struct host *)one)->name, ((const struct host *)other)->name);
}

static void add_ports(struct survey *survey, struct host *host)
{
	host->first_port = survey->port_count;
	EACH(endpoint, array_of(host->member, "endpoints")) {
		struct port *port = &survey->ports[survey->port_count];

		if (survey->port_count++ == MAX_ENDPOINTS)
			die("more than %d ports; check the hosts in groups", MAX_ENDPOINTS);
		*port = (struct port){.host = host, .name = text_of(endpoint, "port")};
		EACH(entry, array_of(host->node, "ports"))
			if (!strcmp(text_of(entry, "name"), port->name))
				port->entry = entry;
		host->port_count++;
	}
}

/* The survey keeps the members for good. */
static void seat_hosts(struct survey *survey, json_t *members)
{
	const char *id;
	json_t *member;

	if (json_object_size(members) > MAX_HOSTS)
		die("more than %d hosts; check them in groups", MAX_HOSTS);
	survey->hosts = allocate(json_object_size(members) * sizeof(*survey->hosts));
	survey->ports = allocate(MAX_ENDPOINTS * sizeof(*survey->ports));
	json_object_foreach(members, id, member)
		survey->hosts[survey->host_count++] =
			(struct host){.name = name_in(member),
				      .id = id,
				      .member = member,
				      .node = json_object_get(member, "node")};
	qsort(survey->hosts, survey->host_count, sizeof(*survey->hosts), compare_hosts);
	for (size_t i = 0; i < survey->host_count; i++)
		add_ports(survey, &survey->hosts[i]);
}

void gather_hosts(struct survey *survey)
{
	uint64_t deadline = keel_now() + options.timeout;
	struct wait wait = {survey->meeting, "member",	 json_object(),
			    deadline,	     keel_now(), SIZE_MAX};
	json_t *missing = options.hosts ? json_copy(options.hosts) : json_array();
	size_t total = json_array_size(missing) + options.host_count, seen = 0;

	do {
		size_t place = 0;
		const char *id;
		json_t *member;

		collect(&wait);
		/* An object keeps its members in the order that they came in. */
		json_object_foreach(wait.files, id, member)
			if (place++ >= seen)
				strike_off(missing, name_in(member));
		seen = place;
		/* A host that has started in time may finish its checks. */
		wait.deadline = deadline;
		if (count_files(wait.meeting, "claim") > seen)
			wait.deadline += step_time_limit();
	} while (!(seen && is_complete(&wait, missing)) &&
		 keep_waiting(&wait, "reported", total, missing));
	seat_hosts(survey, wait.files);
	judge_attendance(survey, wait.files, missing);
	json_decref(missing);
}

static void publish_roster(struct survey *survey)
{
	json_t *firsts = json_object(), *roster = json_pack("{so}", "first_endpoints", firsts);

	for (size_t i = 0; i < survey->host_count; i++) {
		const struct host *host = &survey->hosts[i];

		json_object_set_new(firsts, host->id, json_integer(host->first_port));
		EACH(endpoint, array_of(host->member, "endpoints")) {
			json_array_append_new(array_of(roster, "owners"), json_integer(i));
			json_array_append_new(array_of(roster, "addresses"),
					      json_string(text_of(endpoint, "address")));
		}
	}
	meeting_put(survey->meeting, "run", "roster", roster);
	json_decref(roster);
	meeting_beat(survey->meeting, PHASE_PROBING);
}

static void take_results(struct survey *survey, struct host *host, const json_t *results)
{
	size_t count = survey->port_count;

	host->finished = true;
	for (size_t i = 0; i < host->port_count; i++) {
		const json_t *outcomes = json_array_get(results, i);
		size_t port = host->first_port + i;

		survey->ports[port].tested = json_array_size(outcomes) == count;
		for (size_t other = 0; other < count; other++) {
			int32_t outcome = json_integer_value(json_array_get(outcomes, other));

			if (outcome != OUTCOME_UNTESTED)
				survey->outcomes[port * count + other] =
					survey->outcomes[other * count + port] = outcome;
		}
	}
}

/* Returns the names of the hosts that are not done. Results are large, and are not kept. */
static json_t *collect_results(struct survey *survey, struct wait *wait)
{
	json_t *owners = meeting_list(survey->meeting, wait->kind), *present = json_object();
	json_t *missing = json_array();

	EACH(owner, owners)
		json_object_set_new(present, json_string_value(owner), json_true());
	for (struct host *host = survey->hosts; host < survey->hosts + survey->host_count; host++) {
		json_t *results = !host->finished && json_object_get(present, host->id)
					  ? meeting_get(survey->meeting, host->id, wait->kind)
					  : NULL;

		if (results) {
			take_results(survey, host, results);
			json_object_set_new(wait->files, host->id, json_true());
			json_decref(results);
			meeting_beat(survey->meeting, PHASE_PROBING);
		}
		if (!host->finished)
			json_array_append_new(missing, json_string(host->name));
	}
	json_decref(present);
	json_decref(owners);
	return missing;
}

void gather_outcomes(struct survey *survey)
{
	static const char cure[] = "see dmesg there; on a large cluster, raise --timeout";
	struct wait wait = {survey->meeting, "results",
			    json_object(),   keel_now() + options.timeout + 3 * options.patience,
			    keel_now(),	     SIZE_MAX};
	json_t *missing = NULL;

	survey->outcomes = allocate(survey->port_count * survey->port_count * sizeof(int32_t));
	publish_roster(survey);
	if (!options.quiet)
		say("testing the paths between %zu port%s of %zu host%s", survey->port_count,
		    plural(survey->port_count), survey->host_count, plural(survey->host_count));
	do {
		json_decref(missing);
		missing = collect_results(survey, &wait);
	} while (json_array_size(missing) &&
		 keep_waiting(&wait, "tested their paths", survey->host_count, missing));
	EACH(name, missing)
		name_host(find(survey->report, "attendance", VERDICT_FAILURE, cure,
			       "reported, but never finished testing its paths"),
			  json_string_value(name));
	for (const struct port *port = survey->ports; port < survey->ports + survey->port_count;
	     port++)
		if (port->host->finished && !port->tested)
			name_host(find(survey->report, "reach", VERDICT_FAILURE, cure,
				       "the test of %s hung or crashed", port->name),
				  port->host->name);
	json_decref(missing);
	json_decref(wait.files);
}

static void publish_streams(struct survey *survey)
{
	json_t *targets = json_array();

	for (const struct port *port = survey->ports; port < survey->ports + survey->port_count;
	     port++)
		json_array_append_new(targets, port->target
						       ? json_integer(port->target - survey->ports)
						       : json_null());
	meeting_put(survey->meeting, "run", "streams", targets);
	json_decref(targets);
	meeting_beat(survey->meeting, PHASE_STREAMING);
}

void gather_rates(struct survey *survey)
{
	struct wait wait = {survey->meeting, "rates",
			    json_object(),   keel_now() + step_time_limit() + options.patience,
			    keel_now(),	     SIZE_MAX};
	size_t total = 0;

	publish_streams(survey);
	for (size_t i = 0; i < survey->host_count; i++)
		total += survey->hosts[i].finished;
	do
		collect(&wait);
	while (json_object_size(wait.files) < total &&
	       keep_waiting(&wait, "measured their bandwidth", total, NULL));
	for (size_t i = 0; i < survey->port_count; i++) {
		struct port *port = &survey->ports[i];
		const json_t *rates = json_object_get(wait.files, port->host->id);

		if (port->target)
			port->gbps = json_number_value(
				json_array_get(rates, i - port->host->first_port));
	}
	json_decref(wait.files);
}
