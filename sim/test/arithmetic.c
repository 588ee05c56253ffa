/* SPDX-License-Identifier: BSD-2-Clause */
/* The clock's arithmetic, with no simulator and no real time. */
#include "adapter/adapter.h"

#include <criterion/criterion.h>

#define PAYLOAD 4096
#define PACKET_BITS (8 * (PAYLOAD + 26))

struct engine engine = {.now = SECOND, .slowdown = 100};

static struct fabric fabric = {.latency = 700};
static struct port ports[3];

static void set_rates(uint64_t rate)
{
	for (size_t i = 0; i < ARRAY_LENGTH(ports); i++)
		ports[i] = (struct port){.fabric = &fabric, .rate = rate, .link_count = 1};
}

static struct crossing packet(int from, int to)
{
	return wire_crossing(&(struct qp){.port = &ports[from]}, &(struct path){0}, &ports[to], 1,
			     PAYLOAD);
}

static uint64_t time_for(struct crossing crossing)
{
	uint64_t arrival = 0;

	cr_assert(!wire_arrives(&arrival, &crossing));
	return arrival - engine.now;
}

Test(arithmetic, headers)
{
	struct qp qp = {.port = ports};
	struct path path = {.global = true};

	set_rates(100);
	cr_assert_eq(packet(0, 1).bytes, PAYLOAD + 26);
	cr_assert_eq(wire_crossing(&qp, &path, NULL, 3, 0).bytes, 3 * 66);
	ports->link_layer = IBV_LINK_LAYER_ETHERNET;
	cr_assert_eq(wire_crossing(&qp, &path, NULL, 1, 0).bytes, 94);
	ports->gids->version = 2;
	cr_assert_eq(wire_crossing(&qp, &path, NULL, 1, 0).bytes, 102);
	path.gid.s6_addr16[5] = 0xffff;
	cr_assert_eq(wire_crossing(&qp, &path, NULL, 1, 0).bytes, 82);
}

Test(arithmetic, each_port_and_direction_is_shared_by_itself)
{
	set_rates(100);
	cr_assert_eq(time_for(packet(0, 1)), PACKET_BITS);
	cr_assert_eq(time_for(packet(1, 0)), PACKET_BITS);
	cr_assert_eq(time_for(packet(2, 1)), 2 * PACKET_BITS);
	cr_assert_eq(time_for(packet(0, 2)), 2 * PACKET_BITS);
}

Test(arithmetic, the_slower_port_decides)
{
	set_rates(100);
	ports[1].rate = 25;
	cr_assert_eq(time_for(packet(0, 1)), 4 * PACKET_BITS);
	cr_assert_eq(time_for(packet(1, 0)), 4 * PACKET_BITS);
}

Test(arithmetic, one_qp_reads_38_gigabytes_a_second)
{
	struct crossing data;

	set_rates(400);
	cr_assert_eq(time_for(packet(1, 0)), PACKET_BITS / 4);
	data = packet(0, 1);
	data.is_read_data = true;
	cr_assert_eq(time_for(data), howmany(100 * (PAYLOAD + 26), 38));
	cr_assert_eq(time_for(data), PACKET_BITS / 2);
}

Test(arithmetic, a_bond_has_the_rate_on_each_link)
{
	struct crossing second;

	set_rates(100);
	ports[0].link_count = ports[1].link_count = 2;
	second = packet(0, 1);
	second.link = 1;
	cr_assert_eq(time_for(packet(0, 1)), PACKET_BITS);
	cr_assert_eq(time_for(second), PACKET_BITS);
	cr_assert_eq(time_for(second), 2 * PACKET_BITS);
}

Test(arithmetic, latency_and_timers_scale)
{
	struct qp qp = {.port = ports};

	set_rates(100);
	cr_assert(wire_latency(&qp) == 70000 && wire_time(5) == 500);
	engine.slowdown = 0;
	cr_assert(wire_latency(&qp) == 0 && wire_time(5) == 5);
}
