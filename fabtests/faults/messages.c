/* SPDX-License-Identifier: BSD-2-Clause */
/* What an operator is told. Every killed case checks that stderr and the CQ say the same. */
#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

#include <rdma/fi_tagged.h>

#include "killing.h"

__attribute__((format(printf, 2, 3))) static void check_says(const char *text, const char *format,
							     ...)
{
	char wanted[128];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(wanted, sizeof(wanted), format, arguments);
	va_end(arguments);
	if (!strstr(text, wanted))
		FAIL("'%s' is missing from: %s", wanted, text);
}

static void send_to_the_dead(struct scene *scene)
{
	if (rank != SURVIVOR)
		return;
	errno = ENOTTY;
	for (int i = 0; i < 4; i++)
		POST(fi_tsendmsg(scene->endpoint->ep,
				 &(struct fi_msg_tagged){.addr = scene->endpoint->peers[VICTIM],
							 .context = doom(scene)},
				 FI_DELIVERY_COMPLETE));
}

static void connect_then_send_to_the_dead(struct scene *scene)
{
	victim_connects(scene);
	victim_dies();
	send_to_the_dead(scene);
}

static void first_call_the_dead(struct scene *scene)
{
	victim_dies();
	survivor_waits(scene);
	send_to_the_dead(scene);
}

/* In the topology, a host's LID is its number plus one. */
static void check_common_parts(const struct scene *scene, const char *text)
{
	check_says(text, "node%d", SURVIVOR);
	check_says(text, "pid %d", getpid());
	check_says(text, "%s:1", adapter_name(0));
	check_says(text, "LID %d", SURVIVOR + 1);
	check_says(text, "LID %d", VICTIM + 1);
	check_says(text, "AV index %d", VICTIM);
	check_says(text, "%d s", SHORT_TIMEOUT_SECONDS);
	check_says(text, "heck ");
	CHECK(!strstr(text, strerror(ENOTTY)));
	CHECK_EQUAL(output_count("keel: "), 1);
	CHECK(scene->seconds_to_notice > SHORT_TIMEOUT_SECONDS / 2.0);
	CHECK(scene->seconds_to_notice < 2 * SHORT_TIMEOUT_SECONDS * options.time_scale);
}

/*
 * Other stacks give status 12 with vendor code 0x81, no host name, and the text of a stale errno.
 */
CASE(field, rank_dies, .ranks = KILLING_RANKS, .environment = {QUICK_RETRIES, SHORT_TIMEOUT})
{
	const struct scene *scene = play(SETUP(), connect_then_send_to_the_dead);
	const char *text;

	if (!scene)
		return;
	text = scene->doomed[1].explanation;
	check_common_parts(scene, text);
	check_says(text, "node%d", VICTIM);
	check_says(text, "pid %d", scene->victim);
	check_says(strstr(text, "node2"), "%s:1", adapter_name(0));
	check_says(text, "retry counter exceeded");
	check_says(text, "0x81");
	CHECK(!strstr(text, "never answered"));
}

CASE(messages, peer_never_answered, .ranks = KILLING_RANKS, .environment = {SHORT_TIMEOUT})
{
	const struct scene *scene = play(SETUP(), first_call_the_dead);

	if (!scene)
		return;
	check_common_parts(scene, scene->doomed[1].explanation);
	check_says(scene->doomed[1].explanation, "never answered");
}

static void die_connected(struct scene *scene)
{
	victim_connects(scene);
	victim_dies();
}

CASE(messages, peer_on_this_node, .ranks = KILLING_RANKS, .transport = SHM_ONLY)
{
	const struct scene *scene = play(SETUP(), die_connected);

	if (!scene)
		return;
	check_says(scene->doomed[0].explanation, "pid %d", getpid());
	check_says(scene->doomed[0].explanation, "pid %d", scene->victim);
	check_says(scene->doomed[0].explanation, "AV index %d", VICTIM);
	check_says(scene->doomed[0].explanation, "killed");
	CHECK_EQUAL(output_count("keel: "), 1);
}

/* A loose cable must be noticed, and must not fill the job's log. */
CASE(messages, are_rate_limited, .seconds = 60, .environment = {QUICK_RETRIES})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	const uint64_t flaps = 60;
	double start = seconds_now();

	greet_partner(endpoint);
	for (uint64_t done = 0; !rank && done < flaps; done++) {
		control("error-qp node0 rc");
		while (counter(endpoint, "recoveries") == done)
			spin();
	}
	greet_partner(endpoint);
	if (rank)
		return;
	CHECK_OUTPUT("node0", "reconnected", "node1");
	CHECK_THAT(output_count("keel: "), <, flaps);
	CHECK_THAT(output_count("keel: "), <=, 20 * (2 + seconds_now() - start));
}
