/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * All-to-all among 48 hosts with no setting. Every fourth has an extra adapter, listed first,
 * on another fabric with the same subnet prefix and overlapping LIDs. That is more processes than
 * the harness has ranks, so the one rank starts them, and they meet in shared memory.
 */
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_tagged.h>

#include "fabric.h"

#define HOSTS 48
#define LENGTH 1000
#define MEETING_VARIABLE "KEEL_TEST_MEETING"

struct meeting {
	atomic_int arrivals;
	struct address addresses[HOSTS];
};

static bool has_extra_adapter(int host)
{
	return host % 4 == 0;
}

static void meet(struct meeting *meeting, int number)
{
	atomic_fetch_add(&meeting->arrivals, 1);
	while (meeting->arrivals < number * HOSTS)
		if (!progress())
			sleep_milliseconds(20);
}

static void all_to_all(struct endpoint *endpoint, int host)
{
	static struct operation sends[HOSTS], receives[HOSTS];
	static char outgoing[HOSTS][LENGTH], incoming[HOSTS][LENGTH];

	for (int peer = 0; peer < HOSTS; peer++) {
		pattern_fill(outgoing[peer], LENGTH, host * HOSTS + peer, 0);
		POST(fi_trecv(endpoint->ep, incoming[peer], LENGTH, NULL, peer, 0, 0,
			      &receives[peer]));
		POST(fi_tsend(endpoint->ep, outgoing[peer], LENGTH, NULL, peer, 0, &sends[peer]));
	}
	for (int peer = 0; peer < HOSTS; peer++) {
		step("node%d waits for node%d", host, peer);
		while (!sends[peer].done || !receives[peer].done)
			spin_for(0.02);
		pattern_check(incoming[peer], LENGTH, peer * HOSTS + host, 0);
	}
}

/* Two hosts that both have the extra adapter may use either fabric. */
static void check_adapters(struct endpoint *endpoint, int host)
{
	for (int peer = 0; peer < HOSTS; peer++) {
		struct fi_keel_peer state = {.size = sizeof(state)};

		if (peer == host)
			continue;
		CHECK_OK(endpoint->keel->peer(endpoint->ep, peer, &state));
		CHECK_EQUAL(state.path, options.sides[0].path);
		if (!has_extra_adapter(host) || !has_extra_adapter(peer))
			CHECK(!strcmp(state.device, adapter_name(has_extra_adapter(host))));
	}
}

static void take_part(int host, int meeting_fd)
{
	struct meeting *meeting =
		mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED, meeting_fd, 0);
	struct endpoint *endpoint = endpoint_open(SETUP());

	CHECK(meeting != MAP_FAILED);
	meeting->addresses[host] = endpoint->addresses[rank];
	meet(meeting, 1);
	for (int peer = 0; peer < HOSTS; peer++)
		CHECK_RETURNS(fi_av_insert(endpoint->av, meeting->addresses[peer].bytes, 1, NULL, 0,
					   NULL),
			      1);
	all_to_all(endpoint, host);
	check_adapters(endpoint, host);
	meet(meeting, 2);
}

/* A process learns its simulated host when it starts, so a fork alone would not do. */
static void start_member(int host, int meeting_fd)
{
	const char *path = path_name(options.sides[0].path);
	pid_t child = fork();
	char text[16];

	CHECK(child >= 0);
	if (child)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	snprintf(text, sizeof(text), "%d", host);
	setenv("KEEL_SIM_HOST", text, 1);
	snprintf(text, sizeof(text), "%d", meeting_fd);
	setenv(MEETING_VARIABLE, text, 1);
	execl("/proc/self/exe", "keel-faults", "--path0", path, NULL);
	FAIL("cannot start node%d: %s", host, strerror(errno));
}

CASE(field, all_to_all_with_extra_adapters, .ranks = 1, .seconds = 90)
{
	const char *inherited = getenv(MEETING_VARIABLE), *host = getenv("KEEL_SIM_HOST");
	int meeting_fd, status;

	CHECK(host);
	if (inherited) {
		take_part(strtol(host, NULL, 10), strtol(inherited, NULL, 10));
		return;
	}
	meeting_fd = memfd_create("meeting", 0);
	CHECK_OK(ftruncate(meeting_fd, sizeof(struct meeting)));
	for (int i = 0; i < HOSTS; i++)
		start_member(i, meeting_fd);
	for (int i = 0; i < HOSTS; i++) {
		CHECK(wait(&status) > 0);
		CHECK_EQUAL(status, 0);
	}
	/* The extra adapter was active, and was tried. */
	CHECK(fabric_counter("node0/%s/wire_packets", adapter_name(0)));
}
