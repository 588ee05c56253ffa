/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/worker.h"

#include <limits.h>
#include <unistd.h>

#include "core/admission.h"
#include "core/cm.h"
#include "core/parking.h"
#include "core/policy.h"
#include "core/scheduler.h"
#include "core/stripe.h"
#include "core/table.h"
#include "hca/direct.h"
#include "transport/shm/shm.h"

static void settle_doubt(struct keel_peer *peer)
{
	if (peer->session.open)
		keel_peer_collect_acks(peer);
	else if (peer->cm.state == KEEL_CM_DISCONNECTED)
		keel_cm_raise(peer, KEEL_CM_NEED);
}

/* Connectionless lanes are many, so only those that something waits for are probed. */
static bool is_worth_a_probe(struct keel_peer *peer)
{
	if (peer->cm.state != KEEL_CM_CONNECTED && peer->cm.state != KEEL_CM_DREQ_SENT)
		return false;
	if (peer->lane.connectionless && !peer->session.retransmit &&
	    keel_peer_worker(peer)->owner->need_for(peer, false) == KEEL_NEED_NONE)
		return false;
	return peer->session.received == peer->liveness.received_at_probe;
}

/* An idle lane never notices by itself that its peer, or its adapter, is dead. */
static void probe_idle_lanes(struct keel_timer *timer)
{
	struct keel_worker *worker = container_of(timer, struct keel_worker, keepalive);
	bool awaited[KEEL_MAX_PORTS] = {false};
	struct keel_peer *peer;

	/* A shortage that has lowered the cap may be over. */
	worker->admission.max_lanes = keel_policy_max_lanes(worker);
	LL_FOREACH(worker->peers, peer) {
		struct keel_lane *lane = &peer->lane;

		if (keel_session_is_in_doubt(peer))
			settle_doubt(peer);
		if (peer->cm.state == KEEL_CM_SHM_CONNECTING ||
		    peer->cm.state == KEEL_CM_SHM_CONNECTED) {
			lane->transport->probe(lane);
		} else if (is_worth_a_probe(peer)) {
			lane->transport->probe(lane);
			awaited[lane->ports.local] = true;
		}
		KEEL_FOR_EACH_BULK_LANE(peer, bulk)
			awaited[bulk->lane.ports.local] |= !!bulk->pipeline.count;
		peer->liveness.received_at_probe = peer->session.received;
	}
	for (unsigned int port = 0; port < KEEL_MAX_PORTS; port++)
		if (awaited[port])
			worker->interface.resources->fabric->check_port(&worker->interface, port);
	keel_timer_start(keel_worker_service(worker), timer, keel_worker_probe_interval(worker));
}

static int open_transports(struct keel_interface *interface)
{
	struct keel_party *self = &interface->self;
	char host[HOST_NAME_MAX + 1] = "";
	const struct keel_context *context = &interface->context;
	int result = 0;

	if (context->index)
		self->address = keel_address_of_context(&context->first, context->index);
	else
		result = keel_address_init(&self->address);
	gethostname(host, sizeof(host) - 1);
	memcpy(self->identity.host, host, sizeof(self->identity.host) - 1);
	self->identity.pid = getpid();
	if (!result)
		result = keel_shm_transport.open(interface);
	if (result)
		return result;
	result = interface->resources->fabric->open(interface);
	if (result)
		keel_shm_transport.close(interface);
	keel_address_seal(&self->address);
	return result;
}

int keel_worker_open(struct keel_worker *worker, struct keel_resources *resources,
		     const struct keel_owner *owner, const struct keel_context *context)
{
	int result;

	*worker = (struct keel_worker){
		.interface = {.fast_queues = &keel_direct_none,
			      .resources = resources,
			      .dispatch.expired = keel_dispatch},
		.window = resources->params.send_window,
		.ack_interval_mask = resources->params.send_window / 2 - 1,
		.owner = owner,
		.keepalive.expired = probe_idle_lanes,
	};
	if (context)
		worker->interface.context = *context;
	keel_map_init(&worker->peers_by_id);
	keel_parking_init(worker);
	keel_pool_init(&worker->inline_packets,
		       offsetof(struct keel_tx_packet, frame) + KEEL_INLINE_FRAME);
	keel_pool_init(&worker->stripes, sizeof(struct keel_stripe));
	result = open_transports(&worker->interface);
	if (result)
		return result;
	worker->announcement.checksum = worker->interface.self.address.checksum;
	keel_admission_init(worker);
	probe_idle_lanes(&worker->keepalive);
	return 0;
}

void keel_worker_make_scalable(struct keel_worker *worker, size_t receive_contexts,
			       struct keel_context *context)
{
	struct keel_interface *interface = &worker->interface;
	struct keel_contact contacts[KEEL_MAX_PORTS];
	int count = keel_address_ports(&interface->self.address, contacts);

	interface->self.address.last_context = receive_contexts - 1;
	keel_address_seal(&interface->self.address);
	worker->announcement.checksum = interface->self.address.checksum;
	*context = (struct keel_context){.first = interface->self.address};
	for (int i = 0; i < count; i++)
		context->qp_numbers[interface->ports[i] - interface->resources->hca.ports] =
			contacts[i].qp_number;
}

bool keel_peer_shut_down(struct keel_peer *peer, bool courteous)
{
	if (keel_session_is_in_doubt(peer) && peer->cm.state != KEEL_CM_CONNECTED) {
		peer->liveness.undelivered = true;
		settle_doubt(peer);
	}
	keel_cm_raise(peer, KEEL_CM_SHUTDOWN);
	switch (peer->cm.state) {
	case KEEL_CM_CONNECTED:
		return false;
	case KEEL_CM_DREQ_SENT:
		return courteous || keel_now() < peer->cm.dreq_deadline
			       ? peer->lane.transport->delivery(&peer->lane) == KEEL_DELIVERED_ALL
			       : !keel_session_owes(peer);
	case KEEL_CM_DISCONNECTED:
		return !courteous || !peer->failover.has_ports;
	case KEEL_CM_DRAIN_RECONNECT:
	case KEEL_CM_DRAIN_ANSWER:
	case KEEL_CM_DRAIN_EVICT:
		return !peer->cm.could_send && !peer->liveness.undelivered;
	default:
		/* A same-node peer has mapped its ring, and reads it to the end by itself. */
		return peer->error || !peer->liveness.undelivered;
	}
}

void keel_worker_stop(struct keel_worker *worker)
{
	struct keel_peer *peer;

	worker->closing = true;
	LL_FOREACH(worker->peers, peer)
		keel_cm_raise(peer, KEEL_CM_ABORT);
}

void keel_worker_close(struct keel_worker *worker)
{
	struct keel_interface *interface = &worker->interface;

	interface->resources->fabric->close(interface);
	keel_shm_transport.close(interface);
	keel_admission_stop(worker);
	keel_timer_cancel(keel_worker_service(worker), &interface->dispatch);
	keel_timer_cancel(keel_worker_service(worker), &worker->keepalive);
	keel_timer_cancel(keel_worker_service(worker), &worker->held_back);
	keel_timer_cancel(keel_worker_service(worker), &worker->announcement.timer);
	keel_timer_cancel(keel_worker_service(worker), &worker->parking.timer);
	keel_timer_cancel(keel_worker_service(worker), &worker->parking.collection);
	keel_table_destroy(worker);
	keel_pool_destroy(&worker->inline_packets);
	keel_pool_destroy(&worker->stripes);
}

void keel_worker_arm(struct keel_worker *worker)
{
	worker->interface.resources->fabric->arm(&worker->interface);
	keel_shm_transport.arm(&worker->interface);
}
