/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The check of a cluster. One process on each host is its member, and one more leads. They
 * exchange these files, where HOST is keel's id of a host:
 *
 *	HOST.claim	the name of a host whose member has started
 *	RANDOM.arrival	one for every process, member or not
 *	HOST.member	its node report, and the address of an endpoint on each port
 *	run.roster	from the leader: all those endpoints, which numbers them
 *	HOST.results	for each of its endpoints, the outcome with every other
 *	run.streams	from the leader: for each endpoint, the one that it streams to, or null
 *	HOST.rates	for each of its endpoints, what that stream reached, in Gb/s
 */
#ifndef DOCTOR_CLUSTER_H
#define DOCTOR_CLUSTER_H

#include "cluster/meeting.h"

enum exit_status cluster_check(void);

enum exit_status member_run(struct meeting *meeting);

#endif
