/* SPDX-License-Identifier: BSD-2-Clause */
/* Message sizes: all small ones, those around each change of protocol, and large ones. */
#include "harness.h"

#define SMALL_LIMIT 300
#define RADIUS 24
#define SEARCH_LIMIT (4 * MIB)

/* The forms whose packet headers differ, and whose protocols may so switch at different sizes. */
static const struct message headers[] = {
	{.tag = 7},
	{.tag = 7, .data = 9},
	{.untagged = true},
	{.untagged = true, .data = 9},
};

struct route {
	struct endpoint *endpoint;
	int sender;
	const struct message *header;
};

/* A number that grows with the length of a message. */
typedef uint64_t measure_function(const struct traffic *one_message);

static uint64_t by_protocol(const struct traffic *one_message)
{
	return protocol_of(one_message);
}

static uint64_t by_packets(const struct traffic *one_message)
{
	return one_message->rendezvous ? UINT64_MAX : one_message->packets;
}

static uint64_t measure_at(const struct route *route, measure_function *measure, size_t length)
{
	struct message message = *route->header;
	struct traffic traffic;

	message.length = length;
	traffic = traffic_of(route->endpoint, route->sender, EXPECTED, &message, 1);
	return measure(&traffic);
}

/*
 * Returns the first length that measures more than low does. The search widens from the guess,
 * since another header moves a switch by a few bytes only, and a probe is a round trip.
 */
static size_t find_switch(const struct route *route, measure_function *measure, size_t low,
			  size_t guess)
{
	uint64_t level = measure_at(route, measure, low);
	size_t high = MAX(low + 1, guess);

	for (size_t stride = 16; measure_at(route, measure, high) <= level; stride *= 4) {
		low = high;
		high += stride;
		CHECK_THAT(low, <, SEARCH_LIMIT);
	}
	for (size_t stride = 1; high - low > 1; stride *= 16) {
		size_t probe = high - MIN(stride, (high - low) / 2);

		if (measure_at(route, measure, probe) > level)
			high = probe;
		else
			low = probe;
		stride = MIN(stride, SEARCH_LIMIT);
	}
	return high;
}

static void check_traffic(const struct traffic *traffic, enum protocol protocol, size_t count)
{
	CHECK_EQUAL(traffic->rendezvous, protocol == PROTOCOL_RENDEZVOUS ? count : 0);
	CHECK_EQUAL(traffic->segmented, protocol == PROTOCOL_SEGMENTED ? count : 0);
	/* A packet that had to wait for its turn may go through a buffer although it is small. */
	if (protocol == PROTOCOL_INLINE)
		CHECK(traffic->inline_packets);
	if (protocol == PROTOCOL_EAGER && traffic->bounced_packets + traffic->inline_packets)
		CHECK_THAT(traffic->bounced_packets, >=, count);
}

/* Moves every length from first up to end, which must all take the protocol. */
static void sweep(const struct route *route, size_t first, size_t end, enum protocol protocol)
{
	struct message messages[RADIUS];
	size_t count = end - first;

	for (size_t i = 0; i < count; i++) {
		messages[i] = *route->header;
		messages[i].length = first + i;
	}
	for (enum arrival arrival = EXPECTED; arrival < ARRIVALS; arrival++) {
		struct traffic traffic =
			traffic_of(route->endpoint, route->sender, arrival, messages, count);

		step("%s %zu to %zu bytes, %s", arrival_name(arrival), first, end - 1,
		     protocol_name(protocol));
		check_traffic(&traffic, protocol, count);
	}
}

/* ends holds guesses, and then the first length that each protocol no longer serves. */
static void sweep_switches(const struct route *route, size_t ends[PROTOCOLS])
{
	bool fabric = over_fabric(route->endpoint, partner());
	enum protocol protocol = fabric ? PROTOCOL_INLINE : PROTOCOL_EAGER;
	size_t start = 0;

	CHECK_EQUAL(measure_at(route, by_protocol, 0), protocol);
	while (protocol != PROTOCOL_RENDEZVOUS) {
		size_t end = find_switch(route, by_protocol, start, ends[protocol]);
		enum protocol next = measure_at(route, by_protocol, end);

		if (!rank)
			printf("side %d: %s from %zu bytes\n", route->sender, protocol_name(next),
			       end);
		/* Only segments may be left out, where the eager limit fits in one packet. */
		CHECK(next == protocol + 1 ||
		      (protocol == PROTOCOL_EAGER && next == PROTOCOL_RENDEZVOUS));
		/* A protocol may serve fewer lengths than the radius. */
		if (start)
			sweep(route, start, MIN(start + RADIUS, end), protocol);
		sweep(route, end - MIN(RADIUS, end - start), end, protocol);
		start = ends[protocol] = end;
		protocol = next;
	}
	sweep(route, start, start + RADIUS, protocol);
}

