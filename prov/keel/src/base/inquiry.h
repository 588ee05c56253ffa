/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The local socket on which a service thread answers keel-doctor --pid. Connecting is the question.
 * The answer is one byte and the descriptor of a file in memory, so the asker's pace is no concern.
 * Another user is hung up on.
 */
#ifndef KEEL_BASE_INQUIRY_H
#define KEEL_BASE_INQUIRY_H

#include <stdio.h>

#include "base/service.h"

/* The abstract name goes on with the pid, a dash and a random number. */
#define KEEL_INQUIRY_PREFIX "keel-status-"
#define KEEL_INQUIRY_VERSION 1

struct keel_inquiry;

typedef void keel_inquiry_answer(struct keel_inquiry *inquiry, FILE *file);

struct keel_inquiry {
	struct keel_watch listener; /* its descriptor is -1 if there is none */
	struct keel_timer rest;
	struct keel_service *service;
	keel_inquiry_answer *answer;
	struct keel_inquiry *next; /* of the process */
};

/* Both take the service's lock. Without a socket, all else works as usual. */
void keel_inquiry_open(struct keel_inquiry *inquiry, struct keel_service *service,
		       keel_inquiry_answer *answer);
void keel_inquiry_close(struct keel_inquiry *inquiry);

#endif
