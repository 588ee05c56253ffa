/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The model: several nodes in one process, each with the real api/, proto/, core/ and shm
 * transport, over a test transport and a virtual clock. docs/testing.md says what it checks.
 */
#ifndef KEEL_TEST_MODEL_H
#define KEEL_TEST_MODEL_H

#include "api/objects.h"
#include "base/clock.h"
#include "core/cm.h"
#include "core/peer.h"

#define MOST_NODES 6
#define MOST_ADAPTERS 2
#define PEER_TIMEOUT (30 * KEEL_SECOND)

// NOLINTNEXTLINE(bugprone-macro-parentheses): `each` is declared
#define FOR_EACH_NODE(each) for (struct node *each = nodes; each < nodes + node_count; each++)
#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* Declares the two names of a function that the linker is told to wrap. */
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name

enum shortage {
	SHORT_OF_QUEUE_PAIRS,
	SHORT_OF_FIRMWARE,
	SHORT_OF_REGISTRATIONS,
	SHORT_OF_HEAP,
	SHORT_OF_DESCRIPTORS,
	WITHOUT_SOCKETS, /* as in another network namespace */
	SHORTAGES,
};

struct node {
	int index, host;
	enum {
		RUNNING,
		CLOSING,
		CLOSED,
		DEAD
	} life;
	unsigned int adapter_count;
	unsigned int dc_version; /* 0 if its adapters have no DC */
	bool dc_is_broken;	 /* as its first attempt will show */
	enum ibv_mtu mtu;	 /* of all its ports, or 0 for any */
	struct keel_params params;
	struct keel_resources *resources; /* while its domain is open */
	struct keel_interface *interface; /* while its endpoint is */
	uint64_t id;
	uint64_t stopped_until, service_ready;
	uint64_t short_until[SHORTAGES];
};

extern struct node nodes[MOST_NODES];
extern int node_count;

/* The node whose code runs, or NULL in the model's own. */
extern struct node *running;

/* world.c: randomness, time, and the service threads. */
extern bool verbose;
void world_reset(uint64_t seed);
uint64_t random_below(uint64_t limit);
bool one_in(uint64_t count);
/* As likely to be of any order of magnitude in between. */
uint64_t random_time(uint64_t shortest, uint64_t longest);
/* For the model's own events, which no stopped node holds up. */
void event_start(struct keel_timer *event, uint64_t delay);
void event_cancel(struct keel_timer *event);
void run_for(uint64_t time);
bool is_short(enum shortage shortage);
void *allocate(size_t size);
void hang_up_sockets(const struct node *node);
KEEL_PRINTF(1, 2) void note(const char *format, ...);
KEEL_PRINTF(1, 2) _Noreturn void fail(const char *format, ...);

/* fabric.c: ports, paths and datagrams. A path leads from one port to another. */
extern struct keel_stats totals; /* of the endpoints that have closed */
void fabric_reset(void);
void fabric_cut(int from, int to, uint64_t time);
void fabric_spoil_datagrams(uint64_t time);
void fabric_set_port(struct node *node, unsigned int adapter, bool active, bool dead);
bool fabric_carries(int from, int to);
/* Delivers a copy of one of the messages that the two have exchanged, however old. */
void fabric_repeat_datagram(const struct node *from, const struct node *to);

static inline int port_number(const struct node *node, unsigned int adapter)
{
	return node->index * MOST_ADAPTERS + (int)adapter;
}

/* lanes.c: queue pairs and the CQ. */
void lanes_add_functions(struct keel_transport *transport);
void lanes_fail_between(const struct node *node, const struct node *peer);
void lanes_fail_on(const struct node *node, unsigned int adapter);
void lanes_corrupt(const struct node *from, const struct node *to);
void lanes_close_cq(const struct node *node);

/* memory.c. Where an rkey of this adapter lets a peer go, or NULL. */
void *memory_at(const struct keel_adapter *adapter, uint32_t rkey, uint64_t address, size_t length);
void memory_unmap_elsewhere(void);
void memory_check_released(void);

/* workload.c: the applications, and what they check. */
void application_open(struct node *node);
/* From now on most operations are long, so that their peers get bulk lanes. */
void application_prefer_long(const struct node *node);
void application_start_operation(struct node *node, const struct node *peer);
void application_wake(const struct node *node);
void application_compute(const struct node *node, uint64_t time);
void application_forget(struct node *node, const struct node *peer);
void application_close(struct node *node);
void application_stop(struct node *node);
void workload_reset(void);
void workload_write_landed(const struct node *from, const struct node *to);
bool workload_is_done(void);
_Noreturn void workload_report_hang(void);
extern uint64_t operations_checked;

/* episode.c: one job, from its start through storms of faults to its end. */
extern uint64_t faults_injected;
void run_episode(uint64_t seed);
/* Whether either may give the other up, as it has gone, or been cut off for too long. */
bool may_be_lost(const struct node *one, const struct node *other);
bool has_lost_an_adapter(const struct node *node);
void episode_state_entered(struct node *node, struct node *peer);
void episode_packet_came_late(const struct node *sender);

/* coverage.c: watches the CM's steps. The digest differs if any step or its time does. */
extern uint64_t step_digest;
bool coverage_is_complete(void);
void coverage_report(void);

/* planted.c. False for an unknown name. */
bool plant(const char *name);

#endif
