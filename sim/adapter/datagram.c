/* SPDX-License-Identifier: BSD-2-Clause */
/* UD: a send completes once it has left, and whatever cannot be delivered is dropped. */
#include "adapter/adapter.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <string.h>

#define GRH_SIZE 40
#define TURN_DATAGRAMS 32
#define CONTROLLED_QKEY 0x80000000u
#define NEXT_HEADER_IBA 0x1b
#define TRANSPORT_HEADERS 24 /* BTH, DETH and ICRC */
#define UDP_HEADER 8
#define REORDER_WAIT MILLISECOND

/* Complete in itself, since a held one may outlive its sender. */
struct datagram {
	struct port *destination;
	uint32_t qp_number, qkey;
	uint16_t pkey;
	struct completion completion;
	uint8_t bytes[GRH_SIZE + 4096];
};

static struct datagram held;
static uint64_t held_until = NEVER;

static void write_ipv4_header(uint8_t *place, const struct gid_entry *source,
			      const struct path *path, size_t length)
{
	struct iphdr header = {
		.version = 4,
		.ihl = 5,
		.tos = path->traffic_class,
		.tot_len = htons(sizeof(header) + UDP_HEADER + TRANSPORT_HEADERS + length),
		.ttl = path->hop_limit,
		.protocol = IPPROTO_UDP,
		.saddr = source->address.s6_addr32[3],
		.daddr = path->gid.s6_addr32[3],
	};
	uint16_t words[sizeof(header) / 2];
	uint32_t sum = 0;

	memcpy(words, &header, sizeof(header));
	for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	header.check = ~(sum + (sum >> 16));
	memcpy(place, &header, sizeof(header));
}

/* The first 40 bytes of a receive are undefined unless a routing header fills them. */
static void write_grh(uint8_t *place, const struct port *port, const struct path *path,
		      size_t length)
{
	const struct gid_entry *source;
	struct ip6_hdr header;

	memset(place, 0xa5, GRH_SIZE);
	if (!path->global)
		return;
	source = &port->gids[path->gid_index];
	if (source->version == 2 && IN6_IS_ADDR_V4MAPPED(&source->address)) {
		memset(place, 0, GRH_SIZE);
		write_ipv4_header(place + GRH_SIZE - sizeof(struct iphdr), source, path, length);
		return;
	}
	header.ip6_flow = htonl(6u << 28 | path->traffic_class << 20);
	header.ip6_plen = htons(TRANSPORT_HEADERS + length);
	header.ip6_nxt = source->version == 2 ? IPPROTO_UDP : NEXT_HEADER_IBA;
	header.ip6_hlim = path->hop_limit;
	header.ip6_src = source->address;
	header.ip6_dst = path->gid;
	memcpy(place, &header, sizeof(header));
}

static void drop(const struct datagram *datagram, const char *reason)
{
	struct adapter *adapter = datagram->destination->adapter;

	explain("%s: dropped a datagram for QP %#x: %s", adapter->label, datagram->qp_number,
		reason);
	adapter->counters[COUNT_UD_DROPS]++;
}

static void deliver(const struct datagram *datagram)
{
	struct qp *qp = fabric_find_receiver(datagram->destination, datagram->qp_number, IBV_QPT_UD,
					     datagram->pkey);
	struct completion completion = datagram->completion;
	struct receive receive;

	if (!qp) {
		drop(datagram, "no such QP is ready in its partition");
	} else if (qp->attributes.qkey != datagram->qkey) {
		drop(datagram, "wrong Q_Key");
	} else if (!receive_take(qp, &receive)) {
		drop(datagram, "no receive is posted");
	} else {
		uint8_t *data =
			memcpy(dma_buffer(completion.length), datagram->bytes, completion.length);

		completion.syndrome = key_scatter(qp, receive.segments, receive.segment_count, 0,
						  data, completion.length);
		receive_complete(qp, &receive, &completion);
		if (completion.syndrome)
			qp_enter_error(qp);
	}
}

