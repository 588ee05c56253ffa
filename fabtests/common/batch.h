/* SPDX-License-Identifier: BSD-2-Clause */
/* Moves a list of messages between partners, with the receives posted before or after they come. */
#ifndef HARNESS_BATCH_H
#define HARNESS_BATCH_H

#include "message.h"

#define BATCH_LIMIT 32

enum arrival {
	EXPECTED,
	UNEXPECTED,
	ARRIVALS,
};

const char *arrival_name(enum arrival arrival);

/*
 * All ranks take part; sender is a side. receives may be NULL, for plain ones that fit. keel's
 * counters must show that the messages arrived as asked.
 */
void batch_move(struct endpoint *endpoint, int sender, enum arrival arrival,
		const struct message *sends, const struct message *receives, size_t count);

/* Any number of messages, each with its receive. */
struct plan {
	struct message *sends, *receives;
	size_t count;
};

/* receive may be NULL, for a plain one that fits. Every message gets data of its own. */
void plan_add(struct plan *plan, const struct message *send, const struct message *receive);

/* All ranks: moves the messages from each side and with each arrival in turn, and frees them. */
void plan_run(struct plan *plan, struct endpoint *endpoint);

#endif
