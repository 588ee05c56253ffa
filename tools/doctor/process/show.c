/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's endpoints, peers and operations as text. */
#include <string.h>

#include "options.h"
#include "process/process.h"
#include "support/fold.h"

static bool has_number(const json_t *object, const char *key)
{
	return json_is_integer(json_object_get(object, key));
}

const char *peer_words(char words[TEXT_SIZE], const json_t *peer)
{
	*words = '\0';
	if (has_number(peer, "av_index"))
		keel_append(words, TEXT_SIZE, "peer %lld", integer_of(peer, "av_index"));
	else
		keel_append(words, TEXT_SIZE, "a peer");
	if (integer_of(peer, "context"))
		keel_append(words, TEXT_SIZE, ", context %lld", integer_of(peer, "context"));
	if (has_number(peer, "pid"))
		keel_append(words, TEXT_SIZE, " (%s, pid %lld)", text_of(peer, "host"),
			    integer_of(peer, "pid"));
	else
		keel_append(words, TEXT_SIZE, " (%s)", text_of(peer, "address"));
	return words;
}

const char *tag_words(char words[TEXT_SIZE], const json_t *operation)
{
	const char *tag = text_of(operation, "tag"), *ignore = text_of(operation, "ignore");

	if (*tag)
		snprintf(words, TEXT_SIZE, "tag %s", tag);
	else
		snprintf(words, TEXT_SIZE, "%s tag", flag_of(operation, "tagged") ? "some" : "no");
	if (*ignore && strcmp(ignore, "0x0") != 0)
		keel_append(words, TEXT_SIZE, " (ignoring %s)", ignore);
	return words;
}

static void print_group(const json_t *owner, const char *group)
{
	long long more =
		count_in(owner, group) - (long long)json_array_size(oldest_of(owner, group));

	EACH(operation, oldest_of(owner, group)) {
		char details[TEXT_SIZE] = "", tag[TEXT_SIZE];

		if (flag_of(operation, "tagged"))
			list_item(details, "%s", tag_words(tag, operation));
		if (has_number(operation, "size"))
			list_item(details, "%lld byte%s", integer_of(operation, "size"),
				  plural(integer_of(operation, "size")));
		list_item(details, "%s for at least %.1f s", text_of(operation, "state"),
			  real_of(operation, "least_age_ms") / 1e3);
		print_folded(13, "    %-8s %s", text_of(operation, "kind"), details);
	}
	if (more > 0)
		printf("    and %lld more %s\n", more, group);
}

static void print_peer(const json_t *peer)
{
	char who[TEXT_SIZE], details[TEXT_SIZE] = "";

	list_item(details, "%s", text_of(peer, "state"));
	if (!strcmp(text_of(peer, "path"), "shm"))
		list_item(details, "shared memory");
	else if (*text_of(peer, "local_port"))
		list_item(details, "%s to %s%s%s", text_of(peer, "local_port"),
			  text_of(peer, "remote_port"), *text_of(peer, "remote_port") ? " at " : "",
			  text_of(peer, "remote_port_address"));
	if (has_number(peer, "silent_ms"))
		list_item(details, "silent for %.1f s", real_of(peer, "silent_ms") / 1e3);
	if (integer_of(peer, "recoveries"))
		list_item(details, "recoveries: %lld", integer_of(peer, "recoveries"));
	if (flag_of(peer, "held_back"))
		list_item(details, "held back by FI_KEEL_UNEXPECTED_LIMIT");
	print_folded(6, "  %s: %s", peer_words(who, peer), details);
	print_group(peer, "operations");
	print_group(peer, "receives");
	print_group(peer, "messages");
}

static void print_counters(json_t *counters)
{
	char list[4 * TEXT_SIZE] = "";
	const char *name;
	json_t *value;

	json_object_foreach(counters, name, value)
		if (json_integer_value(value) || options.verbose)
			keel_append(list, sizeof(list), " %s=%lld", name,
				    json_integer_value(value));
	print_folded(6, "  counters:%s", *list ? list : " all are 0");
}

static void print_endpoint(json_t *endpoint, size_t number)
{
	const char *activity = text_of(endpoint, "activity");
	long long more = integer_of(endpoint, "peer_count") -
			 (long long)json_array_size(array_of(endpoint, "peers"));

	print_folded(2, "Endpoint %zu%s%s: the application is %s", number,
		     flag_of(endpoint, "shares_receives") ? ", with a shared receive context" : "",
		     flag_of(endpoint, "closing") ? ", closing" : "",
		     strcmp(activity, "away") != 0 ? activity : "not polling");
	print_counters(json_object_get(endpoint, "counters"));
	if (count_in(endpoint, "receives"))
		puts("  any source:");
	print_group(endpoint, "receives");
	EACH(peer, array_of(endpoint, "peers"))
		print_peer(peer);
	if (more > 0)
		printf("  and %lld more peer%s\n", more, plural(more));
	putchar('\n');
}

void process_print(json_t *report)
{
	long long more = integer_of(report, "endpoint_count") -
			 (long long)json_array_size(array_of(report, "endpoints"));
	char rank[TEXT_SIZE] = "";

	if (has_number(report, "rank"))
		keel_append(rank, sizeof(rank), ", rank %lld", integer_of(report, "rank"));
	print_folded(2, "keel-doctor %s on %s: process %lld (%s)%s",
		     text_of(report, "keel_version"), text_of(report, "host"),
		     integer_of(report, "pid"), text_of(report, "command"), rank);
	putchar('\n');
	EACH(endpoint, array_of(report, "endpoints"))
		print_endpoint(endpoint, endpoint_index + 1);
	if (more > 0)
		printf("And %lld more endpoint%s\n\n", more, plural(more));
}