CASE(sizes, around_each_switch, .keel_only = true, .seconds = 40)
{
	struct route route = {.endpoint = endpoint_start(SETUP())};
	size_t ends[PROTOCOLS] = {0};

	greet_partner(route.endpoint);
	for (route.sender = 0; route.sender < SIDES; route.sender++)
		for (route.header = headers; route.header < headers + COUNT_OF(headers);
		     route.header++)
			sweep_switches(&route, ends);
}

/* Where a message needs a second, a third and a fourth packet, the last one is nearly empty. */
CASE(sizes, around_each_segment, .keel_only = true, .seconds = 40,
     .environment = {"FI_KEEL_EAGER_LIMIT=256k"})
{
	struct route route = {.endpoint = endpoint_start(SETUP())};
	size_t starts[3] = {0};

	greet_partner(route.endpoint);
	for (size_t header = 0; header < COUNT_OF(headers); header++) {
		route.header = &headers[header];
		route.sender = header % SIDES;
		for (size_t i = 0; i < COUNT_OF(starts); i++) {
			size_t low = i ? starts[i - 1] : 0;

			starts[i] = find_switch(&route, by_packets, low, starts[i]);
			sweep(&route, starts[i] - RADIUS, starts[i],
			      i ? PROTOCOL_SEGMENTED : PROTOCOL_EAGER);
			sweep(&route, starts[i], starts[i] + RADIUS, PROTOCOL_SEGMENTED);
		}
	}
}

CASE(sizes, every_small_one)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct plan plan = {0};

	for (size_t length = 0; length <= SMALL_LIMIT; length++) {
		for (size_t header = 0; header < COUNT_OF(headers); header++) {
			struct message message = headers[header];

			message.length = length;
			if (random_from(plan.count) % 2)
				message.call = inject_if_possible(endpoint, length);
			plan_add(&plan, &message, NULL);
		}
	}
	plan_run(&plan, endpoint);
}

CASE(sizes, pages_and_megabytes, .seconds = 40)
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct plan plan = {0};

	/* The default eager limit follows the path, which both must know to send the same way. */
	greet_partner(endpoint);
	for (size_t length = 512; length <= 256 * KIB; length *= 2)
		for (size_t near = length - 1; near <= length + 1; near++)
			plan_add(&plan, MESSAGE(.length = near), NULL);
	plan_add(&plan, MESSAGE(.length = MIB, .untagged = true), NULL);
	plan_add(&plan, MESSAGE(.length = 4 * MIB + 1, .data = 1), NULL);
	plan_add(&plan, MESSAGE(.length = 3 * MIB - 1, .call = CALL_VECTOR, .pieces = 3),
		 MESSAGE(.length = 3 * MIB, .call = CALL_VECTOR, .pieces = 4));
	plan_run(&plan, endpoint);

	if (on_keel()) {
		uint64_t reads = counter(endpoint, "rendezvous_reads");

		/* Both sides sent the same. Each of the six largest must have used rendezvous. */
		CHECK_THAT(counter(endpoint, "rendezvous_sends"), >=, 6);
		CHECK_EQUAL(reads + counter(endpoint, "rendezvous_copies"),
			    counter(endpoint, "rendezvous_sends"));
		/* On one node, the system may forbid cross-memory attach. */
		if (over_fabric(endpoint, partner()) && adapters_reach_buffers())
			CHECK_THAT(reads, >=, 4);
		if (on_gpu() && options.way)
			CHECK_THAT(bytes_by_way(endpoint, options.way), >=, 16 * MIB);
	}
}
