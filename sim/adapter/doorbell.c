/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Doorbell registers are plain shared memory, so stores overwrite each other and a sample may
 * catch a copy half made. The daemon swaps each word for a marker as it looks. A word that it
 * finds must then come from a WQE that was fetched for this register at this ring or the one
 * before, or from the latest WQE of one of its QPs, whose thread may have been slow to ring. A
 * word that is in none of them is a wrong copy, whatever the timing was.
 */
#include "adapter/adapter.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define UNTOUCHED UINT64_C(0xd5c3a7e19b8f6d4f)

static bool is_touched(const uint64_t *word)
{
	return __atomic_load_n(word, __ATOMIC_ACQUIRE) != UNTOUCHED;
}

static uint64_t take_word(uint64_t *word)
{
	return is_touched(word) ? __atomic_exchange_n(word, UNTOUCHED, __ATOMIC_SEQ_CST)
				: UNTOUCHED;
}

struct doorbell *doorbell_find(struct context *context, size_t offset)
{
	struct doorbell *doorbell;

	LIST_FOREACH(doorbell, &context->doorbells, link)
		if ((uint8_t *)doorbell->words == context->pages + offset)
			break;
	return doorbell;
}

void doorbell_attach(struct qp *qp, size_t offset, int registers, bool has_blueflame,
		     uint64_t header_mask)
{
	struct context *context = qp->object.context;
	struct doorbell *doorbell = doorbell_find(context, offset);

	if (!doorbell) {
		doorbell = allocate(sizeof(*doorbell));
		doorbell->words = (uint64_t *)(context->pages + offset);
		doorbell->has_blueflame = has_blueflame;
		doorbell->header_mask = header_mask;
		doorbell->halves = 2 * registers;
		for (int i = 0; i < doorbell->halves * BLUEFLAME_WORDS; i++)
			doorbell->words[i] = UNTOUCHED;
		LIST_INSERT_HEAD(&context->doorbells, doorbell, link);
	}
	LIST_INSERT_HEAD(&doorbell->qps, qp, send_queue.doorbell_link);
	doorbell->qp_count++;
	qp->send_queue.doorbell = doorbell;
}

static void add_to_history(struct doorbell *doorbell, const uint64_t *wqe)
{
	memcpy(doorbell->history[doorbell->remembered++ % DOORBELL_HISTORY], wqe, BLUEFLAME_SIZE);
}

void doorbell_detach(struct qp *qp)
{
	struct doorbell *doorbell = qp->send_queue.doorbell;

	if (!doorbell)
		return;
	LIST_REMOVE(qp, send_queue.doorbell_link);
	add_to_history(doorbell, qp->send_queue.last_wqe);
	if (!--doorbell->qp_count) {
		LIST_REMOVE(doorbell, link);
		free(doorbell);
	}
}

bool doorbell_collect(struct doorbell *doorbell)
{
	doorbell->rung = false;
	for (int half = 0; half < doorbell->halves; half++)
		doorbell->rung |= is_touched(&doorbell->words[half * BLUEFLAME_WORDS]);
	if (!doorbell->rung)
		return false;
	/* The first word last: it is the one whose next store makes the daemon look again. */
	for (int half = 0; half < doorbell->halves; half++)
		for (int i = BLUEFLAME_WORDS - 1; i >= 0; i--)
			doorbell->seen[half][i] =
				take_word(&doorbell->words[half * BLUEFLAME_WORDS + i]);
	return true;
}

bool doorbell_half_rung(const struct doorbell *doorbell, int half)
{
	return doorbell->rung && doorbell->seen[half][0] != UNTOUCHED;
}

void doorbell_remember(struct qp *qp, const void *wqe, size_t length, bool first_of_batch)
{
	struct send_queue *queue = &qp->send_queue;

	if (first_of_batch)
		add_to_history(queue->doorbell, queue->last_wqe);
	memcpy(queue->last_wqe, wqe, MIN(length, BLUEFLAME_SIZE));
	add_to_history(queue->doorbell, queue->last_wqe);
	queue->doorbell->new_wqes++;
}

