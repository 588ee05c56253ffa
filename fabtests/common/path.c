/* SPDX-License-Identifier: BSD-2-Clause */
#include "path.h"

#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "group.h"

static bool path_used;

uint64_t counter(struct endpoint *endpoint, const char *name)
{
	uint64_t value;

	if (endpoint->keel->counter(endpoint->ep, name, &value))
		FAIL("keel has no counter named %s", name);
	return value;
}

uint64_t fabric_packets(struct endpoint *endpoint)
{
	return counter(endpoint, "verbs_packets") + counter(endpoint, "mlx5_packets");
}

struct fi_keel_peer peer_state(struct endpoint *endpoint, int peer)
{
	struct fi_keel_peer state = {.size = sizeof(state)};

	CHECK_OK(endpoint->keel->peer(endpoint->ep, endpoint->peers[peer], &state));
	return state;
}

bool over_fabric(struct endpoint *endpoint, int connected_peer)
{
	struct fi_keel_peer state = peer_state(endpoint, connected_peer);

	CHECK_EQUAL(state.state, FI_KEEL_PEER_CONNECTED);
	return state.path != FI_KEEL_PATH_SHM;
}

bool all_on_dc(void)
{
	const char *setting = getenv("FI_KEEL_DC");

	return setting && !strcmp(setting, "always");
}

/* Returns whether any peer on the other side is connected. */
static bool check_peers(struct endpoint *endpoint, enum fi_keel_path wanted)
{
	/* The path does not tell the mlx4 driver from the verbs driver. */
	const char *driver = getenv("KEEL_TEST_DRIVER");
	bool connected = false;

	for (int peer = 0; peer < ranks; peer++) {
		struct fi_keel_peer state;

		if (side_of(peer) == side_of(rank) || endpoint->peers[peer] == FI_ADDR_NOTAVAIL)
			continue;
		state = peer_state(endpoint, peer);
		if (state.state != FI_KEEL_PEER_CONNECTED)
			continue;
		if (state.path != wanted)
			FAIL("rank %d is reached by %s, not by %s", peer, path_name(state.path),
			     path_name(wanted));
		if (driver && strcmp(state.driver, driver) != 0)
			FAIL("rank %d is served by the %s driver, not by %s", peer, state.driver,
			     driver);
		connected = true;
	}
	return connected;
}

uint64_t bytes_by_way(struct endpoint *endpoint, enum gpu_way way)
{
	char name[32];

	snprintf(name, sizeof(name), "device_%s_bytes", way_name(way));
	return counter(endpoint, name);
}

/* Short messages are always staged. The rank itself, and others on its side, are reached by IPC. */
static void check_device_bytes(struct endpoint *endpoint)
{
	uint64_t direct = bytes_by_way(endpoint, WAY_DIRECT), ipc = bytes_by_way(endpoint, WAY_IPC);
	uint64_t staged = bytes_by_way(endpoint, WAY_STAGED);

	CHECK_THAT(direct + ipc + staged, >=, endpoint->received_on_gpu);
	if (options.way != WAY_DIRECT)
		CHECK_EQUAL(direct, 0);
	if (options.way == WAY_STAGED && options.sides[0].path == FI_KEEL_PATH_SHM &&
	    options.sides[0].on_gpu && options.sides[1].on_gpu)
		CHECK_EQUAL(ipc, 0);
}

void path_check(struct endpoint *endpoint)
{
	static const char *const counters[] = {
		[FI_KEEL_PATH_SHM] = "shm_packets",
		[FI_KEEL_PATH_VERBS] = "verbs_packets",
		[FI_KEEL_PATH_MLX5] = "mlx5_packets",
	};
	enum fi_keel_path wanted = options.sides[side_of(rank)].path;

	if (!wanted || !on_keel())
		return;
	if (options.way)
		check_device_bytes(endpoint);
	/* RMA by the adapter takes the path too, but sends no packet. */
	if (check_peers(endpoint, wanted) &&
	    (counter(endpoint, counters[wanted]) || counter(endpoint, "rma_by_adapter")))
		path_used = true;
	if (all_on_dc() && wanted == FI_KEEL_PATH_MLX5 && check_peers(endpoint, wanted) &&
	    counter(endpoint, "mlx5_packets") && !counter(endpoint, "dc_packets"))
		FAIL("no packet has gone by DC");
	/* Shared memory is left out: it serves the rank itself and the others on its side. */
	for (enum fi_keel_path path = FI_KEEL_PATH_VERBS; path <= FI_KEEL_PATH_MLX5; path++)
		if (path != wanted && counter(endpoint, counters[path]))
			FAIL("%s is not 0 on the %s path", counters[path], path_name(wanted));
}

void path_check_used(void)
{
	if (options.keel && options.sides[0].path && options.sides[1].path &&
	    !sum_over_ranks(path_used))
		FAIL("no rank sent anything to the other side");
}
