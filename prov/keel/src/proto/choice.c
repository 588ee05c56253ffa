/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each CMA message earns a little credit, and a trial of copying starts once that is worth one
 * message. Copies add what they save and take what they lose, so they go on while they pay. Where
 * they never do, trials cost about one part in TRIAL_INTERVAL.
 */
#include "proto/choice.h"

#define TRIAL_INTERVAL 64
#define COPIES_PER_CMA 256

/*
 * In messages' times. One long delay, such as a preemption, takes only part of the savings, and a
 * debt puts off the next trial.
 */
#define MOST_CREDIT 64
#define MOST_LOSS 32
#define MOST_DEBT 4

/* An absence undoes the credit of this many messages. */
#define ABSENCE_WEIGHT 4

/* Keeps the credit within its type. */
#define LONGEST_TIME (INT32_MAX / MOST_CREDIT)

static int64_t scaled(size_t length, uint64_t time)
{
	return MIN(MIN(time, LONGEST_TIME) * KEEL_CHOICE_CEILING / length, LONGEST_TIME);
}

static void add_credit(struct keel_choice *choice, int64_t change)
{
	int64_t message = choice->cma_time;

	choice->credit =
		MAX(MIN(choice->credit + change, MOST_CREDIT * message), -MOST_DEBT * message);
}

void keel_choice_note_cma(struct keel_choice *choice, size_t length, uint64_t time)
{
	int64_t sample = MAX(scaled(length, time), TRIAL_INTERVAL), last = choice->cma_time;

	/* A disturbance only ever adds time, so the estimate falls at once and rises slowly. */
	choice->cma_time = last ? MIN(sample, last + last / 4) : sample;
	/* The credit counts in messages, or a first one that had to fault pages in would inflate
	 * it. */
	if (last)
		choice->credit = (int64_t)choice->credit * choice->cma_time / last;
	add_credit(choice, howmany(choice->cma_time, TRIAL_INTERVAL));
	choice->copied = 0;
	choice->copies = choice->credit >= (int64_t)choice->cma_time;
}

void keel_choice_note_copy(struct keel_choice *choice, size_t length, uint64_t time)
{
	int64_t message = choice->cma_time;

	/* The first finds the ring out of the caches, or its pages untouched. */
	if (choice->copied)
		add_credit(choice, MAX(message - scaled(length, time), -MOST_LOSS * message));
	if (choice->credit <= 0)
		add_credit(choice, -message);
	choice->copied += choice->copied < COPIES_PER_CMA;
	choice->copies &= choice->credit > 0 && choice->copied < COPIES_PER_CMA;
}

void keel_choice_note_absence(struct keel_choice *choice)
{
	int64_t penalty = ABSENCE_WEIGHT * (int64_t)choice->cma_time / TRIAL_INTERVAL;

	choice->credit = MAX(MIN(choice->credit, (int64_t)choice->cma_time) - penalty,
			     MIN(choice->credit, 0));
	choice->copies = false;
}
