/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/choice.h"

#include "base/clock.h"
#include "support.h"

#define LENGTH (128 << 10)
#define CMA_TIME (8 * KEEL_MICROSECOND)
#define MESSAGES 20000

TestSuite(choice, .timeout = TIME_LIMIT);

/* Sends each message the chosen way, and returns their time in percent of the faster way's. */
static uint64_t run(struct keel_choice *choice, uint64_t cma_time, uint64_t copy_time)
{
	uint64_t total = 0;

	for (int i = 0; i < MESSAGES; i++) {
		total += choice->copies ? copy_time : cma_time;
		if (choice->copies)
			keel_choice_note_copy(choice, LENGTH, copy_time);
		else
			keel_choice_note_cma(choice, LENGTH, cma_time);
	}
	return 100 * total / (MESSAGES * MIN(cma_time, copy_time));
}

static int messages_until_trial(struct keel_choice *choice)
{
	int messages = 0;

	for (; !choice->copies; messages++)
		keel_choice_note_cma(choice, LENGTH, CMA_TIME);
	return messages;
}

static struct keel_choice settled_on_copies(void)
{
	struct keel_choice choice = {0};

	messages_until_trial(&choice);
	for (int i = 0; i < 200; i++)
		keel_choice_note_copy(&choice, LENGTH, CMA_TIME / 2);
	cr_assert(choice.copies);
	return choice;
}

Test(choice, classes_end_at_powers_of_two)
{
	cr_expect_eq(keel_choice_class(KEEL_CHOICE_FLOOR + 1), 0);
	cr_expect_eq(keel_choice_class(64 << 10), 0);
	cr_expect_eq(keel_choice_class((64 << 10) + 1), 1);
	cr_expect_eq(keel_choice_class(128 << 10), 1);
	cr_expect_eq(keel_choice_class(KEEL_CHOICE_CEILING), KEEL_CHOICE_CLASSES - 1);
}

Test(choice, stays_close_to_the_faster_way)
{
	static const uint64_t percents[] = {40, 70, 95, 100, 105, 130, 200, 400};

	for (size_t i = 0; i < count_of(percents); i++) {
		uint64_t result =
			run(&(struct keel_choice){0}, CMA_TIME, CMA_TIME * percents[i] / 100);

		cr_expect_leq(result, 102, "%ju%% with copies at %ju%%", result, percents[i]);
	}
}

Test(choice, follows_a_change_either_way)
{
	struct keel_choice choice = settled_on_copies();

	cr_expect_leq(run(&choice, CMA_TIME, 2 * CMA_TIME), 102);
	cr_expect_leq(run(&choice, 4 * CMA_TIME, 2 * CMA_TIME), 102);
	/* Only the occasional CMA among the copies can show this one. */
	cr_expect_leq(run(&choice, CMA_TIME, 2 * CMA_TIME), 104);
}

Test(choice, compares_messages_of_different_lengths)
{
	struct keel_choice choice = {0};

	messages_until_trial(&choice);
	for (int i = 0; i < 20; i++)
		keel_choice_note_copy(&choice, LENGTH * 5 / 8, CMA_TIME * 7 / 8);
	cr_expect_not(choice.copies);
}

Test(choice, is_not_misled_by_slow_first_messages)
{
	struct keel_choice choice = {0};

	keel_choice_note_cma(&choice, LENGTH, UINT64_MAX);
	cr_expect_geq(messages_until_trial(&choice), 60);
	keel_choice_note_copy(&choice, LENGTH, 10 * CMA_TIME);
	cr_expect(choice.copies);
	cr_expect_leq(run(&choice, CMA_TIME, CMA_TIME / 2), 101);
}

Test(choice, forgives_one_stall_but_not_a_series)
{
	struct keel_choice choice = settled_on_copies();

	keel_choice_note_copy(&choice, LENGTH, KEEL_SECOND);
	cr_expect(choice.copies);
	keel_choice_note_copy(&choice, LENGTH, KEEL_SECOND);
	keel_choice_note_copy(&choice, LENGTH, KEEL_SECOND);
	cr_expect_not(choice.copies);
	cr_expect_geq(messages_until_trial(&choice), 256);
}

Test(choice, asks_no_copies_of_a_sender_that_is_often_away)
{
	struct keel_choice choice = settled_on_copies();

	for (int i = 0; i < MESSAGES; i++) {
		if (i % 4)
			keel_choice_note_cma(&choice, LENGTH, CMA_TIME);
		else
			keel_choice_note_absence(&choice);
		cr_assert_not(choice.copies);
	}
	cr_expect_leq(messages_until_trial(&choice), 64);
}
