/* SPDX-License-Identifier: BSD-2-Clause */
/* Holds a first handshake at one of its steps, by letting datagrams pass one way at a time. */
#ifndef FAULTS_HANDSHAKE_H
#define FAULTS_HANDSHAKE_H

#include "fabric.h"

/* The last message that has arrived. */
enum handshake_step {
	NOTHING_ARRIVED,
	SOLICIT_ARRIVED,
	REQ_ARRIVED,
	REP_ARRIVED,
	HANDSHAKE_STEPS,
};

/*
 * All ranks take part. The active side starts the handshake by sending the message, and gets the
 * transfer back. The next datagram stays lost until the case heals the fabric.
 */
struct transfer *handshake_hold(struct endpoint *endpoint, int active, int passive,
				enum handshake_step last, const struct message *message);

#endif
