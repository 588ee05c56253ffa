/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues: writing entries, overrun, and notification. */
#include "adapter/adapter.h"

#include <endian.h>

#define INDEX_MASK 0xffffff

static SLIST_HEAD(, cq) unannounced_cqs;

uint8_t completion_vendor_code(const struct completion *completion)
{
	switch (completion->syndrome) {
	case SYNDROME_LOCAL_PROTECTION:
		return completion->is_send ? 0x52 : 0x32;
	case SYNDROME_FLUSHED:
		return 0xf9;
	case SYNDROME_REMOTE_INVALID:
		return 0x8a;
	case SYNDROME_REMOTE_ACCESS:
		return 0x88;
	case SYNDROME_REMOTE_OPERATION:
		return 0x89;
	case SYNDROME_RETRY_EXCEEDED:
		return 0x81;
	case SYNDROME_RNR_EXCEEDED:
		return 0x87;
	case SYNDROME_REMOTE_ABORTED:
		return 0x99;
	default:
		return 0;
	}
}

/* For the fields that an error leaves undefined. */
void completion_scramble(void *bytes, size_t length)
{
	static uint64_t state;

	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] = random_next(&state);
}

size_t completion_scatter_limit(const struct cq *cq)
{
	return cq->entry_size / 2;
}

static bool has_room(struct cq *cq)
{
	uint32_t record;

	if (cq->ignore_overrun || ((cq->produced - cq->consumed) & INDEX_MASK) < cq->entries)
		return true;
	if (!dma_read(cq->object.context->space, &record, cq->record, sizeof(record)))
		return false;
	cq->consumed = be32toh(record);
	if (((cq->produced - cq->consumed) & INDEX_MASK) < cq->entries)
		return true;
	violation("%s, pid %d: CQ overrun: all %u entries are in use (%u written, and the doorbell "
		  "record says %u consumed)",
		  cq->object.context->adapter->label, cq->object.context->space->pid, cq->entries,
		  cq->produced & INDEX_MASK, cq->consumed & INDEX_MASK);
	cq->overrun = true;
	event_for_object(&cq->object, IBV_EVENT_CQ_ERR);
	return false;
}

void completion_post(const struct completion *completion)
{
	struct cq *cq = completion->is_send ? completion->qp->send_cq : completion->qp->receive_cq;
	struct context *context = cq->object.context;
	uint8_t entry[128] = {0};

	if (completion->syndrome && completion->syndrome != SYNDROME_FLUSHED)
		explain("%s: %s %u ends with syndrome %#x", qp_name(completion->qp),
			completion->is_send ? "send" : "receive", completion->index,
			completion->syndrome);
	if (cq->overrun || context->adapter->death || !has_room(cq))
		return;
	context->model->format_cqe(cq, completion, entry);
	dma_write_cqe(context->space, entry,
		      cq->buffer + (uint64_t)(cq->produced % cq->entries) * cq->entry_size,
		      cq->entry_size);
	cq->produced++;
	context->adapter->counters[COUNT_CQES]++;
	context->adapter->counters[COUNT_ERROR_CQES] += !!completion->syndrome;
	if (completion->solicited || completion->syndrome)
		cq->after_solicited = cq->produced;
	if (cq->channel && !cq->unannounced) {
		cq->unannounced = true;
		SLIST_INSERT_HEAD(&unannounced_cqs, cq, unannounced_link);
	}
}

/*
 * The arm record holds a sequence number, a command and the consumer's index. The library moves
 * the sequence on when it reads an event, so the CQ is armed when it differs from the last fired.
 */
static void notify_if_armed(struct cq *cq)
{
	struct ib_uverbs_comp_event_desc event = {.cq_handle = cq->object.user_handle};
	const struct context *context = cq->object.context;
	uint32_t record, wanted;

	if (!dma_read(context->space, &record, cq->record + sizeof(record), sizeof(record)))
		return;
	record = be32toh(record);
	wanted = (record >> 24 & 3) == context->model->solicited_arm_command ? cq->after_solicited
									     : cq->produced;
	if ((record >> 28 & 3) == cq->fired_sequence || sequence_distance(record, wanted) <= 0)
		return;
	cq->fired_sequence = record >> 28 & 3;
	event_post(cq->channel, &event, sizeof(event), &cq->notifications_read);
}

void completion_check_arming(struct context *context)
{
	struct cq *cq;

	dma_flush();
	LIST_FOREACH(cq, &context->notifying_cqs, notifying_link)
		notify_if_armed(cq);
}

void completion_announce(void)
{
	struct cq *cq;

	SLIST_FOREACH(cq, &unannounced_cqs, unannounced_link) {
		cq->unannounced = false;
		notify_if_armed(cq);
	}
	SLIST_INIT(&unannounced_cqs);
}
