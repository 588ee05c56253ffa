/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's share of each adapter: queues, bounce buffers and queue pairs. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/pinned.h"
#include "link/rc/rc.h"
#include "link/rc/send.h"

/* Bounce buffers come in slabs. */
#define SLAB_BUFFERS 64U

#define SHORTAGE_INTERVAL (10 * KEEL_MILLISECOND)

static struct keel_link_peer nobody = {.rc.qp_number = KEEL_RC_NO_QP};

static size_t slab_size(const struct keel_rc *rc)
{
	return (size_t)rc->slab_buffers * KEEL_RC_BUFFER_SIZE;
}

/* The adapter writes into a bounce buffer that stands in for a small read's target. */
static bool register_slab(struct keel_rc_rail *rail, size_t index)
{
	struct keel_rc *rc = &rail->link->rc;

	rail->slabs[index] = keel_pages_register(rail->queues.adapter, rc->slabs[index],
						 slab_size(rc), IBV_ACCESS_LOCAL_WRITE);
	return rail->slabs[index];
}

static void deregister_slab(struct keel_rc_rail *rail, size_t index)
{
	if (rail->slabs[index])
		ibv_dereg_mr(rail->slabs[index]);
	rail->slabs[index] = NULL;
}

/* A rail on a dead adapter stays, for its counters and in case the adapter comes back. */
static bool is_working(const struct keel_rc_rail *rail)
{
	return rail && !rail->queues.adapter->dead;
}

static bool add_slab(struct keel_rc *rc)
{
	size_t index = rc->slab_count;
	bool registered;
	int error;

	rc->slabs[index] = keel_pages_map(slab_size(rc));
	registered = rc->slabs[index];
	for (size_t i = 0; i < count_of(rc->rails) && registered; i++)
		registered = !is_working(rc->rails[i]) ||
			     (register_slab(rc->rails[i], index) &&
			      keel_queues_have_headroom(&rc->rails[i]->queues));
	if (!registered) {
		error = errno;
		for (size_t i = 0; i < count_of(rc->rails); i++)
			if (rc->rails[i])
				deregister_slab(rc->rails[i], index);
		keel_pages_unmap(rc->slabs[index], slab_size(rc));
		errno = error;
		return false;
	}
	for (size_t i = (size_t)rc->slab_buffers; i--;) {
		struct keel_rc_packet *packet =
			(void *)((uint8_t *)rc->slabs[index] + i * KEEL_RC_BUFFER_SIZE);

		packet->slab = index;
		keel_pool_put(&rc->bounce_buffers, packet);
	}
	rc->slab_count++;
	rc->plentiful_bounces = rc->slab_count * rc->scarce_bounces;
	return true;
}

static void urge_holders(struct keel_link *link)
{
	struct keel_link_peer *peer;

	LL_FOREACH(link->peers, peer) {
		if (!peer->rc.bounces)
			continue;
		/* One that fell silent while nothing needed it must now answer, or be given up. */
		if (peer->rc.state != KEEL_RC_CONNECTED && !link->rc.bounce_buffers.free)
			keel_link_need(peer);
		else
			keel_link_urge(peer);
	}
}

/*
 * Peers that do not poll must not hold all the buffers. So the last quarter is only for
 * connections that have none on its way back, one buffer each, and the holders are urged.
 */
bool keel_rc_find_bounce(struct keel_link *link, const struct keel_rc_connection *connection)
{
	KEEL_UNCANCELLABLE;
	struct keel_rc *rc = &link->rc;

	if (keel_now() >= rc->slab_retry_time) {
		if (rc->slab_count < KEEL_RC_MAX_SLABS &&
		    (add_slab(rc) || (keel_is_shortage(errno) &&
				      keel_registry_shed(&link->domain->registry) && add_slab(rc))))
			return true;
		rc->slab_retry_time = keel_now() + KEEL_SECOND;
		urge_holders(link);
	}
	return rc->bounce_buffers.free && !keel_rc_has_asked(connection) && !connection->bulks;
}

static void completions_readable(struct keel_watch *watch)
{
	struct keel_rc_rail *rail = container_of(watch, struct keel_rc_rail, completions);

	keel_queues_take_event(&rail->queues);
}

/* The SRQ's limit event only feeds a counter: buffers are posted again without it. */
static void watch_for_shortage(struct keel_timer *timer)
{
	struct keel_rc_rail *rail = container_of(timer, struct keel_rc_rail, shortage_timer);

	ibv_modify_srq(rail->queues.srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT);
}

void keel_rc_count_shortage(struct keel_rc_rail *rail)
{
	rail->link->stats.rnr_stalls++;
	keel_timer_start(keel_link_service(rail->link), &rail->shortage_timer, SHORTAGE_INTERVAL);
}

static void close_rail(struct keel_rc_rail *rail)
{
	rail->link->rc.rails[rail->queues.adapter->index] = NULL;
	keel_timer_cancel(keel_link_service(rail->link), &rail->shortage_timer);
	keel_service_unwatch(keel_link_service(rail->link), &rail->completions);
	for (size_t i = 0; i < KEEL_RC_MAX_SLABS; i++)
		deregister_slab(rail, i);
	keel_queues_close(&rail->queues);
	keel_map_destroy(&rail->connections);
	free(rail);
}

