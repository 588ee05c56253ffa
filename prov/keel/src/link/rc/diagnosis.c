/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells an operator what happened to a connection, and where to look. */
#include "base/clock.h"
#include "link/rc/rc.h"

void keel_rc_report_recovery(struct keel_link_peer *peer, const char *after)
{
	char ours[KEEL_PEER_TEXT_SIZE], theirs[KEEL_PEER_TEXT_SIZE];

	keel_report("%s reconnected to %s after: %s", keel_link_self_text(peer, ours),
		    keel_link_peer_text(peer, theirs), after);
}

static const char *likely_cause(const struct keel_link_peer *peer)
{
	const struct keel_rc_connection *connection = &peer->rc;

	if (!keel_rc_has_usable_path(peer))
		return "no port here that could reach it is up; check this node's cables and "
		       "adapters with ibstat";

	if (!peer->identity.pid)
		return "it has exited, or the two are not on one fabric or partition; check that "
		       "it runs, and compare ibstat on both nodes";
	if (connection->futile_since && connection->futile_recoveries > 1)
		return "handshakes pass but data does not; check for a switch with a smaller MTU "
		       "(FI_KEEL_MTU) and for port errors";
	return "it has died, or the path to it is down; check that it still runs and its node's "
	       "kernel log, then the cables and switches between the two";
}

void keel_rc_explain_silence(struct keel_link_peer *peer, uint64_t since)
{
	const struct keel_rc_connection *connection = &peer->rc;

	keel_link_explain(
		peer, "no answer for %ju s%s%s; it %s. Likely cause: %s",
		(uintmax_t)((keel_now() - since) / KEEL_SECOND),
		connection->fault ? " after: " : "", connection->fault ? connection->fault : "",
		peer->identity.pid ? "had answered before" : "never answered", likely_cause(peer));
}

void keel_rc_name_awaited(struct keel_link_peer *peer)
{
	char ours[KEEL_PEER_TEXT_SIZE], theirs[KEEL_PEER_TEXT_SIZE];

	keel_report("%s waits for a message from %s, which has not answered for %zu s; it may be "
		    "stopped, not started yet or gone, and the receive stays posted",
		    keel_link_self_text(peer, ours), keel_link_peer_text(peer, theirs),
		    peer->link->domain->params.peer_timeout);
}
