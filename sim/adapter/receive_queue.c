/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Receive WQEs, which look the same on both families. Like a real adapter, this one prefetches
 * posted WQEs, links included, so changing one after its doorbell record has no sure effect.
 */
#include "adapter/adapter.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define END_OF_LIST_KEY 0x100

void receive_queue_init(struct receive_queue *queue, bool linked)
{
	if (!queue->entries)
		return;
	queue->cache = allocate(RECEIVE_PREFETCH * queue->stride);
	queue->held = linked ? allocate(queue->entries) : NULL;
}

void receive_queue_destroy(struct receive_queue *queue)
{
	free(queue->cache);
	free(queue->held);
}

static void read_record(struct qp *qp, struct receive_queue *queue)
{
	uint32_t record;
	uint16_t outstanding;

	if (!dma_read(qp_space(qp), &record, queue->record, sizeof(record)))
		return;
	outstanding = be32toh(record) - queue->taken;
	if (outstanding > queue->entries || outstanding < (uint16_t)(queue->posted - queue->taken))
		violation("%s: %s overflow: its doorbell record went from %u to %u with %u "
			  "consumed, and it has %u entries",
			  qp_name(qp), qp->srq ? "SRQ" : "receive queue", queue->posted,
			  be32toh(record) & 0xffff, queue->taken, queue->entries);
	else
		queue->posted = be32toh(record);
}

static bool hold_entry(struct qp *qp, struct receive_queue *queue, uint16_t index)
{
	if (queue->held[index]) {
		violation("%s: the SRQ's list leads to entry %u, which is already posted",
			  qp_name(qp), index);
		return false;
	}
	queue->held[index] = true;
	return true;
}

/* Reads a run of neighbouring entries, and follows the queue for as long as it stays inside. */
static void prefetch(struct qp *qp, struct receive_queue *queue)
{
	uint8_t window[RECEIVE_PREFETCH * MAX_WQE_SIZE];
	uint32_t first = queue->next_index, count;

	if (first >= queue->entries) {
		violation("%s: the SRQ's list leads to entry %u, but it has only %u", qp_name(qp),
			  first, queue->entries);
		return;
	}
	count = MIN(RECEIVE_PREFETCH, queue->entries - first);
	if (!dma_read(qp_space(qp), window, queue->buffer + first * queue->stride,
		      count * queue->stride))
		return;
	for (int i = 0; i < RECEIVE_PREFETCH && queue->fetched != queue->posted; i++) {
		uint32_t index = queue->next_index, slot = queue->fetched % RECEIVE_PREFETCH;
		const uint8_t *wqe;

		if (index - first >= count || (queue->held && !hold_entry(qp, queue, index)))
			return;
		wqe = window + (index - first) * queue->stride;
		memcpy(queue->cache + slot * queue->stride, wqe, queue->stride);
		queue->cached_index[slot] = index;
		queue->fetched++;
		queue->next_index = queue->held ? (uint32_t)(wqe[2] << 8 | wqe[3])
						: (index + 1) % queue->entries;
	}
}

static void parse(const uint8_t *wqe, size_t size, struct receive *receive)
{
	receive->segment_count = 0;
	for (size_t offset = 0; offset < MIN(size, MAX_RECEIVE_SEGMENTS * WQE_UNIT);
	     offset += WQE_UNIT) {
		struct raw_segment raw;

		memcpy(&raw, wqe + offset, sizeof(raw));
		if (be32toh(raw.key) == END_OF_LIST_KEY)
			return;
		receive->segments[receive->segment_count++] = (struct segment){
			.address = be64toh(raw.address),
			.length = raw.count ? be32toh(raw.count) & INT32_MAX : UINT32_C(1) << 31,
			.key = be32toh(raw.key),
		};
	}
}

static void check_limit(struct qp *qp, struct srq *srq)
{
	if ((uint16_t)(srq->queue.posted - srq->queue.taken) >= srq->limit)
		return;
	read_record(qp, &srq->queue);
	if ((uint16_t)(srq->queue.posted - srq->queue.taken) >= srq->limit)
		return;
	srq->limit = 0;
	event_for_object(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
}

bool receive_take(struct qp *qp, struct receive *receive)
{
	struct receive_queue *queue = qp->srq ? &qp->srq->queue : &qp->receive_queue;
	size_t link_size = qp->srq ? WQE_UNIT : 0;
	unsigned int slot = queue->taken % RECEIVE_PREFETCH;

	if (!queue->entries)
		return false;
	if (queue->taken == queue->posted)
		read_record(qp, queue);
	if (queue->taken == queue->fetched && queue->fetched != queue->posted)
		prefetch(qp, queue);
	if (queue->taken == queue->fetched)
		return false;
	parse(queue->cache + slot * queue->stride + link_size, queue->stride - link_size, receive);
	receive->index = qp->srq ? queue->cached_index[slot] : queue->taken;
	queue->taken++;
	if (qp->srq)
		check_limit(qp, qp->srq);
	return true;
}

void receive_release(struct qp *qp, const struct receive *receive)
{
	if (qp->srq)
		qp->srq->queue.held[receive->index] = false;
}

void receive_complete(struct qp *qp, const struct receive *receive, struct completion *completion)
{
	receive_release(qp, receive);
	completion->qp = qp;
	completion->index = receive->index;
	completion_post(completion);
}
