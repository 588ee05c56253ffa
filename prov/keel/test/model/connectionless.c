/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The test transport's connectionless lanes. As with DC, a port's target takes any packet whatever
 * has become of its lane, however late, and a lane may have to wait before it can post.
 */
#include "lanes.h"

#define NUMBER_BITS 8

static struct keel_transport connectionless;
static const struct keel_transport *connected;
static uint32_t targets[MOST_NODES * MOST_ADAPTERS]; /* how many each port has lost */
static uint32_t lanes_opened;

bool connectionless_target_answers(const struct route *route)
{
	return node_at(route->to)->interface && route->remote_number == targets[route->to];
}

void connectionless_fail_port(int port)
{
	targets[port]++;
	for (struct qp *qp = qps; qp < qps + MOST_QPS; qp++)
		if (qp->parked_id && qp->route.from == port)
			qp->state = FAILED;
}

struct qp *connectionless_receiver(uint32_t sender_id)
{
	struct qp *qp = &qps[sender_id % (1 << NUMBER_BITS)];

	return sender_id && qp->sender_id == sender_id ? qp : NULL;
}

static void probe(struct keel_lane *lane)
{
	struct qp *qp = lane->state;

	qp->probe_due = !lane->transport->has_room(lane);
	if (!qp->probe_due)
		lanes_post(lane, (struct request){GUARD, .optional = true, .signalled = true});
}

static uint16_t post_flush(struct keel_lane *lane)
{
	return lanes_post(lane, (struct request){GUARD, .signalled = true});
}

static void get_initiator(struct keel_timer *event)
{
	struct qp *qp = container_of(event, struct qp, wait);

	if (qp->probe_due)
		probe(qp->lane);
	qp->lane->interface->woken = true;
	keel_interface_notify(qp->lane->interface);
}

void connectionless_went_idle(struct qp *qp)
{
	if (qp->probe_due)
		probe(qp->lane);
	if (qp->reaped == qp->posted && qp->state == CONNECTED && one_in(4))
		event_start(&qp->wait, random_time(KEEL_MICROSECOND, 16 * KEEL_MILLISECOND));
}

static unsigned int version(const struct keel_interface *interface, unsigned int port KEEL_UNUSED)
{
	return ((const struct node *)interface->state)->dc_version;
}

static int lane_open(struct keel_lane *lane)
{
	struct node *node = lane->interface->state;
	struct qp *qp;
	int result;

	if (node->dc_is_broken) {
		node->dc_version = 0;
		return -EOPNOTSUPP;
	}
	result = connected->lane_open(lane);
	if (result)
		return result;
	qp = lane->state;
	qp->wait.expired = get_initiator;
	lanes_opened = lanes_opened % (UINT32_MAX >> NUMBER_BITS) + 1;
	lane->sender_id = qp->sender_id = lanes_opened << NUMBER_BITS | qp->route.number;
	lane->address = (struct keel_lane_address){.qp_number = targets[qp->route.from]};
	return 0;
}

static int lane_connect(struct keel_lane *lane, const struct keel_lane_address *theirs)
{
	((struct qp *)lane->state)->route.sender_id = lane->remote_sender_id;
	return lane->remote_sender_id ? connected->lane_connect(lane, theirs) : -EINVAL;
}

static enum keel_flush lane_flush(struct keel_lane *lane, uint32_t *expected_psn)
{
	struct qp *qp = lane->state;
	enum keel_flush result = KEEL_FLUSH_DONE;

	event_cancel(&qp->wait);
	qp->probe_due = false;
	if (qp->reaped != qp->posted || qp->flushing)
		result = connected->lane_flush(lane, expected_psn);
	*expected_psn = 0;
	return result;
}

static uint32_t next_psn(const struct keel_lane *lane KEEL_UNUSED)
{
	return 0;
}

static bool lane_park(struct keel_lane *lane, union keel_parked_lane *parked)
{
	struct qp *qp = lane->state;

	if (qp->reaped != qp->posted && !qp->requests[(qp->posted - 1) % SEND_QUEUE].signalled)
		probe(lane);
	if (qp->reaped != qp->posted || qp->probe_due)
		return false;
	event_cancel(&qp->wait);
	qp->parked_id = lane->remote->address.id;
	qp->lane = NULL;
	parked->state = qp;
	return true;
}

static bool lane_resume(struct keel_lane *lane, const union keel_parked_lane *parked)
{
	struct qp *qp = lane->state = parked->state;

	lane->datapath = KEEL_DATAPATH_TABLE;
	qp->lane = lane;
	qp->parked_id = 0;
	return qp->state != FAILED;
}

void connectionless_add_to(struct keel_transport *transport)
{
	connected = transport;
	connectionless = *transport;
	connectionless.version = version;
	connectionless.lane_open = lane_open;
	connectionless.lane_connect = lane_connect;
	connectionless.lane_flush = lane_flush;
	connectionless.lane_park = lane_park;
	connectionless.lane_resume = lane_resume;
	connectionless.probe = probe;
	connectionless.post_flush = post_flush;
	connectionless.next_psn = next_psn;
	transport->connectionless = &connectionless;
}
