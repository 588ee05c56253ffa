/* SPDX-License-Identifier: BSD-2-Clause */
/* One host's part in the check of a cluster. */
#include <string.h>

#include "cluster/cluster.h"
#include "cluster/prober.h"
#include "node/node.h"
#include "options.h"
#include "transport/address.h"

#define ID_SIZE 17

struct member {
	char id[ID_SIZE];
	struct child probers[MAX_PROBED_PORTS];
	size_t prober_count;
};

/* Hosts are told apart as keel does it: names may be equal, or differ between containers. */
static bool claim_host(struct member *member, const struct meeting *meeting)
{
	json_t *claim = json_pack("{ss}", "host", this_host());
	struct keel_address address;
	char process[ID_SIZE];
	bool claimed;

	if (keel_address_init(&address))
		die("cannot identify %s", this_host());
	snprintf(member->id, ID_SIZE, "%016jx", (uintmax_t)address.host);
	snprintf(process, ID_SIZE, "%016jx", (uintmax_t)address.id);
	claimed = meeting_claim(meeting, member->id, "claim", claim);
	meeting_put(meeting, process, "arrival", claim);
	json_decref(claim);
	return claimed;
}

static void start_prober(struct member *member, json_t *node, const char *port, json_t *endpoints)
{
	struct child prober;
	json_t *answer;

	if (member->prober_count == MAX_PROBED_PORTS) {
		find(node, "reach", VERDICT_NOTE, "name it in FI_KEEL_DEVICE, and run this again",
		     "%s is not tested: the limit is %d ports a host", port, MAX_PROBED_PORTS);
		return;
	}
	prober = prober_start(port);
	answer = channel_receive(&prober, keel_now() + step_time_limit());
	if (*text_of(answer, "address")) {
		member->probers[member->prober_count++] = prober;
		json_array_append_new(endpoints, json_pack("{ss ss}", "port", port, "address",
							   text_of(answer, "address")));
	} else {
		find(node, "reach", VERDICT_FAILURE, "see dmesg, and run keel-doctor on that host",
		     "no endpoint opens on %s: %s", port,
		     answer ? text_of(answer, "fault") : "the process hung or crashed");
		child_finish(&prober, 0);
	}
	json_decref(answer);
}

static json_t *prepare(struct member *member)
{
	json_t *node = node_check(), *endpoints = json_array();

	EACH(port, array_of(node, "ports"))
		if (flag_of(port, "ready"))
			start_prober(member, node, text_of(port, "name"), endpoints);
	return json_pack("{so so}", "node", node, "endpoints", endpoints);
}

/* A round trip tests both directions, so each pair needs one caller. Each host calls half. */
static bool calls(long long host, long long other)
{
	return host != other && (host < other) == ((host + other) % 2 == 1);
}

/* Each begins with its neighbour, so that not all call the same host at once. */
static json_t *list_targets(const json_t *owners, size_t self)
{
	long long host = json_integer_value(json_array_get(owners, self));
	size_t count = json_array_size(owners);
	json_t *targets = json_array();

	for (size_t step = 1; step < count; step++) {
		size_t target = (self + step) % count;

		if (calls(host, json_integer_value(json_array_get(owners, target))))
			json_array_append_new(targets, json_integer(target));
	}
	return targets;
}

static json_t *run_probers(struct member *member, json_t *roster, size_t first)
{
	uint64_t deadline = keel_now() + options.timeout + 2 * options.patience;
	json_t *results = json_array();

	for (size_t i = 0; i < member->prober_count; i++) {
		json_t *task = json_pack("{so so sO}", "self", json_integer(first + i), "targets",
					 list_targets(array_of(roster, "owners"), first + i),
					 "addresses", array_of(roster, "addresses"));

		channel_send(&member->probers[i], task);
		json_decref(task);
	}
	for (size_t i = 0; i < member->prober_count; i++) {
		json_t *outcomes = channel_receive(&member->probers[i], deadline);

		json_array_append_new(results, outcomes ? outcomes : json_null());
	}
	return results;
}

static void run_streams(struct member *member, struct meeting *meeting, size_t first)
{
	json_t *targets = meeting_get(meeting, "run", "streams"), *rates = json_array();
	uint64_t deadline = keel_now() + step_time_limit();

	for (size_t i = 0; i < member->prober_count; i++) {
		json_t *task = json_pack("{sO?}", "stream_to", json_array_get(targets, first + i));

		if (json_is_integer(json_array_get(targets, first + i)))
			channel_send(&member->probers[i], task);
		json_decref(task);
	}
	for (size_t i = 0; i < member->prober_count; i++) {
		json_t *answer = json_is_integer(json_array_get(targets, first + i))
					 ? channel_receive(&member->probers[i], deadline)
					 : NULL;

		json_array_append_new(rates, json_real(real_of(answer, "gbps")));
		json_decref(answer);
	}
	meeting_await(meeting, PHASE_STREAMING);
	if (meeting->phase == PHASE_STREAMING)
		meeting_put(meeting, member->id, "rates", rates);
	json_decref(rates);
	json_decref(targets);
}

/* False if the run has gone on without this host. */
static bool take_part(struct member *member, struct meeting *meeting)
{
	json_t *entry = prepare(member), *roster, *first;

	meeting_await(meeting, PHASE_GATHERING);
	if (meeting->phase == PHASE_GATHERING)
		meeting_put(meeting, member->id, "member", entry);
	json_decref(entry);
	meeting_await(meeting, PHASE_PROBING);
	roster = meeting_get(meeting, "run", "roster");
	first = json_object_get(json_object_get(roster, "first_endpoints"), member->id);
	if (first) {
		json_t *results = run_probers(member, roster, json_integer_value(first));

		meeting_await(meeting, PHASE_PROBING);
		if (meeting->phase == PHASE_PROBING) {
			meeting_put(meeting, member->id, "results", results);
			meeting_await(meeting, PHASE_STREAMING);
			if (meeting->phase == PHASE_STREAMING)
				run_streams(member, meeting, json_integer_value(first));
		}
		json_decref(results);
	}
	json_decref(roster);
	return first;
}

enum exit_status member_run(struct meeting *meeting)
{
	struct member member = {0};
	bool in_time = meeting->phase < PHASE_FINISHED;

	if (in_time && !claim_host(&member, meeting))
		return EXIT_HEALTHY;
	in_time = in_time && meeting->phase == PHASE_GATHERING && take_part(&member, meeting);
	/* Others may still be calling, and a launcher ends the job at the first bad status. */
	meeting_await(meeting, PHASE_FINISHED);
	for (size_t i = 0; i < member.prober_count; i++)
		child_finish(&member.probers[i], 0);
	if (!in_time)
		say("%s came too late for %s; raise --timeout", this_host(), meeting->path);
	return in_time ? EXIT_HEALTHY : EXIT_UNCHECKED;
}
