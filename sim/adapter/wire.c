/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The time that packets take, on a fabric that runs engine.slowdown times slower than a real one.
 * A link serves packets in the order in which they were booked, and a QP books its next packet
 * only when the last has arrived, so QPs take turns. The latency is added where a request is
 * posted and where it is answered. All times here are real ones.
 */
#include "adapter/adapter.h"

/* What UCX's ib_iface.c gives for one QP's READs. Only a port of 400 Gb/s is faster. */
#define READ_RATE (38 * 8) /* Gb/s */

#define TRANSPORT_FRAMING (12 + 4)	   /* BTH, ICRC */
#define INFINIBAND_FRAMING (8 + 2)	   /* LRH, VCRC */
#define ETHERNET_FRAMING (8 + 14 + 4 + 12) /* preamble, header, FCS, gap */
#define GRH 40
#define UDP_IPV4 (8 + 20)
#define UDP_IPV6 (8 + 40)

uint64_t wire_time(uint64_t modelled)
{
	return modelled * MAX(engine.slowdown, 1);
}

uint64_t wire_latency(const struct qp *qp)
{
	return qp->port ? qp->port->fabric->latency * engine.slowdown : 0;
}

static unsigned int framing(const struct port *port, const struct path *path)
{
	if (!port_is_roce(port))
		return TRANSPORT_FRAMING + INFINIBAND_FRAMING + (path->global ? GRH : 0);
	if (path->gid_index >= MAX_GIDS || port->gids[path->gid_index].version != 2)
		return TRANSPORT_FRAMING + ETHERNET_FRAMING + GRH;
	return TRANSPORT_FRAMING + ETHERNET_FRAMING +
	       (IN6_IS_ADDR_V4MAPPED(&path->gid) ? UDP_IPV4 : UDP_IPV6);
}

struct crossing wire_crossing(const struct qp *sender, const struct path *path,
			      struct port *destination, uint32_t packets, size_t bytes)
{
	struct port *source = sender->port;

	return (struct crossing){
		.source = source,
		.destination = destination,
		.link = sender->link,
		.bytes = bytes + (size_t)packets * framing(source, path),
	};
}

static struct link *link_at(struct port *port, const struct crossing *crossing)
{
	return &port->links[crossing->link % port->link_count];
}

/* A rate in Gb/s is also one in bits a nanosecond. */
static uint64_t duration(const struct crossing *crossing, uint64_t rate)
{
	return howmany(8 * crossing->bytes * engine.slowdown, rate);
}

static uint64_t book(struct port *port, enum direction direction, const struct crossing *crossing)
{
	uint64_t *free_at = &link_at(port, crossing)->free_at[direction];

	*free_at = MAX(*free_at, engine.now) + duration(crossing, port->rate);
	return *free_at;
}

bool wire_arrives(uint64_t *arrival, const struct crossing *crossing)
{
	if (!*arrival && engine.slowdown) {
		*arrival = book(crossing->source, OUTWARD, crossing);
		if (crossing->destination) {
			uint64_t received = book(crossing->destination, INWARD, crossing);

			*arrival = MAX(*arrival, received);
		}
		if (crossing->is_read_data)
			*arrival = MAX(*arrival, engine.now + duration(crossing, READ_RATE));
	}
	if (*arrival > engine.now)
		return false;
	*arrival = 0;
	return true;
}

void wire_count(const struct crossing *crossing, bool received)
{
	link_at(crossing->source, crossing)->bytes[OUTWARD] += crossing->bytes;
	crossing->source->adapter->counters[COUNT_SENT_BYTES] += crossing->bytes;
	if (!received)
		return;
	link_at(crossing->destination, crossing)->bytes[INWARD] += crossing->bytes;
	crossing->destination->adapter->counters[COUNT_RECEIVED_BYTES] += crossing->bytes;
}
