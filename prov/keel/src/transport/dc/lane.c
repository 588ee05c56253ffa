/* SPDX-License-Identifier: BSD-2-Clause */
/* A DC lane: its life, and the requests that are not on the fast path. */
#include "base/clock.h"
#include "transport/dc/fast.h"
#include "transport/rc/rc.h"

static unsigned int version(const struct keel_interface *interface, unsigned int port)
{
	const struct keel_adapter *adapter = interface->ports[port]->adapter;

	if (interface->resources->params.force_verbs ||
	    keel_now() < interface->dc.ports[port].rests_until ||
	    keel_dc_senders_are_full(&interface->dc.senders[adapter->index]))
		return 0;
	return keel_dc_version(adapter);
}

static void attach(struct keel_lane *lane)
{
	struct keel_dc_port *port = &lane->interface->dc.ports[lane->ports.local];

	lane->dc = (struct keel_dc_lane){.rc = {.rail = port->rail, .qp_number = KEEL_RC_NO_QP},
					 .port = port,
					 .route.generation = port->generation};
	lane->datapath = KEEL_DATAPATH_DC;
}

static int lane_open(struct keel_lane *lane)
{
	struct keel_resources *resources = lane->interface->resources;
	struct keel_adapter *adapter = keel_lane_port(lane)->adapter;
	struct keel_dc_lane *dc = &lane->dc;
	uint64_t start = keel_now();
	int result;

	if (!keel_rc_takes_commands(resources, adapter))
		return -ENODEV;
	result = keel_dc_open_port(lane->interface, lane->ports.local);
	if (!result) {
		attach(lane);
		result = keel_dc_add_sender(lane);
	}
	keel_rc_command_returned(resources, adapter, -result, start);
	if (result)
		return result;
	lane->sender_id = dc->route.sender_id;
	lane->address = (struct keel_lane_address){
		dc->port->target->qp_num, 0, (uintptr_t)&dc->guard->ours, keel_dc_guard_rkey(lane)};
	dc->rc.rail->in_use = true;
	dc->rc.rail->queues.senders++;
	keel_rc_start_polling(dc->rc.rail);
	return 0;
}

/* The handshake has just used the same address handle, so it is in the cache. */
static int lane_connect(struct keel_lane *lane, const struct keel_lane_address *theirs)
{
	struct keel_datagram_port *datagrams =
		&lane->interface->rc.ports[lane->ports.local].datagrams;
	struct keel_dc_route *route = &lane->dc.route;
	struct ibv_ah *handle;

	if (!lane->remote_sender_id)
		return -EINVAL;
	handle = keel_datagram_handle(datagrams, &lane->ports.contact.port_address);
	if (!handle)
		return -EAGAIN;
	route->guard_address = theirs->flush_address;
	route->guard_rkey = theirs->flush_rkey;
	lane->dc.guard->theirs = lane->remote_sender_id;
	return keel_dc_set_address(&route->address, handle, lane->remote->address.id,
				   theirs->qp_number, lane->remote_sender_id);
}

/* Stopping the initiator ends the reads. Packets may still land, but nothing is ever written. */
static enum keel_flush lane_flush(struct keel_lane *lane, uint32_t *expected_psn)
{
	*expected_psn = 0;
	if (lane->rc.qp.tail != lane->rc.qp.head || lane->rc.flush_deadline)
		return keel_rc_stop_lane(lane);
	keel_dc_give_back(lane);
	return KEEL_FLUSH_DONE;
}

static void lane_close(struct keel_lane *lane)
{
	keel_dc_give_back(lane);
	keel_dc_remove_sender(lane);
	lane->rc.rail->queues.senders--;
}

static bool lane_park(struct keel_lane *lane, union keel_parked_lane *parked)
{
	const struct keel_qp *qp = &lane->rc.qp;

	if (qp->signalled != qp->head)
		keel_dc_probe(lane);
	if (qp->tail != qp->head || lane->dc.probe_due)
		return false;
	keel_dc_give_back(lane);
	keel_dc_park_sender(lane);
	parked->dc = lane->dc.route;
	return true;
}

static bool lane_resume(struct keel_lane *lane, const union keel_parked_lane *parked)
{
	attach(lane);
	lane->dc.route = parked->dc;
	keel_dc_resume_sender(lane);
	return lane->dc.route.generation == lane->dc.port->generation;
}

static uint32_t next_psn(const struct keel_lane *lane KEEL_UNUSED)
{
	return 0;
}

static bool post_control(struct keel_lane *lane, struct keel_header header, bool optional)
{
	_Alignas(16) uint8_t frame[KEEL_MLX5_BLOCK] = {0};
	struct keel_dc_lane *dc = &lane->dc;
	enum keel_signal signal;

	if (!keel_dc_may_post(lane) || !keel_dc_has_spare_room(dc))
		return false;
	if (optional)
		keel_rc_mark_optional(&dc->rc, KEEL_DC_SHORT_SLOTS);
	memcpy(frame + KEEL_INLINE_HEADROOM, &header, sizeof(header));
	signal = keel_dc_count_post(dc);
	keel_dc_send_inline(&dc->rc.rail->queues, &dc->rc.qp, &dc->route.address, frame,
			    sizeof(header),
			    header.type == KEEL_SESSION_DREQ ? KEEL_SIGNAL_ALWAYS : signal);
	return true;
}

static uint16_t post_read(struct keel_lane *lane, struct keel_transfer *transfer, uint32_t length,
			  uint32_t rkey)
{
	struct keel_rdma read = keel_rc_next_request(lane, transfer, length, rkey);
	struct keel_dc_lane *dc = &lane->dc;

	/* A long read takes as much of the lane's turn as the packets that it stands for. */
	dc->posts += howmany(length, KEEL_MAX_PAYLOAD);
	keel_dc_read(&dc->rc.rail->queues, &dc->rc.qp, &dc->route.address, &read, false);
	return dc->rc.qp.head;
}

static uint16_t post_flush(struct keel_lane *lane)
{
	keel_dc_read_guard(&lane->dc, true);
	return lane->rc.qp.head;
}

const struct keel_transport keel_dc_transport = {
	.version = version,
	.lane_open = lane_open,
	.lane_connect = lane_connect,
	.lane_flush = lane_flush,
	.lane_close = lane_close,
	.lane_park = lane_park,
	.lane_resume = lane_resume,
	.backlog = keel_rc_backlog,
	.probe = keel_dc_probe,
	.delivery = keel_rc_delivery,
	.next_psn = next_psn,
	.post_control = post_control,
	.post_rdma = post_read,
	.post_flush = post_flush,
};
