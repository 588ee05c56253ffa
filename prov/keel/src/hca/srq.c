/* SPDX-License-Identifier: BSD-2-Clause */
#include "hca/srq.h"

#include <sys/mman.h>

#include "hca/direct.h"
#include "hca/pinned.h"
#include "hca/verbs.h"

/* For acknowledgements, and for buffers that wait to be posted again. */
#define SLACK 64
#define BUFFERS_IN_ADVANCE (16 * 128 + SLACK)

/* The rest of the locked-memory limit is for queue pairs and the MR cache. */
#define SHARE_OF_PINNED 8

static size_t chunk_size(const struct keel_queues *queues)
{
	return (size_t)queues->chunk_buffers * queues->buffer_size;
}

static size_t reserved_size(const struct keel_queues *queues)
{
	return (size_t)queues->srq_entries * queues->buffer_size;
}

static struct ibv_mr *register_chunk(struct keel_queues *queues, uint32_t chunk)
{
	if (mprotect(queues->buffers, (chunk + 1) * chunk_size(queues), PROT_READ | PROT_WRITE))
		return NULL;
	return keel_pages_register(queues->adapter, queues->buffers + chunk * chunk_size(queues),
				   chunk_size(queues), IBV_ACCESS_LOCAL_WRITE);
}

/*
 * Pages count against the limit each time they are registered. Asking this way also sees what other
 * libraries have pinned, and limits that no system call tells of.
 */
bool keel_queues_have_headroom(struct keel_queues *queues)
{
	struct ibv_mr *mr = register_chunk(queues, 0);

	if (mr)
		ibv_dereg_mr(mr);
	return mr;
}

bool keel_srq_allocate(struct keel_queues *queues, const struct keel_queues_attr *attr)
{
	const struct ibv_device_attr *limits = &queues->adapter->limits;
	size_t most = MIN(limits->max_srq_wr, limits->max_cqe / 2), chunks = 1;
	size_t count = MAX(keel_first_buffers(attr->buffer_count) >> attr->size_shift,
			   KEEL_FEWEST_BUFFERS);

	while (count > KEEL_FEWEST_BUFFERS && count - 1 > most)
		count = MAX(count / 2, KEEL_FEWEST_BUFFERS);
	most = MIN(most, keel_pinned_limit() / SHARE_OF_PINNED / attr->buffer_size);
	if (attr->buffer_count == KEEL_AUTO && count == KEEL_CHUNK_BUFFERS)
		chunks = MAX(MIN(most / count, KEEL_MAX_CHUNKS), 1);
	queues->buffer_count = queues->chunk_buffers = count;
	queues->srq_entries = queues->most_buffers = chunks * count;
	queues->buffer_size = attr->buffer_size;
	queues->window = attr->window;
	/* Fewer than this wait to be posted again, so the SRQ cannot run dry for good. */
	queues->refill_batch = MIN(KEEL_VERBS_BATCH, 1U << (31 - __builtin_clz(count / 4)));
	queues->buffers = keel_pages_reserve(reserved_size(queues));
	if (queues->buffers)
		queues->chunks[0] = register_chunk(queues, 0);
	return queues->chunks[0];
}

void keel_srq_free(struct keel_queues *queues)
{
	for (size_t i = 0; i < KEEL_MAX_CHUNKS && queues->chunks[i]; i++)
		ibv_dereg_mr(queues->chunks[i]);
	keel_pages_unmap(queues->buffers, reserved_size(queues));
}

static bool wants_more(const struct keel_queues *queues)
{
	return queues->buffer_count <
	       MIN((size_t)queues->senders * queues->window + SLACK, queues->most_buffers);
}

void keel_srq_arm(struct keel_queues *queues)
{
	struct ibv_srq_attr attr = {.srq_limit = wants_more(queues) ? queues->buffer_count / 2 : 1};

	if (attr.srq_limit != queues->srq_limit &&
	    !ibv_modify_srq(queues->srq, &attr, IBV_SRQ_LIMIT))
		queues->srq_limit = attr.srq_limit;
}

/* Each buffer needs an entry of the CQ, which sends have to give up. */
static bool add_chunk(struct keel_queues *queues)
{
	uint32_t chunk = queues->buffer_count / KEEL_CHUNK_BUFFERS;
	struct ibv_mr *mr;

	if (queues->cq_slots - KEEL_CHUNK_BUFFERS < 2 * queues->scarce_cq_slots)
		return false;
	mr = register_chunk(queues, chunk);
	if (!mr || !keel_queues_have_headroom(queues)) {
		if (mr)
			ibv_dereg_mr(mr);
		queues->most_buffers = queues->buffer_count;
		return false;
	}
	queues->chunks[chunk] = mr;
	queues->buffer_count += KEEL_CHUNK_BUFFERS;
	queues->cq_slots -= KEEL_CHUNK_BUFFERS;
	queues->spare_cq_slots -= KEEL_CHUNK_BUFFERS / 4 * 3;
	keel_queues_share_cq_slots(queues, 0);
	return true;
}

static bool grow(struct keel_queues *queues, uint32_t enough)
{
	uint32_t before = queues->buffer_count;

	while (queues->buffer_count < enough && wants_more(queues) && add_chunk(queues))
		continue;
	if (queues->buffer_count == before)
		return false;
	/* Armed first: an SRQ that is empty again takes no packet, and so would raise no event. */
	keel_srq_arm(queues);
	if (queues->driver == KEEL_DRIVER_VERBS)
		keel_verbs_post_buffers(queues, before, queues->buffer_count);
	else
		keel_direct_add_buffers(queues, before);
	return true;
}

bool keel_srq_follow_senders(struct keel_queues *queues)
{
	bool grew = grow(queues, BUFFERS_IN_ADVANCE);

	keel_srq_arm(queues);
	return grew;
}

enum keel_srq_news keel_srq_limit_reached(struct keel_queues *queues)
{
	bool ran_out = queues->srq_limit <= 1;

	queues->srq_limit = 0;
	if (grow(queues, 2 * queues->buffer_count))
		return KEEL_SRQ_GREW;
	return ran_out ? KEEL_SRQ_RAN_OUT : KEEL_SRQ_STAYS;
}
