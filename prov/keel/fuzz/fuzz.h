/* SPDX-License-Identifier: BSD-2-Clause */
/* What the libFuzzer targets share. They call the provider's own parsers, on real endpoints. */
#ifndef KEEL_FUZZ_H
#define KEEL_FUZZ_H

#include <stdlib.h>

#include "api/objects.h"

/* libFuzzer reports the call stack and keeps the input. */
#define REQUIRE(condition) ((condition) ? (void)0 : abort())

struct input {
	const uint8_t *next;
	size_t left;
};

/* Past the end of the input there are zeroes. */
void take(struct input *input, void *bytes, size_t size);
uint8_t take_byte(struct input *input);

struct station {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct keel_endpoint *endpoint;
};

/* The one domain of the process, opened on first use. */
struct fid_domain *fuzz_domain(void);

void station_open(struct station *station);

/* Ends all connections, so that what waits for them fails and closing does not linger. */
void station_stop(struct station *station);
void station_close(struct station *station);

void fuzz_address(struct input *input);
void fuzz_handshake(struct input *input);
void fuzz_listener(struct input *input);
void fuzz_packet(struct input *input);

#endif
