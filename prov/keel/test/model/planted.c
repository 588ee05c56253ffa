/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts faults back into the provider that it once had or invites, to show that the model finds
 * them. */
#include "core/transfer.h"
#include "core/worker.h"
#include "model.h"
#include "proto/sweep.h"

static enum {
	NONE,
	REPEATS_WRITES,
	CLOSES_EARLY,
	GIVES_UP_IDLE_PEERS,
	TRUSTS_DC,
	FAULTS
} planted;

bool plant(const char *name)
{
	static const char *const names[] = {"", "repeats-writes", "closes-early",
					    "gives-up-idle-peers", "trusts-dc"};

	for (planted = REPEATS_WRITES; planted < FAULTS; planted++)
		if (!strcmp(name, names[planted]))
			return true;
	return false;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* A write that was not acknowledged starts again, whatever has landed. */
WRAP(keel_pipeline_rewind_writes);
bool __wrap_keel_pipeline_rewind_writes(struct keel_peer *peer, struct keel_receipt receipt)
{
	return __real_keel_pipeline_rewind_writes(
		peer, planted == REPEATS_WRITES ? (struct keel_receipt){0} : receipt);
}

/* A close waits for the peer's adapter only as long as courtesy demands. */
WRAP(keel_peer_shut_down);
bool __wrap_keel_peer_shut_down(struct keel_peer *peer, bool courteous)
{
	return __real_keel_peer_shut_down(peer, courteous) ||
	       (planted == CLOSES_EARLY && !courteous);
}

/* Silence for the whole timeout ends a peer, even if nothing needs it. */
WRAP(keel_sweep_need_for);
enum keel_need __wrap_keel_sweep_need_for(struct keel_peer *peer, bool exact)
{
	return planted == GIVES_UP_IDLE_PEERS ? KEEL_NEED_OPERATION
					      : __real_keel_sweep_need_for(peer, exact);
}

/* A packet that a DC target has taken counts as delivered, as it would on RC. */
WRAP(keel_session_is_in_doubt);
bool __wrap_keel_session_is_in_doubt(struct keel_peer *peer)
{
	return __real_keel_session_is_in_doubt(peer) && planted != TRUSTS_DC;
}

// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
