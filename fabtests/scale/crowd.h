/* SPDX-License-Identifier: BSD-2-Clause */
/* Many endpoints in each of two ranks, which stand in for the processes of a large job. */
#ifndef SCALE_CROWD_H
#define SCALE_CROWD_H

#include "harness.h"

/* Members are numbered through both ranks, those of rank 0 first. */
struct crowd {
	size_t size;
	size_t first, end;	   /* this rank's members */
	struct endpoint **members; /* NULL for the other rank's */
};

/* Both ranks. A rank's members share a domain and an address vector that holds everyone. */
struct crowd crowd_start(size_t on_rank_0, size_t on_rank_1);
void crowd_finish(struct crowd *crowd);

/* The harness names peers by rank: this makes partner() stand for member `to` at `from`. */
struct endpoint *crowd_aim(const struct crowd *crowd, size_t from, size_t to);

/* Says whether one member sends to another in a round, and what. */
typedef bool traffic_pattern(size_t from, size_t to, int round, struct message *message);

traffic_pattern everyone_to_everyone, to_and_from_hub;

struct exchange {
	const struct crowd *crowd;
	traffic_pattern *pattern;
	int round;
	struct transfer **sends, **receives; /* by sender and receiver */
};

/* Posts all of this rank's receives and sends at once, without waiting for any. */
struct exchange exchange_post(const struct crowd *crowd, traffic_pattern *pattern, int round);

/* Waits and checks. Calls `meanwhile`, unless NULL, now and then. */
void exchange_finish(struct exchange *exchange, void (*meanwhile)(const struct crowd *crowd));

/* The sum over this rank's members. */
uint64_t crowd_counter(const struct crowd *crowd, const char *name);

#endif
