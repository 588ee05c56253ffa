/* SPDX-License-Identifier: BSD-2-Clause */
/* What the leader has learnt of a cluster, and the judgements on it. */
#ifndef DOCTOR_SURVEY_H
#define DOCTOR_SURVEY_H

#include "cluster/meeting.h"
#include "cluster/prober.h"
#include "support/causes.h"

struct host {
	const char *name, *id;
	json_t *member, *node;
	size_t first_port, port_count;
	bool finished; /* it has delivered its results */
	bool cut_off;  /* from most of the cluster */
};

/* A port that had an endpoint. */
struct port {
	struct host *host;
	json_t *entry; /* in the node's report */
	const char *name;
	bool tested;
	size_t fabric;		   /* from 1; 0 if it reaches nobody */
	const struct port *target; /* of its stream, or NULL */
	double gbps;		   /* of that stream; 0 if it failed */
};

struct survey {
	struct meeting *meeting;
	json_t *report;
	struct host *hosts; /* by name */
	struct port *ports; /* by host */
	size_t host_count, port_count, fabric_count;
	int32_t *outcomes; /* for each pair, in both orders */
};

static inline int32_t outcome_of(const struct survey *survey, size_t port, size_t other)
{
	return survey->ports[port].tested && survey->ports[other].tested
		       ? survey->outcomes[port * survey->port_count + other]
		       : OUTCOME_UNTESTED;
}

static inline bool has_answered(int32_t outcome)
{
	return outcome != OUTCOME_UNTESTED && outcome != OUTCOME_SILENT;
}

static inline json_t *port_label(const struct port *port)
{
	return text("%s/%s", port->host->name, port->name);
}

static inline void name_host(json_t *finding, const char *host)
{
	json_array_append_new(array_of(finding, "hosts"), text("%s", host));
}

/* Waits for the hosts' reports, and names those that are missing. */
void gather_hosts(struct survey *survey);

/* Publishes the roster, and waits for the outcomes. */
void gather_outcomes(struct survey *survey);

/* Gives ports a target that they have reached. Returns how many have one. */
size_t plan_streams(struct survey *survey);

/* Publishes the targets, and waits for the rates. */
void gather_rates(struct survey *survey);

/* Groups the ports into fabrics, and describes those. */
void map_fabrics(struct survey *survey);

void judge_reach(struct survey *survey);
void judge_bandwidth(struct survey *survey);
void judge_differences(struct survey *survey);

/*
 * Numbers the groups that links make among `count` items, from 1 and from the largest. An item
 * that is linked to none has a group of its own. The result is to be freed.
 */
typedef bool pair_test(const struct survey *survey, size_t one, size_t other);
size_t *find_groups(const struct survey *survey, size_t count, pair_test *are_linked);

#endif
