/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A provider key holds the rkeys for its owner's first two adapters. A peer whose lane ends on
 * another asks for that rkey with its second access, and keeps the last few that it has got.
 */
#ifndef KEEL_PROTO_RKEY_H
#define KEEL_PROTO_RKEY_H

#include "proto/reply.h"

keel_handler keel_rkey_arrived;

/* The one that has been fetched for the adapter on which the peer's lane ends, or 0. */
uint32_t keel_rkey_find(const struct keel_endpoint_peer *peer, uint64_t key);

/* For an access that goes by packets as it lacks an rkey: whether it is to ask for one. */
bool keel_rkey_is_wanted(struct keel_endpoint_peer *peer, uint64_t key);

/* After a refusal. True if an rkey had been fetched, which may have been that of an older region.
 */
bool keel_rkey_forget(struct keel_endpoint_peer *peer, uint64_t key);

/* Answers a peer that has asked, if the region can be registered with its lane's adapter. */
void keel_rkey_send(struct keel_endpoint *endpoint, struct keel_endpoint_peer *peer, uint64_t key);

#endif