static void deliver_held(void)
{
	if (held_until != NEVER)
		deliver(&held);
	held_until = NEVER;
}

uint64_t datagram_release_held(void)
{
	if (held_until <= engine.now)
		deliver_held();
	return held_until;
}

static void cross_fabric(const struct port *source, const struct datagram *datagram)
{
	const struct port *destination = datagram->destination;

	if (fault_strikes(FAULT_DROP_UD, source, destination))
		return;
	if (held_until == NEVER && fault_strikes(FAULT_REORDER_UD, source, destination)) {
		held = *datagram;
		held_until = engine.now + REORDER_WAIT;
		return;
	}
	deliver(datagram);
	if (fault_strikes(FAULT_DUPLICATE_UD, source, destination))
		deliver(datagram);
	if (held.destination == destination && held.qp_number == datagram->qp_number)
		deliver_held();
}

static enum syndrome send_datagram(struct qp *qp, const struct request *request,
				   const struct crossing *crossing)
{
	static struct datagram datagram;
	struct dma_range ranges[MAX_SEND_SEGMENTS];
	int count =
		request_gather(qp, request, 0, request->length, datagram.bytes + GRH_SIZE, ranges);
	bool carried;

	if (count < 0)
		return SYNDROME_LOCAL_PROTECTION;
	qp_adapter(qp)->counters[COUNT_WIRE_PACKETS]++;
	datagram.destination = crossing->destination;
	carried = dma_read_payload(qp_space(qp), ranges, count) &&
		  fabric_carries(qp->port, datagram.destination, request->length);
	wire_count(crossing, carried);
	if (!carried) {
		explain("%s: a datagram for QP %#x found no way there", qp_name(qp),
			request->remote_qp);
		return SYNDROME_NONE;
	}
	datagram.qp_number = request->remote_qp;
	datagram.qkey = request->qkey & CONTROLLED_QKEY ? qp->attributes.qkey : request->qkey;
	datagram.pkey = qp_pkey(qp);
	datagram.completion = (struct completion){
		.opcode = request->opcode,
		.length = GRH_SIZE + request->length,
		.immediate = request->immediate,
		.solicited = request->solicited,
		.has_grh = request->path.global,
		.source_qp = qp->number,
		.source_lid = qp->port->lid,
		.service_level = request->path.service_level,
		.roce_version = port_is_roce(qp->port)
					? qp->port->gids[request->path.gid_index].version
					: 0,
		.is_ipv4 = IN6_IS_ADDR_V4MAPPED(&request->path.gid),
	};
	write_grh(datagram.bytes, qp->port, &request->path, request->length);
	cross_fabric(qp->port, &datagram);
	return SYNDROME_NONE;
}

void datagram_run(struct qp *qp)
{
	for (int i = 0; i < TURN_DATAGRAMS && qp->state == IBV_QPS_RTS; i++) {
		const struct request *request = TAILQ_FIRST(&qp->send_queue.requests);
		enum syndrome error;

		if (!request)
			return;
		if (request->not_before > engine.now) {
			engine_wake_at(qp, request->not_before, true);
			return;
		}
		error = request->error;
		if (!error && request->opcode != OPCODE_NOP) {
			struct crossing crossing = wire_crossing(
				qp, &request->path, fabric_route(qp->port, &request->path), 1,
				DETH_SIZE + request->length);

			if (!wire_arrives(&qp->requester.arrival, &crossing)) {
				engine_wake_at(qp, qp->requester.arrival, true);
				return;
			}
			error = send_datagram(qp, request, &crossing);
		}
		send_queue_complete(qp, error, NULL);
		/* A failed send stops only the send queue of a UD QP. */
		if (error && qp->state == IBV_QPS_RTS)
			qp->state = IBV_QPS_SQE;
	}
	engine_ready(qp);
}
