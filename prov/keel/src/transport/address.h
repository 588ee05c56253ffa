/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's address, as docs/wire-protocol.md lays it out. */
#ifndef KEEL_TRANSPORT_ADDRESS_H
#define KEEL_TRANSPORT_ADDRESS_H

#include "hca/port.h"

/* One number covers the address and all that goes on the wire. */
#define KEEL_WIRE_VERSION 2
#define KEEL_ADDRESS_VERSION KEEL_WIRE_VERSION
#define KEEL_ADDRESS_TEXT_SIZE 320
#define KEEL_MAX_CONTEXTS 1024

struct keel_address {
	uint8_t version;
	uint8_t socket[3]; /* names the same-node listener; zeroes if there is none */
	uint8_t ports[40];
	uint64_t id; /* a secret: never print it */
	uint64_t host : 44;
	uint64_t last_context : 10; /* of a scalable endpoint's receive contexts */
	uint64_t context : 10;	    /* it has been added to the id */
	uint32_t checksum;
} KEEL_PACKED;

_Static_assert(sizeof(struct keel_address) == 64, "MPIs reserve 64 bytes for an address");

/* A port and its handshake queue pair. */
struct keel_contact {
	struct keel_port_address port_address;
	uint32_t qp_number;
	uint8_t rail;
} KEEL_PACKED;

/* Starts an address with a new id and this host's. */
int keel_address_init(struct keel_address *address);

/* Replaces its ports by as many of the first contacts as fit, and returns their number. */
size_t keel_address_set_ports(struct keel_address *address, const struct keel_contact *contacts,
			      size_t count);
uint64_t keel_fnv1a(const void *data, size_t length);
void keel_address_seal(struct keel_address *address);

/* The same endpoint's address for another of its contexts. */
struct keel_address keel_address_of_context(const struct keel_address *address,
					    unsigned int context);

/* All contexts of an endpoint have the same. */
static inline uint64_t keel_address_endpoint_id(const struct keel_address *address)
{
	return address->id - address->context;
}

/* Returns what is wrong with it, in `text`, or NULL. */
const char *keel_address_check(const struct keel_address *address,
			       char text[KEEL_ADDRESS_TEXT_SIZE]);

/* Returns how many there are, or -FI_EINVAL if they are malformed. */
int keel_address_ports(const struct keel_address *address,
		       struct keel_contact contacts[KEEL_MAX_PORTS]);
const char *keel_address_text(const struct keel_address *address,
			      char text[KEEL_ADDRESS_TEXT_SIZE]);

static inline uint32_t keel_address_socket(const struct keel_address *address)
{
	return address->socket[0] | address->socket[1] << 8 | address->socket[2] << 16;
}

#endif
