/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts a node's ports in the order in which this process is to use them. */
#ifndef KEEL_HCA_RANKING_H
#define KEEL_HCA_RANKING_H

#include "hca/port.h"

/* What puts one port before another, the weightiest first. */
enum keel_advantage {
	KEEL_NO_ADVANTAGE,
	KEEL_IS_FIRST_ADDRESS, /* the other is a port's further GID or partition */
	KEEL_IS_PREFERRED,     /* by the order of FI_KEEL_DEVICE */
	KEEL_IS_FASTER,
	KEEL_IS_INFINIBAND,
	KEEL_IS_CONFIGURED, /* the other has only a link-local address */
	KEEL_IS_NEARER,
};

enum keel_advantage keel_port_advantage(const struct keel_port *port,
					const struct keel_port *other);

/*
 * Sorts ports that are listed in the order of their names, and sets their tiers. Behind the first
 * come two that all the node's ranks have, so that any two ranks share a rail even if one port is
 * down.
 */
void keel_rank_ports(struct keel_port *ports, size_t count);

#endif
