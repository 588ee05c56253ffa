/* SPDX-License-Identifier: BSD-2-Clause */
/* Names the likely causes of a hang. What a healthy job also shows for a moment is only a note. */
#include <stdlib.h>
#include <string.h>

#include "process/process.h"

/* A job that hangs on all its peers hangs on each for the same reason. */
#define MOST_NAMED_PEERS 4

#define ASK_PEER "run keel-doctor --pid for that process on its node"

static uint64_t bits_of(const json_t *operation, const char *key)
{
	return strtoull(text_of(operation, key), NULL, 16);
}

static uint64_t difference(const json_t *receive, const json_t *message)
{
	return (bits_of(receive, "tag") ^ bits_of(message, "tag")) & ~bits_of(receive, "ignore");
}

static bool is_of_a_kind(const json_t *receive, const json_t *message)
{
	return flag_of(receive, "tagged") == flag_of(message, "tagged");
}

struct miss {
	const json_t *receive, *message;
	int distance;
};

/* Keeps the pair that comes nearest to matching. */
static void find_nearest(struct miss *miss, json_t *receives, json_t *messages)
{
	EACH(receive, receives) {
		EACH(message, messages) {
			int distance = is_of_a_kind(receive, message)
					       ? __builtin_popcountll(difference(receive, message))
					       : 65;

			if (!strcmp(text_of(message, "state"), "unexpected") &&
			    (!miss->receive || distance < miss->distance))
				*miss = (struct miss){receive, message, distance};
		}
	}
}

static bool judge_tags(json_t *report, const json_t *endpoint, const json_t *peer)
{
	char who[TEXT_SIZE], wanted[TEXT_SIZE], came[TEXT_SIZE], bits[TEXT_SIZE] = "";
	struct miss miss = {0};

	find_nearest(&miss, oldest_of(peer, "receives"), oldest_of(peer, "messages"));
	find_nearest(&miss, oldest_of(endpoint, "receives"), oldest_of(peer, "messages"));
	if (!miss.receive)
		return false;
	if (is_of_a_kind(miss.receive, miss.message))
		keel_append(bits, sizeof(bits), "; they differ in the bits 0x%jx",
			    (uintmax_t)difference(miss.receive, miss.message));
	find(report, "matching", VERDICT_NOTE,
	     "if this lasts, compare the two calls. An MPI keeps its tag in the low bits, and the "
	     "communicator above them",
	     "a receive waits with %s, but the message from %s has %s%s",
	     tag_words(wanted, miss.receive), peer_words(who, peer), tag_words(came, miss.message),
	     bits);
	return true;
}

/* A message whose tag fits a receive that names another peer. */
static bool judge_source(json_t *report, json_t *endpoint, const json_t *peer)
{
	char named[TEXT_SIZE], sender[TEXT_SIZE], tag[TEXT_SIZE];

	EACH(other, array_of(endpoint, "peers")) {
		struct miss miss = {0};

		find_nearest(&miss, oldest_of(peer, "receives"), oldest_of(other, "messages"));
		if (!miss.receive || miss.distance)
			continue;
		find(report, "matching", VERDICT_NOTE, "if this lasts, check the receive's source",
		     "a receive with %s names %s, but such a message has come from %s",
		     tag_words(tag, miss.receive), peer_words(named, peer),
		     peer_words(sender, other));
		return true;
	}
	return false;
}

static bool judge_state(json_t *report, const json_t *peer)
{
	const char *state = text_of(peer, "state");
	bool awaited = count_in(peer, "operations") || count_in(peer, "receives");
	char who[TEXT_SIZE];

	peer_words(who, peer);
	if (!strcmp(state, "lost"))
		find(report, "peer", VERDICT_WARNING,
		     "look at that process's own output, and at its node's kernel log", "%s",
		     *text_of(peer, "explanation") ? text_of(peer, "explanation") : who);
	else if (awaited && !strcmp(state, "closed"))
		find(report, "peer", VERDICT_WARNING, "find out why it finished without sending",
		     "a receive names %s, which has closed its endpoint", who);
	else if (awaited && strstr(state, "connecting"))
		find(report, "peer", VERDICT_NOTE,
		     "if this lasts, see whether that process runs, and try keel-doctor --cluster",
		     "%s is needed, and keel is still %s to it", who, state);
	else
		return false;
	return true;
}

static bool judge_wait(json_t *report, const json_t *peer)
{
	const json_t *operation = json_array_get(oldest_of(peer, "operations"), 0);
	const json_t *receive = json_array_get(oldest_of(peer, "receives"), 0);
	char who[TEXT_SIZE], tag[TEXT_SIZE];

	peer_words(who, peer);
	if (flag_of(peer, "holds_us_back") && operation)
		find(report, "waiting", VERDICT_NOTE, ASK_PEER,
		     "%s has too many unexpected messages, and takes no more until it receives",
		     who);
	else if (!strcmp(text_of(operation, "state"), "awaits receive"))
		find(report, "waiting", VERDICT_NOTE, ASK_PEER,
		     "a send with %s waits for %s to receive it", tag_words(tag, operation), who);
	else if (operation)
		find(report, "waiting", VERDICT_NOTE, ASK_PEER, "the oldest %s waits for %s",
		     text_of(operation, "kind"), who);
	else if (receive)
		find(report, "waiting", VERDICT_NOTE, ASK_PEER,
		     "a receive with %s waits for %s to send", tag_words(tag, receive), who);
	return operation || receive;
}

static void judge_endpoint(json_t *report, json_t *endpoint)
{
	size_t named = 0;

	/* The worst first, so that it is not among those that go unnamed. */
	for (int pass = 0; pass < 2; pass++) {
		EACH(peer, array_of(endpoint, "peers")) {
			if (named == MOST_NAMED_PEERS || flag_of(peer, "judged"))
				continue;
			if (pass ? !judge_wait(report, peer)
				 : !judge_state(report, peer) &&
					    !judge_tags(report, endpoint, peer) &&
					    !judge_source(report, endpoint, peer))
				continue;
			json_object_set_new(peer, "judged", json_true());
			named++;
		}
	}
	EACH(peer, array_of(endpoint, "peers"))
		json_object_del(peer, "judged");
}

void process_judge(json_t *report)
{
	long long silent = integer_of(report, "silent_engines"), pending = 0;
	bool away = true;

	EACH(endpoint, array_of(report, "endpoints")) {
		judge_endpoint(report, endpoint);
		away &= !strcmp(text_of(endpoint, "activity"), "away");
		pending += integer_of(endpoint, "operation_count") +
			   integer_of(endpoint, "receive_count");
	}
	if (silent)
		find(report, "process", VERDICT_WARNING,
		     "see dmesg; on a very busy node, raise --patience",
		     "%lld of its service threads gave no answer, so their endpoints are missing",
		     silent);
	else if (!integer_of(report, "endpoint_count"))
		find(report, "process", VERDICT_NOTE,
		     "if this lasts, look at the launcher, with which an MPI talks as it starts",
		     "it has a domain open, but no endpoint enabled");
	else if (away)
		find(report, "process", VERDICT_NOTE,
		     "if others wait for it, see where it is, with gdb -p",
		     "it is not polling keel: it computes, or waits for something else. Messages "
		     "that "
		     "it has not taken in yet are not listed");
	else if (!pending)
		find(report, "process", VERDICT_OK, NULL, "no operation is pending");
}
