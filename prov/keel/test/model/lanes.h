/* SPDX-License-Identifier: BSD-2-Clause */
/* What the test transport's two kinds of lane share. */
#ifndef KEEL_TEST_MODEL_LANES_H
#define KEEL_TEST_MODEL_LANES_H

#include "model.h"

#define MOST_QPS 192
#define SEND_QUEUE 16

struct request {
	enum {
		SEND,
		WRITE,
		READ,
		GUARD /* asks whether the other end of a connectionless lane stands */
	} opcode;
	bool optional, signalled, found_closed;
	uint32_t psn, rkey, length, moved;
	uint8_t *data; /* owned by the request, except a transfer's */
	uint64_t remote;
};

/* Where a queue pair's requests go. */
struct route {
	int from, to;
	uint32_t number, remote_number, mtu;
	uint32_t sender_id; /* 0 unless it is connectionless */
};

struct qp {
	struct keel_lane *lane; /* NULL while the number is free, or the lane is parked */
	struct route route;
	enum {
		INITIAL,
		CONNECTED,
		FAILED
	} state;
	uint32_t next_psn, expected_psn;
	/* Requests count from 0. Each of these is at most the one before. */
	uint32_t posted, delivered, completed, reaped;
	uint32_t first_failed;
	uint64_t last_answer;
	struct keel_timer turn;
	struct request requests[SEND_QUEUE];
	bool flushing;

	/* Of a connectionless lane. */
	bool found_closed, probe_due;
	uint32_t sender_id;
	uint64_t parked_id;
	struct keel_timer wait; /* for an initiator */
};

extern struct qp qps[MOST_QPS];

static inline struct node *node_at(int port)
{
	return &nodes[port / MOST_ADAPTERS];
}

/* lanes.c */
uint16_t lanes_post(const struct keel_lane *lane, struct request request);
void lanes_release(struct qp *qp);

/* connectionless.c. Takes a transport that has the other kind's functions. */
void connectionless_add_to(struct keel_transport *transport);
bool connectionless_target_answers(const struct route *route);
void connectionless_fail_port(int port);
/* The lane, open or parked, to which packets with this id belong. NULL if it has closed. */
struct qp *connectionless_receiver(uint32_t sender_id);
/* A lane whose requests have all completed may have to wait for its next initiator. */
void connectionless_went_idle(struct qp *qp);

#endif
