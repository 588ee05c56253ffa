/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The measured process has one endpoint, the hub. All its peers are endpoints of a second process,
 * which acts only on request, so that none of their memory or instructions are counted.
 */
#ifndef KEEL_SCALE_HUB_H
#define KEEL_SCALE_HUB_H

#include "support.h"

#define MOST_PEERS 4096
#define FLOOD_MESSAGE_SIZE 8000
#define FLOOD_BYTE 0x6b

/* Message N goes to or comes from peer N % spread. It holds N, and its tag is N % WINDOW. */
struct request {
	enum {
		OPEN_PEER,     /* followed by its address */
		POST_RECEIVES, /* messages first to end */
		SEND_MESSAGES, /* the same; answers with the first that must be tried again */
		POLL_PEERS,    /* those of these messages; answers with how much is pending */
		FLOOD, /* `end` messages from each; answers with the total accepted so far */
		VISIT_AND_LEAVE, /* open an endpoint, send message 0, close it */
	} kind;
	uint64_t first, end, spread;
};

struct hub {
	struct endpoint *endpoint;
	uint64_t peers[MOST_PEERS];
	size_t peer_count, greeted;
	int socket;
	pid_t process;
	/* The calls through which the exchanges below reach the library. */
	struct endpoint calls;
};

/* `program` is this one, which is run again as "PROGRAM STACK peers SIZE" to call serve_hub(). */
struct hub *hub_open(const char *program, const char *stack, size_t message_size);
void serve_hub(const char *stack, size_t message_size);
void hub_close(struct hub *hub);

/* Opens peers until there are so many, and inserts their addresses. */
void hub_insert(struct hub *hub, size_t peer_count);

/* Opens and connects peers until there are so many, and trades a message with each new one. */
void hub_grow(struct hub *hub, size_t peer_count);

/* Up to WINDOW expected 8-byte messages, checked, in one direction. */
void hub_send(struct hub *hub, uint64_t first, uint64_t end, uint64_t spread);
void hub_receive(struct hub *hub, uint64_t first, uint64_t end, uint64_t spread);

void hub_poll(struct hub *hub);

/* Polls both processes until no acknowledgement or handshake can be left. */
void hub_settle(struct hub *hub);

void hub_tell(struct hub *hub, struct request request);
uint64_t hub_hear(struct hub *hub);
uint64_t hub_ask(struct hub *hub, struct request request);

void write_whole(int socket, const void *data, size_t size);

/* False if the other process has closed the socket. */
bool read_whole(int socket, void *data, size_t size);

#endif
