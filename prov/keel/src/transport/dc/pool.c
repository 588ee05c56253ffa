/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lends a port's initiators to its lanes. An initiator keeps order only among its own requests, and
 * an error flushes all of them. So it serves one lane until all that lane's requests are complete.
 *
 * A peer that is dead, or stopped with its receive buffers full, keeps its initiator for as long as
 * it would keep an RC queue pair waiting. The service thread makes others in their place.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "transport/dc/fast.h"
#include "transport/rc/rc.h"

/*
 * A pool starts with one. Each takes four firmware commands, for which a hundred lanes could have
 * had their turn. So waits are put up with for a while, and then the pool grows in short steps.
 */
#define GROWTH_DELAY (50 * KEEL_MILLISECOND)
#define GROWTH_STEP 4
#define USUAL_INITIATORS 32U /* that are not stalled */
#define MOST_INITIATORS 1024U
#define SHRINK_DELAY (60 * KEEL_SECOND)

#define REVIEW_INTERVAL (2 * KEEL_MILLISECOND)
#define REVIEWS_UNTIL_STALLED 5
#define REVIEWS_UNTIL_FORFEIT 2 /* of an initiator that a lane has waited for and not used */
#define PAUSE_AFTER_REFUSAL (100 * KEEL_MILLISECOND)

static bool is_idle(const struct keel_lane *lane)
{
	return lane->rc.qp.tail == lane->rc.qp.head;
}

static bool awaits_completion(const struct keel_lane *lane)
{
	return (int16_t)(lane->rc.qp.signalled - lane->rc.qp.tail) > 0;
}

static bool is_sound(const struct keel_lane *lane)
{
	return !lane->rc.has_failed_request && !lane->rc.flush_deadline &&
	       lane->dc.initiator->generation == lane->dc.port->generation;
}

/* Send completions find their lane by the initiator's number, as they do on RC. */
static void route_completions(struct keel_rc_rail *rail, uint32_t number, struct keel_lane *lane)
{
	rail->cached[number % KEEL_RC_CACHED_LANES] = lane;
	keel_map_put(&rail->lanes, number, lane);
}

static int add_initiator(struct keel_dc_port *port)
{
	KEEL_UNCANCELLABLE;
	struct keel_rc_rail *rail = port->rail;
	struct keel_stats *stats = &rail->interface->stats;
	struct keel_dc_initiator *initiator = calloc(1, sizeof(*initiator));
	uint64_t start = keel_now();
	int result = -ENOMEM;

	if (initiator && keel_map_reserve(&rail->lanes, rail->lanes.count + 1))
		result = keel_dc_create_initiator(&rail->queues, &initiator->qp, port->hardware);
	keel_rc_command_returned(rail->interface->resources, port->hardware->adapter, -result,
				 start);
	if (result) {
		free(initiator);
		return result;
	}
	initiator->generation = port->generation;
	route_completions(rail, initiator->qp.verbs->qp_num, &keel_rc_no_lane);
	DL_PREPEND(port->free, initiator);
	port->initiator_count++;
	stats->peak_initiators = MAX(stats->peak_initiators, port->initiator_count);
	return 0;
}

static void destroy(struct keel_dc_port *port, struct keel_dc_initiator *initiator)
{
	KEEL_UNCANCELLABLE;

	keel_map_remove(&port->rail->lanes, initiator->qp.verbs->qp_num);
	keel_qp_destroy(&port->rail->queues, &initiator->qp);
	port->initiator_count--;
	free(initiator);
}

static void post_probe(struct keel_lane *lane)
{
	if (!keel_dc_has_spare_room(&lane->dc))
		return;
	lane->dc.probe_due = false;
	keel_rc_mark_optional(&lane->rc, KEEL_DC_SHORT_SLOTS);
	keel_dc_read_guard(&lane->dc, false);
}

static void lend(struct keel_dc_port *port, struct keel_lane *lane, bool waited)
{
	struct keel_dc_initiator *initiator = port->free;
	struct keel_dc_lane *dc = &lane->dc;

	DL_DELETE(port->free, initiator);
	DL_APPEND(port->lent, initiator);
	initiator->borrower = lane;
	initiator->stalled_reviews = 0;
	dc->initiator = initiator;
	dc->posts = 0;
	dc->waited = waited;
	dc->rc.qp = initiator->qp;
	dc->rc.qp_number = initiator->qp.verbs->qp_num;
	dc->rc.optional_start = dc->rc.optional_end = keel_qp_posted(&dc->rc.qp);
	route_completions(port->rail, dc->rc.qp_number, lane);
	if (dc->probe_due)
		post_probe(lane);
}

