/* SPDX-License-Identifier: BSD-2-Clause */
/* Send WQEs from fetch to completion: the parts that both families and all transports have in
 * common. */
#include "adapter/adapter.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define INLINE_FLAG 0x80000000u

struct request *request_create(const void *wqe, size_t size)
{
	size_t head = sizeof(struct request) + size / WQE_UNIT * sizeof(struct segment);
	struct request *request = allocate(head + size);

	request->wqe = memcpy((uint8_t *)request + head, wqe, size);
	return request;
}

const char *request_check_opcode(const struct qp *qp, const struct request *request)
{
	switch (request->opcode) {
	case OPCODE_NOP:
	case OPCODE_SEND:
	case OPCODE_SEND_IMMEDIATE:
		return NULL;
	case OPCODE_WRITE:
	case OPCODE_WRITE_IMMEDIATE:
	case OPCODE_READ:
		return qp->type != IBV_QPT_UD ? NULL : "it asks for RDMA on a UD QP";
	default:
		return "its opcode is unknown, or is one that this adapter does not offer";
	}
}

size_t request_parse_remote(struct request *request, size_t offset, size_t size)
{
	struct {
		uint64_t address;
		uint32_t key, reserved;
	} raw;

	if (request->opcode == OPCODE_SEND || request->opcode == OPCODE_SEND_IMMEDIATE)
		return 0;
	if (size >= offset + sizeof(raw)) {
		memcpy(&raw, request->wqe + offset, sizeof(raw));
		request->remote_address = be64toh(raw.address);
		request->remote_key = be32toh(raw.key);
	}
	return sizeof(raw);
}

const char *request_parse_segments(struct request *request, size_t offset, size_t size,
				   bool split_inline)
{
	if (offset > size)
		return "it is too short for the segments that its opcode needs";
	while (offset < size) {
		struct segment *segment = &request->segments[request->segment_count++];
		struct raw_segment raw;

		memcpy(&raw, request->wqe + offset, sizeof(raw));
		segment->length = be32toh(raw.count) & ~INLINE_FLAG;
		request->length += segment->length;
		if (!(be32toh(raw.count) & INLINE_FLAG)) {
			if (!segment->length)
				return "a data segment has length 0, which means 2 GiB";
			segment->key = be32toh(raw.key);
			segment->address = be64toh(raw.address);
			offset += WQE_UNIT;
			continue;
		}
		offset += sizeof(raw.count);
		if (segment->length > size - offset)
			return "its inline data runs past its end";
		if (segment->length && request->opcode == OPCODE_READ)
			return "it is a READ with inline data";
		if (split_inline && offset % 64 + segment->length > 64)
			return "its inline data crosses a 64-byte boundary";
		segment->inline_data = request->wqe + offset;
		offset = roundup(offset + segment->length, WQE_UNIT);
	}
	return NULL;
}

bool send_queue_admits(struct qp *qp, uint32_t slots)
{
	struct send_queue *queue = &qp->send_queue;
	uint32_t in_use = (uint16_t)(queue->fetched - queue->released) + slots;

	if (qp->state < IBV_QPS_RTS)
		violation("%s: a send was posted before the QP was ready to send (RTS)",
			  qp_name(qp));
	else if (in_use > queue->capacity)
		violation(
			"%s: send queue overflow: %u slots are in use, of %u; a slot is free only "
			"once a completion for it or a later request has been written",
			qp_name(qp), in_use, queue->capacity);
	else
		return true;
	return false;
}

static void report_malformed(const struct qp *qp, const struct request *request, const char *flaw)
{
	char bytes[3 * WQE_UNIT + 1];

	for (size_t i = 0; i < WQE_UNIT; i++)
		sprintf(bytes + 3 * i, " %02x", request->wqe[i]);
	violation("%s: malformed WQE at index %u: %s; its control segment is%s", qp_name(qp),
		  request->index, flaw, bytes);
}

void send_queue_add(struct qp *qp, struct request *request, const char *flaw)
{
	if (flaw) {
		report_malformed(qp, request, flaw);
		request->error = SYNDROME_LOCAL_OPERATION;
	} else if (request->length >
		   (qp->type == IBV_QPT_UD ? qp->port->mtu : qp_adapter(qp)->max_msg_sz)) {
		request->error = SYNDROME_LOCAL_LENGTH;
	}
	request->not_before = engine.now + engine.send_delay + wire_latency(qp);
	qp_adapter(qp)->counters[COUNT_WQES]++;
	qp_adapter(qp)->counters[COUNT_DC_WQES] += qp->dc_role == DC_INITIATOR;
	TAILQ_INSERT_TAIL(&qp->send_queue.requests, request, link);
	if (qp->type != IBV_QPT_UD && qp->state == IBV_QPS_RTS)
		requester_add(qp, request);
	engine_ready(qp);
}

int request_gather(const struct qp *qp, const struct request *request, uint64_t offset,
		   size_t length, uint8_t *buffer, struct dma_range *ranges)
{
	int count = 0;

	for (const struct segment *segment = request->segments; length; segment++) {
		size_t part;

		if (offset >= segment->length) {
			offset -= segment->length;
			continue;
		}
		part = MIN(length, segment->length - offset);
		if (segment->inline_data) {
			memcpy(buffer, segment->inline_data + offset, part);
		} else {
			ranges[count] = (struct dma_range){.local = buffer, .length = part};
			if (!key_translate(qp, segment->key, segment->address + offset, part, 0,
					   &ranges[count++].address))
				return -1;
			qp_adapter(qp)->counters[COUNT_PAYLOAD_DMA_READS] += !offset;
		}
		buffer += part;
		length -= part;
		offset = 0;
	}
	return count;
}

/* Ends the oldest request. One that fails gets a CQE even if it did not ask for one. */
void send_queue_complete(struct qp *qp, enum syndrome syndrome, const void *scattered)
{
	struct request *request = TAILQ_FIRST(&qp->send_queue.requests);

	TAILQ_REMOVE(&qp->send_queue.requests, request, link);
	if (syndrome || request->signalled) {
		qp->send_queue.released = request->next_index;
		completion_post(&(struct completion){
			.qp = qp,
			.is_send = true,
			.opcode = request->opcode,
			.syndrome = syndrome,
			.index = request->index,
			.length = request->length,
			.scattered = scattered,
		});
	}
	free(request);
}

void send_queue_discard(struct qp *qp)
{
	struct request *request, *next;

	for (request = TAILQ_FIRST(&qp->send_queue.requests); request; request = next) {
		next = TAILQ_NEXT(request, link);
		free(request);
	}
	TAILQ_INIT(&qp->send_queue.requests);
	qp->send_queue.fetched = qp->send_queue.released = 0;
}
