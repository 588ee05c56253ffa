/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Goes through an endpoint's peers now and then, so that nothing waits for ever on one that has
 * no connection to show its death, and so that departed ones take no memory.
 */
#ifndef KEEL_PROTO_SURVEY_H
#define KEEL_PROTO_SURVEY_H

#include "proto/types.h"

void keel_survey_start(struct keel_endpoint *endpoint);

/* An address has been removed from the address vector. */
void keel_survey_forget_address(struct keel_endpoint *endpoint, fi_addr_t address);

#endif