static void end_loan(struct keel_lane *lane)
{
	struct keel_dc_lane *dc = &lane->dc;
	struct keel_dc_initiator *initiator = dc->initiator;
	struct keel_dc_port *port = dc->port;
	bool serves_again = is_idle(lane) && is_sound(lane);

	DL_DELETE(port->lent, initiator);
	route_completions(port->rail, dc->rc.qp_number, &keel_rc_no_lane);
	keel_qp_end_batch(&port->rail->queues, &dc->rc.qp);
	initiator->qp = dc->rc.qp;
	dc->initiator = NULL;
	dc->rc = (struct keel_rc_lane){.rail = port->rail, .qp_number = KEEL_RC_NO_QP};
	if (serves_again)
		DL_PREPEND(port->free, initiator);
	else
		destroy(port, initiator);
}

static void stop_waiting(struct keel_dc_port *port, struct keel_lane *lane)
{
	DL_DELETE2(port->waiting, lane, dc.prev_waiting, dc.next_waiting);
	lane->dc.prev_waiting = NULL;
	port->waiting_count--;
}

static void serve_waiting(struct keel_dc_port *port)
{
	while (port->waiting && port->free) {
		struct keel_lane *lane = port->waiting;

		stop_waiting(port, lane);
		lend(port, lane, true);
	}
}

/* Only a signalled request tells when those before it are complete. */
static void ask_for_completion(struct keel_lane *lane)
{
	if (lane->rc.qp.signalled != lane->rc.qp.head && is_sound(lane))
		post_probe(lane);
}

/* A lane keeps its initiator until another needs it, so that a lone stream pays for no loans. */
static void take_an_idle_one(struct keel_dc_port *port)
{
	struct keel_dc_initiator *initiator;

	DL_FOREACH(port->lent, initiator) {
		struct keel_lane *lane = initiator->borrower;

		if (is_idle(lane) && is_sound(lane) && (lane->dc.posts || !lane->dc.waited)) {
			end_loan(lane);
			return;
		}
		ask_for_completion(lane);
	}
}

static void plan_review(struct keel_dc_port *port, uint64_t delay)
{
	KEEL_UNCANCELLABLE;

	keel_timer_start(keel_interface_service(port->rail->interface), &port->review, delay);
}

bool keel_dc_borrow(struct keel_lane *lane)
{
	struct keel_dc_port *port = lane->dc.port;

	if (lane->dc.prev_waiting || lane->dc.route.generation != port->generation)
		return false;
	if (!port->free && !port->waiting)
		take_an_idle_one(port);
	if (port->free) {
		lend(port, lane, false);
		return true;
	}
	DL_APPEND2(port->waiting, lane, dc.prev_waiting, dc.next_waiting);
	port->waiting_count++;
	if (port->initiator_count < USUAL_INITIATORS && !port->waits++)
		port->grows_at = keel_now() + GROWTH_DELAY;
	if (port->waiting == lane &&
	    (!port->review.due || port->review.due > keel_now() + REVIEW_INTERVAL))
		plan_review(port, port->initiator_count ? REVIEW_INTERVAL : 0);
	return false;
}

void keel_dc_give_back(struct keel_lane *lane)
{
	struct keel_dc_port *port = lane->dc.port;

	lane->dc.probe_due = false;
	if (lane->dc.prev_waiting)
		stop_waiting(port, lane);
	if (lane->dc.initiator)
		end_loan(lane);
	serve_waiting(port);
}

void keel_dc_probe(struct keel_lane *lane)
{
	lane->dc.probe_due = true;
	if (!lane->dc.initiator)
		keel_dc_borrow(lane);
	else if (lane->rc.flush_deadline || keel_rc_has_room(&lane->rc))
		post_probe(lane);
}

void keel_dc_sent(struct keel_completion *completion)
{
	struct keel_lane *lane = completion->lane;
	struct keel_dc_port *port = lane->dc.port;

	/* The CQE before the guard, which the read that it reports may have written. */
	keel_observe_barrier();
	if (keel_unlikely(lane->dc.guard->theirs != be32toh(lane->dc.route.address.immediate))) {
		*completion =
			(struct keel_completion){.kind = KEEL_COMPLETION_FAILED, .lane = lane};
		return;
	}
	port->completed_since_review = true;
	if (keel_unlikely(lane->dc.probe_due))
		post_probe(lane);
	if (keel_likely(!port->waiting) || !is_sound(lane))
		return;
	if (is_idle(lane))
		keel_dc_give_back(lane);
	else
		ask_for_completion(lane);
}

