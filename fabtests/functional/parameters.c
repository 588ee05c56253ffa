/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_KEEL_ variables: good values take effect, and bad ones are named. */
#include <infiniband/verbs.h>

#include "harness.h"

static void check_refused(const char *name, const char *value)
{
	struct fi_info *hints = hints_create(SETUP()), *info;

	CHECK_RETURNS(get_info(API_VERSION, hints, &info), -FI_ENODATA);
	CHECK_OUTPUT(name, value);
	fi_freeinfo(hints);
}

static void check_devices_listed(const char *name, const char *value)
{
	struct ibv_device **devices;

	check_refused(name, value);
	devices = ibv_get_device_list(NULL);
	for (size_t i = 0; devices && devices[i]; i++)
		CHECK_OUTPUT(ibv_get_device_name(devices[i]));
	if (devices)
		ibv_free_device_list(devices);
}

CASE(parameters, bad_values, .ranks = 1, .keel_only = true)
{
	static const char *const settings[][2] = {
		{"FI_KEEL_DRIVER", "fastest"},
		{"FI_KEEL_SHM", "perhaps"},
		{"FI_KEEL_STATS", "loudly"},
		{"FI_KEEL_PEER_TIMEOUT", "-5"},
		{"FI_KEEL_SRQ_SIZE", "3"},
		{"FI_KEEL_SEND_WINDOW", "3"},
		{"FI_KEEL_SEND_WINDOW", "16x"},
		{"FI_KEEL_EAGER_LIMIT", "64 parsecs"},
		{"FI_KEEL_EAGER_LIMIT", "99999999999999999999"},
		{"FI_KEEL_EAGER_LIMIT", "18014398509481985k"}, /* 1 KiB, if the product wraps */
	};

	for (size_t i = 0; i < COUNT_OF(settings); i++)
		with_variable(settings[i][0], settings[i][1], check_refused);
	with_variable("FI_KEEL_DEVICE", "no_such_adapter", check_devices_listed);
}

static void check_longest_eager(struct endpoint *endpoint, size_t limit)
{
	for (size_t length = limit; length <= limit + 1; length++)
		CHECK_EQUAL(
			traffic_of(endpoint, 0, EXPECTED, MESSAGE(.length = length), 1).rendezvous,
			length > limit);
}

static void check_eager_limit(const char *name, const char *value)
{
	step("%s='%s'", name, value);
	check_longest_eager(endpoint_start(SETUP()), 48 * KIB);
}

CASE(parameters, default_eager_limit, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_start(SETUP());

	greet_partner(endpoint);
	check_longest_eager(endpoint, over_fabric(endpoint, partner()) ? 32 * KIB : 64 * KIB);
}

/* The traffic is the children's, which check their own paths. */
CASE(parameters, eager_limit, .keel_only = true, .no_traffic = true)
{
	static const char *const spellings[] = {"49152", "48k", "48KiB", " 48 kIB "};

	for (size_t i = 0; i < COUNT_OF(spellings); i++)
		with_variable("FI_KEEL_EAGER_LIMIT", spellings[i], check_eager_limit);
}

CASE(parameters, shared_memory_off, .ranks = 3, .transport = FABRIC_ONLY,
     .environment = {"FI_KEEL_SHM=0"})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	const struct message message = {.length = 200000};
	struct transfer *receive = post_receive(endpoint, previous, &message);

	/* Ranks 2 and 0 share a side. */
	send_message(endpoint, next, &message);
	finish_receive(receive, previous, &message);
	CHECK(over_fabric(endpoint, next) && over_fabric(endpoint, previous));
	CHECK_EQUAL(counter(endpoint, "shm_packets"), 0);
}

CASE(parameters, stats, .keel_only = true)
{
	const char *names[256];
	struct endpoint *endpoint;
	char *line;
	size_t count = 0;

	setenv("FI_KEEL_STATS", rank ? "1" : "0", 1);
	setenv("OMPI_COMM_WORLD_RANK", "41", 1);
	endpoint = endpoint_start(SETUP());
	for (int i = 0; i < 7; i++)
		greet_partner(endpoint);
	CHECK_EQUAL(counter(endpoint, "eager_sends"), 7);
	while ((names[count] = endpoint->keel->counter_name(count)))
		CHECK_THAT(++count, <, COUNT_OF(names));
	endpoint_finish_all();

	line = FIND_OUTPUT("keel: stats");
	CHECK_EQUAL(line != NULL, rank);
	if (!line)
		return;
	CHECK(strstr(line, " eager_sends=7"));
	CHECK(strstr(line, " rank=41 "));
	while (count--)
		CHECK(strstr(line, names[count]));
	free(line);
}
