/* SPDX-License-Identifier: BSD-2-Clause */
/* Routes to neighbours that fall silent, with a mock kernel and a mock clock. */
#include "hca/ah_cache.h"

#include <errno.h>

#include "base/clock.h"
#include "support.h"

#define NEIGHBOURS 32
#define RETRY_INTERVAL (100 * KEEL_MILLISECOND)

static uint64_t now = KEEL_SECOND;
static struct {
	bool silent;
	unsigned int tries;
} neighbours[NEIGHBOURS + 1];
static int live_handles;

static struct keel_params params;
static struct keel_adapter adapter = {.name = "mock0"};
static const struct keel_port port = {.adapter = &adapter, .params = &params};
static struct keel_hca hca;
static struct keel_ah_cache ah_cache = {.hca = &hca};

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
struct ibv_ah *__wrap_ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes);
int __wrap_ibv_destroy_ah(struct ibv_ah *handle);

int __wrap_clock_gettime(clockid_t clock KEEL_UNUSED, struct timespec *time)
{
	*time = keel_timespec(now);
	return 0;
}

struct ibv_ah *__wrap_ibv_create_ah(struct ibv_pd *pd KEEL_UNUSED, struct ibv_ah_attr *attributes)
{
	static struct ibv_ah handle;
	uint8_t neighbour = attributes->grh.dgid.raw[0];

	neighbours[neighbour].tries++;
	if (neighbours[neighbour].silent) {
		now += KEEL_SECOND;
		errno = ETIMEDOUT;
		return NULL;
	}
	live_handles++;
	return &handle;
}

int __wrap_ibv_destroy_ah(struct ibv_ah *handle KEEL_UNUSED)
{
	live_handles--;
	return 0;
}

static struct keel_port_address location_of(int neighbour)
{
	return (struct keel_port_address){.kind = KEEL_PORT_ROCE_V2_IPV4, .gid = {neighbour}};
}

static struct keel_ah_entry *find(int neighbour)
{
	struct keel_port_address remote = location_of(neighbour);

	return keel_ah_cache_find(&ah_cache, &port, &remote);
}

/* Returns how many can be reached. */
static int call_all(void)
{
	int reached = 0;

	now += RETRY_INTERVAL;
	for (int i = 0; i < NEIGHBOURS; i++)
		reached += find(i) != NULL;
	return reached;
}

static void set_all_silent(bool silent)
{
	for (int i = 0; i < NEIGHBOURS; i++)
		neighbours[i].silent = silent;
}

static void start_outage(void)
{
	set_all_silent(true);
	cr_assert_eq(call_all(), 0);
}

static void check_no_handle_is_left(void)
{
	keel_ah_cache_forget(&ah_cache);
	cr_assert_eq(live_handles, 0);
}

TestSuite(ah_cache, .timeout = TIME_LIMIT, .fini = check_no_handle_is_left);

Test(ah_cache, a_handle_serves_for_a_second_and_stays_while_a_send_uses_it)
{
	struct keel_ah_entry *first = find(0);

	first->sends++;
	cr_assert_eq(find(0), first);
	for (int i = 0; i < 2 * KEEL_AH_ENTRIES; i++) {
		now += KEEL_SECOND;
		cr_assert_neq(find(0), first);
	}
	cr_assert_eq(neighbours[0].tries, 1 + 2 * KEEL_AH_ENTRIES);
	cr_assert(first->handle && first->sends == 1);
	cr_assert_eq(live_handles, 2);
}

Test(ah_cache, silent_neighbours_take_turns_in_a_third_of_the_time)
{
	const unsigned int rounds = 10;

	start_outage();
	while (now < (1 + 3 * rounds * NEIGHBOURS) * KEEL_SECOND) {
		cr_assert_eq(call_all(), 0);
		cr_assert(find(NEIGHBOURS), "one that answers has been kept waiting");
	}
	for (int i = 0; i < NEIGHBOURS; i++)
		cr_assert(neighbours[i].tries >= rounds && neighbours[i].tries <= rounds + 1,
			  "neighbour %d had %u tries", i, neighbours[i].tries);
}

Test(ah_cache, all_are_reached_once_one_is_back)
{
	uint64_t mended;

	start_outage();
	while (now < 10 * KEEL_SECOND * NEIGHBOURS)
		call_all();
	set_all_silent(false);
	for (mended = now; call_all() < NEIGHBOURS;)
		cr_assert_leq(now - mended, 3 * KEEL_SECOND);
}

Test(ah_cache, one_that_stays_silent_does_not_hold_the_others_up)
{
	start_outage();
	set_all_silent(false);
	neighbours[1].silent = true;
	cr_assert_eq(call_all(), NEIGHBOURS - 1);
	cr_assert_eq(neighbours[1].tries, 2);
}

Test(ah_cache, one_that_is_heard_is_answered_out_of_turn)
{
	const int last = NEIGHBOURS - 1;
	struct keel_port_address remote = location_of(last);

	start_outage();
	neighbours[last].silent = false;
	cr_assert_null(find(last));
	keel_ah_cache_heard_from(&ah_cache, &remote);
	cr_assert(find(last));
}

Test(ah_cache, one_that_is_always_heard_but_cannot_be_reached_gets_one_extra_try)
{
	struct keel_port_address remote = location_of(0);

	neighbours[0].silent = true;
	for (int i = 0; i < 10; i++) {
		cr_assert_null(find(0));
		keel_ah_cache_heard_from(&ah_cache, &remote);
	}
	cr_assert_eq(neighbours[0].tries, 2);
}

Test(ah_cache, the_ports_of_a_domain_share_the_turns)
{
	struct keel_ah_cache others = {.hca = &hca};
	struct keel_port_address remote = location_of(NEIGHBOURS);

	start_outage();
	neighbours[NEIGHBOURS].silent = true;
	for (; now < 3 * KEEL_SECOND * NEIGHBOURS; now += RETRY_INTERVAL)
		cr_assert_null(keel_ah_cache_find(&others, &port, &remote));
	cr_assert_eq(neighbours[NEIGHBOURS].tries, 1);
}
