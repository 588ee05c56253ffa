/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A test transport that takes the place of the adapters, for one endpoint. Its peers are no
 * processes: each answers handshakes, and sends back every packet that it gets.
 */
#ifndef KEEL_SCALE_ECHO_H
#define KEEL_SCALE_ECHO_H

#include "transport/address.h"

/* Before the domain is opened. */
void echo_create_peers(size_t count);
struct keel_address echo_address(size_t peer);

#endif