static int attach_slabs(struct keel_rc_rail *rail, unsigned int halvings)
{
	struct keel_rc *rc = &rail->link->rc;

	if (!rc->slab_count) {
		rc->slab_buffers = MAX(SLAB_BUFFERS >> halvings, KEEL_FEWEST_BUFFERS);
		rc->scarce_bounces = rc->slab_buffers / 4 * 3;
		return add_slab(rc) ? 0 : -errno;
	}
	for (size_t i = 0; i < rc->slab_count; i++)
		if (!rail->slabs[i] && !register_slab(rail, i))
			return -errno;
	return 0;
}

static int open_rail(struct keel_link *link, const struct keel_port *port, unsigned int halvings)
{
	struct keel_link_domain *domain = link->domain;
	struct keel_queues_shape shape = {domain->params.srq_size, KEEL_RC_BUFFER_SIZE,
					  &link->stats.srq_refills, domain->params.force_verbs,
					  halvings};
	struct keel_rc_rail *rail = calloc(1, sizeof(*rail));
	int result = rail ? keel_queues_open(&rail->queues, port, &shape) : -FI_ENOMEM;

	if (result) {
		free(rail);
		return result;
	}
	rail->link = link;
	rail->completions = (struct keel_watch){rail->queues.channel->fd, completions_readable};
	keel_map_init(&rail->connections);
	for (size_t i = 0; i < KEEL_RC_RECENT; i++)
		rail->recent[i] = &nobody;
	link->rc.rails[port->adapter->index] = rail;
	result = keel_service_watch(&domain->service, &rail->completions);
	if (!result)
		result = attach_slabs(rail, halvings);
	if (result)
		close_rail(rail);
	return result;
}

/* Where locked memory is short, the cache gives way first, and then everything is halved. */
int keel_rc_open_rail(struct keel_link *link, const struct keel_port *port)
{
	size_t most_buffers = MAX(link->domain->params.srq_size, SLAB_BUFFERS);
	struct keel_rc_rail *rail = link->rc.rails[port->adapter->index];
	unsigned int halvings = 0;
	int result;

	/* Slabs may have been added while its adapter did not answer. */
	if (rail)
		return attach_slabs(rail, 0);
	while ((result = open_rail(link, port, halvings))) {
		if (keel_is_shortage(-result) && keel_registry_shed(&link->domain->registry))
			continue;
		if (!keel_is_shortage(-result) || most_buffers >> halvings <= KEEL_FEWEST_BUFFERS)
			return result;
		halvings++;
	}
	link->stats.queue_halvings += halvings;
	if (halvings)
		KEEL_INFO("locked memory is short: the queues on %s have 1/%u of their size\n",
			  port->adapter->name, 1U << halvings);
	return 0;
}

void keel_rc_close_rails(struct keel_link *link)
{
	struct keel_rc *rc = &link->rc;

	for (size_t i = 0; i < count_of(rc->rails); i++)
		if (rc->rails[i])
			close_rail(rc->rails[i]);
	for (size_t i = 0; i < rc->slab_count; i++)
		keel_pages_unmap(rc->slabs[i], slab_size(rc));
}

/* A job that stays on one node never pays for polling an adapter. */
static void start_polling(struct keel_link *link, struct keel_rc_rail *rail)
{
	if (rail->polled)
		return;
	rail->polled = true;
	rail->shortage_timer.expired = watch_for_shortage;
	watch_for_shortage(&rail->shortage_timer);
	if (link->rc.primary) {
		link->attention |= KEEL_ATTEND_RAILS;
		return;
	}
	link->rc.primary = rail;
	link->quick_driver = rail->queues.driver;
	if (rail->queues.driver != KEEL_DRIVER_VERBS)
		link->quick_queues = &rail->queues.direct;
	else
		link->attention |= KEEL_ATTEND_VERBS;
}

int keel_rc_create_qp(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;
	const struct keel_port *port = keel_rc_port_of(peer)->datagrams.port;
	int result = keel_rc_open_rail(peer->link, port);
	struct keel_rc_rail *rail = peer->link->rc.rails[port->adapter->index];

	if (result)
		return result;
	if (!keel_map_reserve(&rail->connections, rail->connections.count + 1))
		return -FI_ENOMEM;
	result = keel_qp_create(&rail->queues, &connection->qp, port, peer);
	if (keel_is_shortage(-result) && keel_registry_shed(&peer->link->domain->registry))
		result = keel_qp_create(&rail->queues, &connection->qp, port, peer);
	if (result)
		return result;
	connection->qp_number = connection->qp.verbs->qp_num;
	keel_map_put(&rail->connections, connection->qp_number, peer);
	keel_rc_count_qp(peer, true);
	connection->rail = rail;
	connection->carried = connection->stopped = connection->timed_out = false;
	connection->has_failed_request = false;
	connection->optional_start = connection->optional_end = connection->qp_epoch = 0;
	peer->path =
		rail->queues.driver == KEEL_DRIVER_MLX5 ? FI_KEEL_PATH_MLX5 : FI_KEEL_PATH_VERBS;
	start_polling(peer->link, rail);
	return 0;
}

void keel_rc_destroy_qp(struct keel_link_peer *peer)
{
	struct keel_rc_connection *connection = &peer->rc;

	if (!connection->qp.verbs)
		return;
	connection->rail->recent[connection->qp_number % KEEL_RC_RECENT] = &nobody;
	keel_map_remove(&connection->rail->connections, connection->qp_number);
	keel_qp_destroy(&connection->rail->queues, &connection->qp);
	keel_rc_count_qp(peer, false);
}
