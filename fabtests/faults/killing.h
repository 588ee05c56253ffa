/* SPDX-License-Identifier: BSD-2-Clause */
/* Cases of three ranks, of which one is killed. */
#ifndef FAULTS_KILLING_H
#define FAULTS_KILLING_H

#include "fabric.h"

enum {
	SURVIVOR,
	BYSTANDER,
	VICTIM,
};

#define KILLING_RANKS 3
#define MAX_DOOMED 8

/* An operation of the survivor's that can only fail. */
struct doomed {
	struct operation operation;
	int completions;
	char explanation[1024]; /* from fi_cq_strerror() */
};

enum inject_kind {
	UNTAGGED_INJECT,
	TAGGED_INJECT,
	WRITE_INJECT,
	ATOMIC_INJECT,
	INJECT_KINDS,
};

struct scene {
	struct endpoint *endpoint;
	pid_t victim;
	struct doomed doomed[MAX_DOOMED]; /* the first is that of survivor_waits() */
	size_t doomed_count;
	size_t doomed_injects[INJECT_KINDS]; /* each must give one error entry with no context */
	struct transfer *transfer;	     /* one more, if a scene sets it */
	double seconds_to_notice;
};

/*
 * All ranks run the script, which must call victim_dies(). Then this requires that the survivor's
 * operations fail once each, that it reports the loss, and that it can still talk to the bystander.
 * Returns the scene to the survivor, and NULL to the others.
 */
const struct scene *play(const struct setup *setup, void (*script)(struct scene *scene));

/*
 * Posts a receive from the victim that nothing matches. A script does so before it dooms anything
 * else. keel then connects to the victim at a moment of its own choosing, unless it has already.
 */
void survivor_waits(struct scene *scene);

/*
 * All ranks take part in these. Connecting includes survivor_waits(). Once connected, the victim
 * does not call libfabric by itself, but its service thread serves unless it has MANUAL_PROGRESS.
 */
void victim_connects(struct scene *scene);
void victim_dies(void);

/* The context for an operation that waits on the victim. */
void *doom(struct scene *scene);

#endif
