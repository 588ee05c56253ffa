/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The connection manager: one table says what each event does in each state of a lane, and nothing
 * else writes that state. docs/architecture.md has the diagram.
 */
#ifndef KEEL_CORE_CM_H
#define KEEL_CORE_CM_H

#include "core/types.h"

#define KEEL_CM_EVENTS(X)                                                                      \
	/* From this side. */                                                                  \
	X(NEED) /* an operation or a check wants the lane */                                   \
	X(TURN) /* pacing lets it connect */                                                   \
	X(TIMEOUT)                                                                             \
	X(FAULT) /* the lane or its port has failed */                                         \
	X(FLUSHED)                                                                             \
	X(PORT_UP)                                                                             \
	X(UNUSED)    /* its place is wanted for another lane */                                \
	X(VIOLATION) /* the peer has broken the protocol, or is back after it was forgotten */ \
	X(SHUTDOWN)  /* the endpoint closes, and has nothing more to send */                   \
	X(ABORT)     /* the endpoint is destroyed */                                           \
	/* From the shm transport. */                                                          \
	X(SHM_HELLO)                                                                           \
	X(SHM_UP)                                                                              \
	X(SHM_REFUSED)                                                                         \
	X(SHM_HUNG_UP)                                                                         \
	/* The peer's messages. */                                                             \
	X(SOLICIT)                                                                             \
	X(OLD_SOLICIT) /* from an earlier epoch */                                             \
	X(REQ)                                                                                 \
	X(REP)                                                                                 \
	X(RTU)                                                                                 \
	X(REJ)                                                                                 \
	X(DREQ)                                                                                \
	X(EVICT)                                                                               \
	X(EVICTED)                                                                             \
	X(MRA)                                                                                 \
	X(BUSY)                                                                                \
	X(MOVE)                                                                                \
	X(PING)                                                                                \
	X(PONG)

enum keel_cm_event {
	KEEL_CM_EVENTS(KEEL_CM_ENUM) KEEL_CM_EVENT_COUNT
};

struct keel_cm_input {
	enum keel_cm_event event;
	const struct keel_cm_message *message; /* NULL for a DREQ that came on the lane */
	const struct keel_port_pair *ports;    /* on which the message came */
	struct keel_shm_request *hello;
	int error; /* with VIOLATION */
};

/* An action returns this to change nothing. Any state is entered anew, even the present one. */
#define KEEL_CM_STAY KEEL_CM_STATE_COUNT

struct keel_cm_cell {
	enum keel_cm_state (*action)(struct keel_peer *peer, const struct keel_cm_input *input);
	uint32_t next; /* a bit for each state that the action may return */
};

/* An event whose cell has no action is ignored. */
extern const struct keel_cm_cell keel_cm_table[KEEL_CM_EVENT_COUNT][KEEL_CM_STATE_COUNT];

void keel_cm_handle(struct keel_peer *peer, const struct keel_cm_input *input);

static inline void keel_cm_raise(struct keel_peer *peer, enum keel_cm_event event)
{
	keel_cm_handle(peer, &(struct keel_cm_input){.event = event});
}

/* trace.c: logs each step at debug level. */
void keel_cm_trace(const struct keel_peer *peer, enum keel_cm_event event, enum keel_cm_state next);

#endif