static unsigned int wqe_words(uint64_t header)
{
	return wqe_size(&header) / sizeof(header);
}

static bool wqe_has_word(const struct doorbell *doorbell, const uint64_t *wqe,
			 unsigned int position, uint64_t word)
{
	if (!position)
		return !((wqe[0] ^ word) & doorbell->header_mask);
	/* Whole 64-byte blocks are copied, and what follows the WQE in its last one is free. */
	if (position >= wqe_words(wqe[0]))
		return position < roundup(wqe_words(wqe[0]), 8);
	return wqe[position] == word;
}

static bool word_is_known(const struct doorbell *doorbell, unsigned int position, uint64_t word)
{
	const struct qp *qp;

	for (uint64_t i = doorbell->remembered; i-- > doorbell->remembered_before[1];)
		if (wqe_has_word(doorbell, doorbell->history[i % DOORBELL_HISTORY], position, word))
			return true;
	LIST_FOREACH(qp, &doorbell->qps, send_queue.doorbell_link)
		if (wqe_has_word(doorbell, qp->send_queue.last_wqe, position, word))
			return true;
	return false;
}

static void judge_half(const struct context *context, const struct doorbell *doorbell,
		       const uint64_t *seen)
{
	const char *label = context->adapter->label;
	pid_t pid = context->space->pid;

	if (!word_is_known(doorbell, 0, seen[0])) {
		violation("%s, pid %d: doorbell %016" PRIx64 " is not the start of a posted WQE; "
			  "write the WQE, then the doorbell record, then the QP's own register",
			  label, pid, be64toh(seen[0]));
		return;
	}
	for (unsigned int i = 1; i < MIN(wqe_words(seen[0]), BLUEFLAME_WORDS); i++) {
		if (seen[i] != UNTOUCHED && !word_is_known(doorbell, i, seen[i])) {
			violation("%s, pid %d: the BlueFlame copy that starts %016" PRIx64
				  " differs from its WQE at byte %u, where it has %016" PRIx64,
				  label, pid, be64toh(seen[0]), 8 * i, be64toh(seen[i]));
			return;
		}
	}
}

void doorbell_judge(struct context *context, struct doorbell *doorbell, bool complete)
{
	uint64_t *counters = context->adapter->counters, copies = 0;
	bool judge = complete && !context->space->gone && !violation_count &&
		     doorbell->remembered - doorbell->remembered_before[1] <= DOORBELL_HISTORY;

	for (int half = 0; half < doorbell->halves; half++) {
		const uint64_t *seen = doorbell->seen[half];

		if (!doorbell_half_rung(doorbell, half))
			continue;
		counters[COUNT_DOORBELLS]++;
		copies += seen[1] != UNTOUCHED;
		if (seen[1] != UNTOUCHED && !doorbell->has_blueflame)
			violation("%s, pid %d: BlueFlame copy to a register whose size is 0",
				  context->adapter->label, context->space->pid);
		else if (judge)
			judge_half(context, doorbell, seen);
	}
	counters[COUNT_BLUEFLAME_POSTS] += copies;
	counters[COUNT_WQE_FETCHES] += doorbell->new_wqes - MIN(copies, doorbell->new_wqes);
	doorbell->new_wqes = 0;
	if (!doorbell->rung)
		return;
	doorbell->remembered_before[1] = doorbell->remembered_before[0];
	doorbell->remembered_before[0] = doorbell->remembered;
}

void doorbell_watch_arming(struct context *context, size_t offset)
{
	context->arm_doorbell = (uint64_t *)(context->pages + offset);
	*context->arm_doorbell = UNTOUCHED;
}

bool doorbell_collect_arming(struct context *context)
{
	return context->arm_doorbell && take_word(context->arm_doorbell) != UNTOUCHED;
}