/* Takes back the initiators that are not being used, and returns how many are stalled. */
static uint32_t check_loans(struct keel_dc_port *port)
{
	/* Completions that nobody has polled for are no stall. */
	bool is_polled = !keel_direct_has_wc(&port->rail->queues.direct);
	struct keel_dc_initiator *initiator, *next;
	uint32_t stalled = 0;

	DL_FOREACH_SAFE(port->lent, initiator, next) {
		struct keel_lane *lane = initiator->borrower;

		if (initiator->activity_at_review != lane->rc.qp.completed_slots)
			initiator->stalled_reviews = 0;
		else if (initiator->stalled_reviews < REVIEWS_UNTIL_STALLED)
			initiator->stalled_reviews +=
				is_polled || is_idle(lane) || port->completed_since_review;
		initiator->activity_at_review = lane->rc.qp.completed_slots;
		if (!is_idle(lane))
			stalled += initiator->stalled_reviews == REVIEWS_UNTIL_STALLED &&
				   awaits_completion(lane);
		else if (is_sound(lane) &&
			 (lane->dc.posts || initiator->stalled_reviews >= REVIEWS_UNTIL_FORFEIT))
			end_loan(lane);
	}
	port->completed_since_review = false;
	return stalled;
}

/* What has stalled once is likely to again, such as a peer that computes in phases. */
static void shrink(struct keel_dc_port *port, uint32_t stalled)
{
	if (stalled)
		port->shrinks_at = keel_now() + SHRINK_DELAY;
	while (port->free && port->initiator_count > USUAL_INITIATORS &&
	       keel_now() >= port->shrinks_at) {
		struct keel_dc_initiator *initiator = port->free;

		DL_DELETE(port->free, initiator);
		destroy(port, initiator);
	}
}

/* How many initiators to make now. */
static uint32_t shortfall(struct keel_dc_port *port, uint32_t stalled)
{
	const struct keel_hca *hca = &port->rail->interface->resources->hca;
	const struct keel_dc_senders *senders = port->rail->senders;
	uint32_t most = MAX(MIN(keel_hca_qp_share(hca) / 2, MOST_INITIATORS), USUAL_INITIATORS);
	uint32_t count = port->initiator_count, wanted = 0;

	/* The lanes that wait may lead to the same dead node, so each stall counts twice. */
	if (port->waiting && (stalled || !count))
		wanted = MIN(count + port->waiting_count, 2 * stalled + GROWTH_STEP);
	/* Lanes that have been served count too, as their next burst is to find enough. */
	if (keel_now() >= port->grows_at) {
		uint32_t step = MIN(port->waits, GROWTH_STEP);

		wanted = MAX(wanted, MIN(count + step, USUAL_INITIATORS + stalled));
		port->waits = wanted > count ? port->waits - step : 0;
	}
	/* A lane borrows only one, however often it has waited. */
	most = MIN(most, senders->count - senders->free_count);
	return MAX(MIN(wanted, most), count) - count;
}

static void review(struct keel_timer *timer)
{
	struct keel_dc_port *port = container_of(timer, struct keel_dc_port, review);
	struct keel_interface *interface = port->rail->interface;
	uint32_t stalled = check_loans(port), waiting = port->waiting_count;
	uint64_t now;
	int result = 0;

	serve_waiting(port);
	for (uint32_t count = shortfall(port, stalled); count && !result; count--)
		result = add_initiator(port);
	serve_waiting(port);
	shrink(port, stalled);
	now = keel_now();
	/* What the lanes have waited to post must go even if the application is away. */
	if (port->waiting_count != waiting) {
		interface->woken = true;
		keel_interface_notify(interface);
	}
	if (result)
		plan_review(port, PAUSE_AFTER_REFUSAL);
	else if (port->waiting)
		plan_review(port, REVIEW_INTERVAL);
	else if (port->waits)
		plan_review(port, MAX(port->grows_at, now + REVIEW_INTERVAL) - now);
	else if (port->initiator_count > USUAL_INITIATORS)
		plan_review(port, SHRINK_DELAY);
}

int keel_dc_open_pool(struct keel_dc_port *port)
{
	port->review.expired = review;
	return add_initiator(port);
}

void keel_dc_close_pool(struct keel_dc_port *port)
{
	struct keel_dc_initiator *initiator, *next;

	keel_timer_cancel(keel_interface_service(port->rail->interface), &port->review);
	while (port->waiting)
		stop_waiting(port, port->waiting);
	DL_FOREACH_SAFE(port->free, initiator, next)
		destroy(port, initiator);
	port->free = NULL;
}
