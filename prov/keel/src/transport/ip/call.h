/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A call is a short TCP connection that looks up an address, or sets up a connected endpoint. It
 * runs on a service thread, and every function needs that thread's lock.
 */
#ifndef KEEL_TRANSPORT_IP_CALL_H
#define KEEL_TRANSPORT_IP_CALL_H

#include "base/service.h"
#include "transport/ip/name.h"

#define KEEL_CM_DATA_SIZE 256

enum keel_ip_step {
	KEEL_IP_LOOKUP = 1,
	KEEL_IP_ADDRESS,
	KEEL_IP_CONNECT,
	KEEL_IP_ACCEPT,
	KEEL_IP_REJECT,
	KEEL_IP_READY,
};

struct keel_ip_message {
	char magic[4];
	uint8_t version;
	uint8_t step;
	uint16_t data_length;
	uint64_t token;	  /* of the name that is called */
	uint64_t channel; /* the sender's id for the connection */
	struct keel_address address;
	uint8_t data[KEEL_CM_DATA_SIZE];
} KEEL_PACKED;

_Static_assert(sizeof(struct keel_ip_message) == 344, "wire format");

struct keel_ip_call {
	struct keel_watch watch; /* its descriptor is -1 while there is no connection */
	struct keel_timer timer;
	struct keel_service *service;
	/* Gets 0 with a valid `message`, or an errno after the connection has been closed. */
	void (*answered)(struct keel_ip_call *call, int error);
	size_t received;
	struct keel_ip_message message;
};

void keel_ip_call_init(struct keel_ip_call *call, struct keel_service *service,
		       void (*answered)(struct keel_ip_call *call, int error));

/* A TCP socket that is bound to the address, which gets its port. Else a negative errno. */
int keel_ip_bind(union keel_ip *ip);

/*
 * Connects, from the call's bound socket if it has one, sends `message`, and awaits the answer. The
 * time limit does not cover the answer to CONNECT, which an application gives. Returns 0 or a
 * negative errno.
 */
int keel_ip_dial(struct keel_ip_call *call, const union keel_ip *to, uint64_t time_limit);

/* Awaits the next message. A limit of 0 is none. Returns 0 or a negative errno. */
int keel_ip_await(struct keel_ip_call *call, uint64_t time_limit);

/* Fills in the header. It never blocks, as a call carries less than a socket's buffer. */
bool keel_ip_send(int fd, enum keel_ip_step step, struct keel_ip_message *message);

void keel_ip_hang_up(struct keel_ip_call *call);

/* Explains a call's errno. */
const char *keel_ip_strerror(int error);

#endif
