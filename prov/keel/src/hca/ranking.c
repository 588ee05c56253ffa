/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/ranking.h"

#include <string.h>

#include "hca/locality.h"
#include "hca/pinned.h"

/* Each further rail pins queues of its own, and every buffer once more. */
#define LEAST_PINNED_FOR_RAILS ((size_t)256 << 20)

static bool is_configured(const struct keel_port *port)
{
	return keel_port_address_is_infiniband(&port->port_address) ||
	       !keel_gid_is_link_local(port->port_address.gid);
}

/*
 * The advantages up to KEEL_IS_INFINIBAND make a tier. They are the same for all of a node's ranks.
 */
static enum keel_advantage tier_advantage(const struct keel_port *port,
					  const struct keel_port *other)
{
	if (port->preference != other->preference)
		return port->preference < other->preference ? KEEL_IS_PREFERRED : KEEL_NO_ADVANTAGE;
	if (port->bits_per_second != other->bits_per_second)
		return port->bits_per_second > other->bits_per_second ? KEEL_IS_FASTER
								      : KEEL_NO_ADVANTAGE;
	return keel_port_address_is_infiniband(&port->port_address) >
			       keel_port_address_is_infiniband(&other->port_address)
		       ? KEEL_IS_INFINIBAND
		       : KEEL_NO_ADVANTAGE;
}

enum keel_advantage keel_port_advantage(const struct keel_port *port, const struct keel_port *other)
{
	if (port->alternative != other->alternative)
		return other->alternative ? KEEL_IS_FIRST_ADDRESS : KEEL_NO_ADVANTAGE;
	if (tier_advantage(port, other) || tier_advantage(other, port))
		return tier_advantage(port, other);
	if (is_configured(port) != is_configured(other))
		return is_configured(port) ? KEEL_IS_CONFIGURED : KEEL_NO_ADVANTAGE;
	if (port->adapter->gpu_distance != other->adapter->gpu_distance)
		return port->adapter->gpu_distance < other->adapter->gpu_distance
			       ? KEEL_IS_NEARER
			       : KEEL_NO_ADVANTAGE;
	return port->adapter->distance < other->adapter->distance ? KEEL_IS_NEARER
								  : KEEL_NO_ADVANTAGE;
}

static void move_forward(struct keel_port *ports, size_t from, size_t to)
{
	struct keel_port port = ports[from];

	memmove(&ports[to + 1], &ports[to], (from - to) * sizeof(port));
	ports[to] = port;
}

/* The first by name of the ports that only distance can put behind another, apart from `taken`. */
static const struct keel_port *find_common(const struct keel_port *ports, size_t count,
					   const struct keel_port *taken)
{
	const struct keel_port *common = NULL;

	for (const struct keel_port *port = ports; port < ports + count; port++) {
		enum keel_advantage advantage =
			common ? keel_port_advantage(port, common) : KEEL_IS_PREFERRED;

		if (port != taken && advantage && advantage != KEEL_IS_NEARER)
			common = port;
	}
	return common ? common : taken;
}

static bool is_same(const struct keel_port *port, const struct keel_port *other)
{
	return port->adapter == other->adapter && port->number == other->number &&
	       !port->alternative && !other->alternative;
}

static void sort(struct keel_port *ports, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		size_t place = i;

		while (place && keel_port_advantage(&ports[i], &ports[place - 1]))
			place--;
		move_forward(ports, i, place);
	}
}

/* How much a port would have to share with the first `count`: cards, and links to the processor. */
static size_t sharing(const struct keel_port *ports, size_t count, const struct keel_port *port)
{
	const struct keel_adapter *adapter = port->adapter;
	size_t shared = 0;

	for (size_t i = 0; i < count; i++)
		shared += (ports[i].adapter->card == adapter->card) +
			  (adapter->root_port && ports[i].adapter->root_port == adapter->root_port);
	return shared;
}

/* A few ranks, or one rank's next ports, then use different cards and PCI switches. */
static void interleave(struct keel_port *ports, size_t count)
{
	for (size_t place = 1; place < count; place++) {
		size_t best = place;

		for (size_t i = place + 1; i < count; i++)
			if (sharing(ports, place, &ports[i]) < sharing(ports, place, &ports[best]))
				best = i;
		move_forward(ports, best, place);
	}
}

/* Rotates the equally good ports at the front, so that each rank also has another next in line. */
static void spread(struct keel_port *ports, size_t count)
{
	size_t equals = 1, turn;

	while (equals < count && !ports[0].alternative &&
	       !keel_port_advantage(&ports[0], &ports[equals]))
		equals++;
	interleave(ports, equals);
	turn = keel_choose_among_equals(equals, ports[0].adapter->limits.node_guid);
	for (size_t i = turn; i < equals; i++)
		move_forward(ports, i, i - turn);
}

/* Adapters on another socket slow a full node down, and the ports of one card share its link. */
static void choose_rails(struct keel_port *ports, size_t count)
{
	if (count < 2 || keel_pinned_limit() < LEAST_PINNED_FOR_RAILS)
		return;
	for (size_t i = 0; i < count; i++) {
		ports[i].stripes = !keel_port_advantage(&ports[0], &ports[i]);
		for (size_t j = 0; j < i; j++)
			if (ports[j].stripes && ports[j].adapter->card == ports[i].adapter->card)
				ports[i].stripes = false;
	}
}

void keel_rank_ports(struct keel_port *ports, size_t count)
{
	const struct keel_port *first = find_common(ports, count, NULL);
	struct keel_port common[2];

	if (!first)
		return;
	common[0] = *first;
	common[1] = *find_common(ports, count, first);
	sort(ports, count);
	spread(ports, count);
	for (size_t k = count_of(common); k--;)
		for (size_t i = 2; i < count; i++)
			if (is_same(&ports[i], &common[k]))
				move_forward(ports, i, 1);
	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; j < count; j++)
			ports[i].tier += !!tier_advantage(&ports[j], &ports[i]);
	choose_rails(ports, count);
}
