/* SPDX-License-Identifier: BSD-2-Clause */
/* Drives the adapters. A pass costs in proportion to doorbell registers and busy QPs only. */
#include "adapter/adapter.h"

struct engine engine = {.read_delay = 200 * MICROSECOND};

static TAILQ_HEAD(, qp) ready_qps = TAILQ_HEAD_INITIALIZER(ready_qps);
static unsigned int ready_count;
static RB_HEAD(qp_tree, qp) waiting_qps;
static uint64_t held_datagram_due = NEVER, fault_due = NEVER;

/* Of those that are due together, the last to have begun waiting goes first. */
static int compare_wakes(const struct qp *one, const struct qp *other)
{
	if (one->wake_at != other->wake_at)
		return one->wake_at < other->wake_at ? -1 : 1;
	return (one->wait_number < other->wait_number) - (one->wait_number > other->wait_number);
}

// NOLINTNEXTLINE: the analyser cannot know the tree's invariants
RB_GENERATE_INTERNAL(qp_tree, qp, waiting_link, compare_wakes, __attribute__((unused)) static)

static void stop_waiting(struct qp *qp)
{
	if (qp->waiting)
		RB_REMOVE(qp_tree, &waiting_qps, qp);
	qp->waiting = false;
}

static uint64_t earliest_wake(void)
{
	const struct qp *qp = RB_MIN(qp_tree, &waiting_qps);

	return qp ? qp->wake_at : NEVER;
}

void engine_ready(struct qp *qp)
{
	if (qp->ready)
		return;
	qp->ready = true;
	ready_count++;
	TAILQ_INSERT_TAIL(&ready_qps, qp, ready_link);
}

void engine_wake_at(struct qp *qp, uint64_t time, bool delayed)
{
	static uint64_t waits;

	if (time <= engine.now) {
		engine_ready(qp);
		return;
	}
	if (!qp->waiting) {
		qp->wait_number = waits++;
		qp->delayed = false;
		qp->wake_at = NEVER;
	}
	stop_waiting(qp);
	qp->waiting = true;
	qp->delayed |= delayed;
	qp->wake_at = MIN(qp->wake_at, time);
	RB_INSERT(qp_tree, &waiting_qps, qp);
}

void engine_forget(struct qp *qp)
{
	if (qp->ready) {
		TAILQ_REMOVE(&ready_qps, qp, ready_link);
		ready_count--;
	}
	qp->ready = false;
	stop_waiting(qp);
}

/* A retry timer of the old factor could run for days. */
void engine_set_slowdown(uint64_t factor)
{
	struct qp *qp;

	engine.slowdown = factor;
	RB_FOREACH(qp, qp_tree, &waiting_qps) {
		qp->requester.timeout_at = 0;
		engine_ready(qp);
	}
}

static void wake_due_qps(void)
{
	struct qp *qp;

	while ((qp = RB_MIN(qp_tree, &waiting_qps)) && qp->wake_at <= engine.now) {
		stop_waiting(qp);
		engine_ready(qp);
	}
}

/* Each turn asks again for whatever wake-up the QP still needs. */
static void run_qp(struct qp *qp)
{
	engine_forget(qp);
	if (qp_adapter(qp)->death || qp_space(qp)->gone)
		return;
	if (qp->state == IBV_QPS_RTS && qp->type != IBV_QPT_UD)
		requester_run(qp);
	else if (qp->state == IBV_QPS_RTS)
		datagram_run(qp);
	if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)
		qp_flush(qp);
}

static bool sample(struct context *context, bool thorough)
{
	bool armed;

	if (!context->started || context->adapter->death || context->space->gone)
		return false;
	armed = doorbell_collect_arming(context);
	if (armed)
		completion_check_arming(context);
	return context->model->sample(context, thorough) || armed;
}

static void run_ready_qps(void)
{
	for (unsigned int turns = ready_count; turns && ready_count; turns--)
		run_qp(TAILQ_FIRST(&ready_qps));
}

/* Under the clock each step happens at its own time, however late the daemon has woken. */
static void run_until_now(void)
{
	uint64_t now = engine.now;

	while (engine.slowdown && (ready_count || earliest_wake() <= now)) {
		engine.now = MIN(earliest_wake(), now);
		wake_due_qps();
		while (ready_count)
			run_ready_qps();
	}
	engine.now = now;
}

void engine_publish(void)
{
	held_datagram_due = datagram_release_held();
	dma_finish();
	completion_announce();
}

bool engine_pass(bool thorough)
{
	struct context *context;
	bool busy = false;

	engine.now = clock_now();
	fault_due = schedule_run();
	LIST_FOREACH(context, &engine.contexts, link)
		busy |= sample(context, thorough);
	busy |= ready_count != 0;
	run_until_now();
	wake_due_qps();
	run_ready_qps();
	engine_publish();
	return busy;
}

/* A doorbell reaches a real adapter before a later command does. */
void engine_catch_up(struct context *context)
{
	engine.now = clock_now();
	if (sample(context, true)) {
		run_until_now();
		run_ready_qps();
	}
	engine_publish();
}

uint64_t engine_next_deadline(void)
{
	return ready_count ? 0 : MIN(earliest_wake(), MIN(held_datagram_due, fault_due));
}

/* A QP that waits for its retry or RNR timer counts as idle: it may wait for ever. */
bool engine_idle(void)
{
	struct qp *qp;

	if (ready_count || held_datagram_due != NEVER)
		return false;
	RB_FOREACH(qp, qp_tree, &waiting_qps)
		if (qp->delayed)
			return false;
	return true;
}
