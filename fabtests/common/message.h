/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends and receives in every call form, with their data and completion entries checked. */
#ifndef HARNESS_MESSAGE_H
#define HARNESS_MESSAGE_H

#include "progress.h"

enum call {
	CALL_PLAIN,   /* fi_tsend, fi_tsenddata, fi_trecv */
	CALL_VECTOR,  /* fi_tsendv, fi_trecvv */
	CALL_MESSAGE, /* fi_tsendmsg, fi_trecvmsg; implied by flags */
	CALL_INJECT,  /* fi_tinject, fi_tinjectdata */
};

#define NO_PIECES (-1)

/* One end of a transfer. The bytes follow from seed, tag and length, so both ends know them. */
struct message {
	size_t length; /* of a receive: its capacity */
	uint64_t tag;
	uint64_t ignore;
	uint64_t data; /* remote CQ data, sent unless it is 0 and flags do not ask for it */
	uint64_t seed;
	uint64_t flags;
	enum call call;
	int pieces; /* for the calls that take vectors; 0 means one */
	bool untagged;
	bool may_fail;
};

#define MESSAGE(...) (&(const struct message){__VA_ARGS__})

struct transfer {
	struct operation operation;
	struct endpoint *endpoint;
	struct message message;
	struct buffer buffer;
};

/* CALL_INJECT, or CALL_PLAIN where the length is too great for it. */
enum call inject_if_possible(const struct endpoint *endpoint, size_t length);

uint64_t message_seed(const struct message *message);
bool message_has_data(const struct message *message);

/*
 * The steps of posting, for a case that looks at -FI_EAGAIN or at other results itself. The data
 * of an outgoing transfer is scribbled over as soon as libfabric's rules allow.
 */
struct transfer *transfer_create(struct endpoint *endpoint, const struct message *message);
struct transfer *transfer_create_outgoing(struct endpoint *endpoint, const struct message *message);
ssize_t try_send(struct transfer *transfer, int peer);
ssize_t try_receive(struct transfer *transfer, int source);
/* One for each piece; it registers a buffer in device memory. */
void transfer_descriptors(struct transfer *transfer, void *descriptors[MAX_PIECES]);
void transfer_accepted(struct transfer *transfer);
void transfer_destroy(struct transfer *transfer);

/* Whether success makes no entry, given the endpoint's default flags for the direction. */
bool transfer_is_silent(const struct transfer *transfer, uint64_t default_flags);

/* Waits for the entry with these flags, unless none is due, and frees the transfer. */
void transfer_finish(struct transfer *transfer, uint64_t entry_flags);

struct transfer *post_send(struct endpoint *endpoint, int peer, const struct message *message);
struct transfer *post_receive(struct endpoint *endpoint, int source, const struct message *message);

/*
 * These wait, check and free. A receive that is shorter than what was sent must be truncated. The
 * sender is ANY_RANK where it is not in the address vector.
 */
void finish_send(struct transfer *transfer);
void finish_receive(struct transfer *transfer, int sender, const struct message *sent);

/* Checks what a receive's or a peek's entry says about the message, but for its length. */
void check_envelope(const struct transfer *transfer, int sender, const struct message *sent);

void send_message(struct endpoint *endpoint, int peer, const struct message *message);
void receive_message(struct endpoint *endpoint, int sender, const struct message *sent);

/* The receive that fits a message, in the plain form. */
struct message receive_for(const struct message *sent);

/* Cancels a receive that nothing has matched, checks its error entry, and frees it. */
void cancel_receive(struct transfer *transfer);

/* Sends arrive in order: once the marker is received, all that went before it has arrived. */
void send_marker(struct endpoint *endpoint, int peer);
void receive_marker(struct endpoint *endpoint, int sender);
struct transfer *post_marker_receive(struct endpoint *endpoint, int sender);
void finish_marker_receive(struct transfer *transfer, int sender);

/* All ranks: sends a message each way between partners, which connects them. */
void greet_partner(struct endpoint *endpoint);

#endif
