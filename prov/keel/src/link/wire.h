/* SPDX-License-Identifier: BSD-2-Clause */
/* What the formats of both links have in common. */
#ifndef KEEL_LINK_WIRE_H
#define KEEL_LINK_WIRE_H

#include "base/compiler.h"

/* "keel" and the wire format's version, as each handshake message starts. */
#define KEEL_WIRE_MAGIC 0x6c65656b
#define KEEL_WIRE_VERSION 2

/* The largest packet without its link header: 8 KiB of data and room for any other header. */
#define KEEL_MAX_PAYLOAD 8192
#define KEEL_MAX_BODY (KEEL_MAX_PAYLOAD + 160)

/* Packet types from here on belong to a link, and are never passed up. */
#define KEEL_FIRST_LINK_TYPE 0xf0
/* Added to the type of a message that gets no completion, so that its loss can be reported. */
#define KEEL_INJECTED 0x10000

/* Memory that a peer may read or write in bulk. */
struct keel_window {
	uint64_t address;
	uint64_t length;
	uint32_t rkey;
	uint32_t adapter; /* the owner's index of the adapter that rkey is for */
} KEEL_PACKED;

/* Who is at the other end, for messages. */
struct keel_identity {
	uint32_t pid;
	char host[44];
	char device[24];
} KEEL_PACKED;

#endif
