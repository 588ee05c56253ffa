/* SPDX-License-Identifier: BSD-2-Clause */
/* Stands in for core/trace.c: checks each step of the CM, and counts the cells that are reached. */
#include <stdio.h>

#include "model.h"

#define NAME(name) #name,

static const char *const states[] = {KEEL_CM_STATES(NAME)};
static const char *const events[] = {KEEL_CM_EVENTS(NAME)};
static uint64_t visits[KEEL_CM_EVENT_COUNT][KEEL_CM_STATE_COUNT];

uint64_t step_digest;

static struct node *node_with(uint64_t id)
{
	FOR_EACH_NODE(node)
		if (node->id == id)
			return node;
	fail("a peer has an id that no node has");
}

void keel_cm_trace(const struct keel_peer *peer, enum keel_cm_event event, enum keel_cm_state next)
{
	struct node *node = peer->lane.interface->state, *other = node_with(peer->party.address.id);
	enum keel_cm_state state = peer->cm.state;

	note("node %d to node %d, lane %u, epoch %u: %s in %s -> %s", node->index, other->index,
	     peer->lane.index, peer->cm.epoch, events[event], states[state],
	     next == KEEL_CM_STAY ? "stays" : states[next]);
	visits[event][state]++;
	step_digest = keel_hash(step_digest + keel_now()) +
		      ((event * KEEL_CM_STATE_COUNT + state) << 8) + next;
	if (next == KEEL_CM_STAY)
		return;
	CHECK(keel_cm_table[event][state].next & 1U << next,
	      "%s in %s leads to %s, which the table forbids", events[event], states[state],
	      states[next]);
	CHECK(!peer->error || (peer->parent && peer->parent->error) ||
		      (peer->error == FI_ECONNRESET && node->life == CLOSING) ||
		      may_be_lost(node, other) || other->life != RUNNING,
	      "node %d gives up node %d, which lives: %s", node->index, other->index,
	      fi_strerror(peer->error));
	episode_state_entered(node, other);
}

bool coverage_is_complete(void)
{
	for (int event = 0; event < KEEL_CM_EVENT_COUNT; event++)
		for (int state = 0; state < KEEL_CM_STATE_COUNT; state++)
			if (keel_cm_table[event][state].action && !visits[event][state])
				return false;
	return true;
}

void coverage_report(void)
{
	int legal = 0, missed = 0;

	for (int event = 0; event < KEEL_CM_EVENT_COUNT; event++) {
		printf("%-12s", events[event]);
		for (int state = 0; state < KEEL_CM_STATE_COUNT; state++) {
			if (!keel_cm_table[event][state].action)
				continue;
			legal++;
			missed += !visits[event][state];
			if (visits[event][state])
				printf(" %s=%ju", states[state], (uintmax_t)visits[event][state]);
			else
				printf(" %s=NEVER", states[state]);
		}
		putchar('\n');
	}
	printf("%d of the %d legal cells were reached\n", legal - missed, legal);
}
