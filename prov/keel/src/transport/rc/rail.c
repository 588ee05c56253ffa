/* SPDX-License-Identifier: BSD-2-Clause */
/* An interface's share of each adapter: its CQ and SRQ, and the bounce buffers' registrations. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "hca/driver.h"
#include "hca/pinned.h"
#include "hca/srq.h"
#include "transport/rc/rc.h"

#define SLAB_BUFFERS 64U
#define FLUSH_PAGE_SIZE 4096

#define SRQ_LIMIT_INTERVAL (10 * KEEL_MILLISECOND)

struct keel_lane keel_rc_no_lane = {.rc.qp_number = KEEL_RC_NO_QP};

static size_t slab_size(const struct keel_rc *rc)
{
	return (size_t)rc->slab_buffers * KEEL_BUFFER_SIZE;
}

/* The adapter writes into a bounce buffer that stands in for a small read's target. */
static bool register_slab(struct keel_rc_rail *rail, size_t index)
{
	struct keel_rc *rc = &rail->interface->rc;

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

/* A rail on a dead adapter stays, in case the adapter comes back. Its lanes go soon. */
static bool may_send(const struct keel_rc_rail *rail)
{
	return rail && (!rail->queues.adapter->dead || rail->lanes.count);
}

static bool add_slab(struct keel_interface *interface)
{
	struct keel_rc *rc = &interface->rc;
	size_t index = rc->slab_count;
	bool registered;
	int error;

	rc->slabs[index] = keel_pages_map(slab_size(rc));
	registered = rc->slabs[index];
	for (size_t i = 0; i < count_of(rc->rails) && registered; i++)
		registered = !may_send(rc->rails[i]) ||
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
	keel_bounce_add_slab(&interface->bounce, rc->slabs[index], index, rc->slab_buffers);
	rc->slab_count++;
	return true;
}

bool keel_rc_add_bounce_slab(struct keel_interface *interface)
{
	KEEL_UNCANCELLABLE;

	return interface->rc.slab_count < KEEL_RC_MAX_SLABS &&
	       (add_slab(interface) ||
		(keel_is_shortage(errno) && keel_mr_cache_flush(&interface->resources->mr_cache) &&
		 add_slab(interface)));
}

static void completions_readable(struct keel_watch *watch)
{
	struct keel_rc_rail *rail = container_of(watch, struct keel_rc_rail, completions);

	keel_queues_take_event(&rail->queues);
}

static void arm_srq_limit(struct keel_timer *timer)
{
	keel_srq_arm(&container_of(timer, struct keel_rc_rail, srq_limit_timer)->queues);
}

void keel_rc_srq_ran_low(struct keel_rc_rail *rail)
{
	enum keel_srq_news news = keel_srq_limit_reached(&rail->queues);

	rail->interface->stats.rnr_stalls += news == KEEL_SRQ_RAN_OUT;
	rail->interface->stats.srq_growths += news == KEEL_SRQ_GREW;
	keel_timer_start(keel_interface_service(rail->interface), &rail->srq_limit_timer,
			 SRQ_LIMIT_INTERVAL);
}

static void close_rail(struct keel_rc_rail *rail)
{
	rail->interface->rc.rails[rail->queues.adapter->index] = NULL;
	keel_timer_cancel(keel_interface_service(rail->interface), &rail->srq_limit_timer);
	keel_service_unwatch(keel_interface_service(rail->interface), &rail->completions);
	for (size_t i = 0; i < KEEL_RC_MAX_SLABS; i++)
		deregister_slab(rail, i);
	if (rail->flush_page) {
		void *page = rail->flush_page->addr;

		ibv_dereg_mr(rail->flush_page);
		keel_pages_unmap(page, FLUSH_PAGE_SIZE);
	}
	keel_queues_close(&rail->queues);
	keel_map_destroy(&rail->lanes);
	free(rail);
}

static int attach_slabs(struct keel_rc_rail *rail, unsigned int halvings)
{
	struct keel_rc *rc = &rail->interface->rc;

	if (!rc->slab_count) {
		rc->slab_buffers = MAX(SLAB_BUFFERS >> halvings, KEEL_FEWEST_BUFFERS);
		return add_slab(rail->interface) ? 0 : -errno;
	}
	for (size_t i = 0; i < rc->slab_count; i++)
		if (!rail->slabs[i] && !register_slab(rail, i))
			return -errno;
	return 0;
}

static int open_rail(struct keel_interface *interface, const struct keel_port *port,
		     unsigned int halvings)
{
	struct keel_resources *resources = interface->resources;
	struct keel_queues_attr attr = {
		resources->params.srq_size,    KEEL_BUFFER_SIZE, &interface->stats.srq_refills,
		resources->params.force_verbs, halvings,	 resources->params.send_window};
	struct keel_rc_rail *rail = calloc(1, sizeof(*rail));
	int result = rail ? keel_queues_open(&rail->queues, port, &attr) : -FI_ENOMEM;

	if (result) {
		free(rail);
		return result;
	}
	rail->interface = interface;
	rail->senders = &interface->dc.senders[port->adapter->index];
	rail->idle_cq_slots = rail->queues.cq_slots;
	rail->completions = (struct keel_watch){rail->queues.channel->fd, completions_readable};
	keel_map_init(&rail->lanes);
	for (size_t i = 0; i < KEEL_RC_CACHED_LANES; i++)
		rail->cached[i] = &keel_rc_no_lane;
	interface->rc.rails[port->adapter->index] = rail;
	result = keel_service_watch(&resources->service, &rail->completions);
	if (!result)
		result = attach_slabs(rail, halvings);
	if (result)
		close_rail(rail);
	return result;
}

/* Where locked memory is short, the cache gives way first, and then everything is halved. */
int keel_rc_open_rail(struct keel_interface *interface, const struct keel_port *port)
{
	size_t most_buffers =
		MAX(keel_first_buffers(interface->resources->params.srq_size), SLAB_BUFFERS);
	struct keel_rc_rail *rail = interface->rc.rails[port->adapter->index];
	unsigned int halvings = 0;
	int result;

	/* Slabs may have been added while its adapter did not answer. */
	if (rail)
		return attach_slabs(rail, 0);
	while ((result = open_rail(interface, port, halvings))) {
		if (keel_is_shortage(-result) &&
		    keel_mr_cache_flush(&interface->resources->mr_cache))
			continue;
		if (!keel_is_shortage(-result) || most_buffers >> halvings <= KEEL_FEWEST_BUFFERS)
			return result;
		halvings++;
	}
	interface->stats.queue_halvings += halvings;
	if (halvings)
		KEEL_INFO("locked memory is short: the queues on %s have 1/%u of their size\n",
			  port->adapter->name, 1U << halvings);
	return 0;
}

void keel_rc_close_rails(struct keel_interface *interface)
{
	struct keel_rc *rc = &interface->rc;

	for (size_t i = 0; i < count_of(rc->rails); i++)
		if (rc->rails[i])
			close_rail(rc->rails[i]);
	for (size_t i = 0; i < rc->slab_count; i++)
		keel_pages_unmap(rc->slabs[i], slab_size(rc));
}

/* Peers may read the page, so it holds nothing else. */
int keel_rc_open_flush_page(struct keel_rc_rail *rail)
{
	void *page;
	int error;

	if (rail->flush_page)
		return 0;
	page = keel_pages_map(FLUSH_PAGE_SIZE);
	if (page)
		rail->flush_page =
			keel_pages_register(rail->queues.adapter, page, FLUSH_PAGE_SIZE,
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	if (rail->flush_page)
		return 0;
	error = errno;
	keel_pages_unmap(page, FLUSH_PAGE_SIZE);
	return -error;
}

static void set_polled(struct keel_rc_rail *rail, bool polled)
{
	struct keel_interface *interface = rail->interface;
	const struct keel_rc_rail *primary = interface->rc.primary;
	unsigned int bit = 1U << rail->queues.adapter->index, others = 0;

	interface->polled[rail->queues.driver] &= ~bit;
	interface->polled[rail->queues.driver] |= polled ? bit : 0;
	interface->rc.polled_for_bulk &= ~bit;
	interface->rc.polled_for_bulk |= polled && !rail->has_packets ? bit : 0;
	for (size_t i = 0; i < count_of(interface->polled); i++)
		others |= interface->polled[i];
	if (primary && primary->queues.driver != KEEL_DRIVER_VERBS)
		others &= ~(1U << primary->queues.adapter->index);
	interface->pending &= ~KEEL_PENDING_RAILS;
	interface->pending |= others ? KEEL_PENDING_RAILS : 0;
}

/* A job that stays on one node never pays for polling an adapter. */
void keel_rc_start_polling(struct keel_rc_rail *rail)
{
	struct keel_interface *interface = rail->interface;

	keel_srq_arm(&rail->queues);
	if (rail->has_packets)
		return;
	rail->has_packets = true;
	rail->srq_limit_timer.expired = arm_srq_limit;
	if (!interface->rc.primary && rail->queues.driver != KEEL_DRIVER_VERBS) {
		interface->fast_source = (enum keel_source)rail->queues.driver;
		interface->fast_queues = &rail->queues.direct;
	}
	if (!interface->rc.primary)
		interface->rc.primary = rail;
	set_polled(rail, true);
}

void keel_rc_poll_while_busy(struct keel_rc_rail *rail)
{
	if (!(rail->interface->rc.polled_for_bulk & 1U << rail->queues.adapter->index))
		set_polled(rail, true);
}

void keel_rc_tick(struct keel_interface *interface)
{
	for (size_t i = 0; i < KEEL_MAX_PORTS; i++) {
		struct keel_rc_rail *rail = interface->rc.rails[i];

		if ((interface->rc.polled_for_bulk & 1U << i) &&
		    rail->queues.cq_slots == rail->idle_cq_slots &&
		    !keel_driver_has_wc(rail->queues.driver, &rail->queues))
			set_polled(rail, false);
	}
}
