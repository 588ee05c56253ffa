/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion counters. */
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "base/clock.h"
#include "base/yield.h"
#include "proto/progress.h"

enum field {
	VALUE,
	ERRORS,
	FIELDS,
};

struct reading {
	uint64_t fields[FIELDS];
};

/* Each engine that feeds a counter counts for itself, and a reading adds up their shares. */
struct keel_cntr {
	struct fid_cntr fid;
	struct keel_waitable waitable;
	struct keel_domain *domain;
	struct fid_wait *wait_set;
	struct keel_triggers *_Atomic triggers; /* NULL until one waits for it */
	_Atomic uint64_t added[FIELDS];		/* by the application */
	_Atomic uint64_t seen[FIELDS]; /* by the application; the descriptor signals any other */
	size_t regions;		       /* that it counts for; changes under all locks */
	atomic_size_t users;
	struct keel_cntr *prev, *next;
};

static struct keel_cntr *counter_of(struct fid_cntr *fid)
{
	return container_of(fid, struct keel_cntr, fid);
}

static struct keel_cntr *counter_with(struct keel_waitable *waitable)
{
	return container_of(waitable, struct keel_cntr, waitable);
}

static struct keel_counter *counts_of(const struct keel_share *share)
{
	return container_of(share, struct keel_counter, share);
}

/* Adds what the engines have counted. True if it has polled them all in vain, and should yield. */
static bool add_shares(struct keel_cntr *counter, bool polls, struct reading *reading)
{
	bool idle = false;

	KEEL_FOR_EACH_SHARE(&counter->waitable, share) {
		struct keel_lock *lock = keel_engine_lock(share->engine);
		bool fast = keel_lock_enter(lock);

		/* A counter of a region is fed by every endpoint. */
		if (polls)
			idle |= keel_progress_engine(share->engine,
						     counter->regions ? NULL : share);
		reading->fields[VALUE] += counts_of(share)->value;
		reading->fields[ERRORS] += counts_of(share)->errors;
		keel_lock_leave(lock, fast);
	}
	return idle;
}

/* `added` is read first, as a set takes away what the shares have counted by then. */
static struct reading take_reading(struct keel_cntr *counter, bool polls)
{
	struct reading reading = {
		{atomic_load(&counter->added[VALUE]), atomic_load(&counter->added[ERRORS])}};

	if (add_shares(counter, polls, &reading))
		keel_yield();
	return reading;
}

static uint64_t show(struct fid_cntr *fid, enum field field)
{
	uint64_t value = take_reading(counter_of(fid), true).fields[field];

	atomic_store_explicit(&counter_of(fid)->seen[field], value, memory_order_relaxed);
	return value;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	return show(fid, VALUE);
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	return show(fid, ERRORS);
}

static int add(struct fid_cntr *fid, enum field field, uint64_t value)
{
	atomic_fetch_add(&counter_of(fid)->added[field], value);
	if (value)
		keel_waitable_alert(&counter_of(fid)->waitable, NULL);
	return 0;
}

static int set(struct fid_cntr *fid, enum field field, uint64_t value)
{
	struct keel_cntr *counter = counter_of(fid);
	struct reading counted = {{0}};

	if (atomic_load(&counter->triggers))
		keel_triggers_note_value(atomic_load(&counter->triggers));
	add_shares(counter, false, &counted);
	atomic_store(&counter->added[field], value - counted.fields[field]);
	/* The count may climb back to what was read last, and must signal all the same. */
	atomic_store(&counter->seen[field], value ^ UINT64_C(1) << 63);
	keel_waitable_alert(&counter->waitable, NULL);
	return 0;
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
	return add(fid, VALUE, value);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	return set(fid, VALUE, value);
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
	return add(fid, ERRORS, value);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	return set(fid, ERRORS, value);
}

static bool has_reached(const struct keel_share *share)
{
	const struct keel_counter *counts = counts_of(share);

	return counts->value >= counts->awaited_value || counts->errors != counts->known_errors;
}

/* An armed share has other waiters, and alerts for the first of them. */
static void aim(struct keel_share *share, const struct keel_goal *goal)
{
	struct keel_counter *counts = counts_of(share);
	uint64_t awaited = counts->value + MIN(goal->step, UINT64_MAX - counts->value);

	counts->awaited_value = share->armed ? MIN(counts->awaited_value, awaited) : awaited;
	if (!share->armed)
		counts->known_errors = counts->errors;
}

static bool has_changed(struct keel_waitable *waitable, const struct keel_goal *goal)
{
	struct reading reading = take_reading(counter_with(waitable), false);

	return reading.fields[VALUE] != goal->value || reading.fields[ERRORS] != goal->errors;
}

/* It fails for a change that the application has neither read nor been told to read. */
int keel_counter_try_wait(struct fid *fid)
{
	struct keel_cntr *counter = counter_of((struct fid_cntr *)fid);
	struct keel_goal goal = {aim, has_changed, atomic_load(&counter->seen[VALUE]),
				 atomic_load(&counter->seen[ERRORS]), 1};
	int result = keel_wait_try(&counter->waitable, &goal);
	struct reading reading;

	if (result != -FI_EAGAIN)
		return result;
	reading = take_reading(counter, false);
	for (size_t i = 0; i < FIELDS; i++)
		atomic_store(&counter->seen[i], reading.fields[i]);
	return result;
}

/* By the time that `missing` more have been counted, some share has counted this many. */
static uint64_t step_for(struct keel_cntr *counter, uint64_t missing)
{
	uint64_t shares = 0;

	KEEL_FOR_EACH_SHARE(&counter->waitable, share)
		shares++;
	return (missing - 1) / MAX(shares, 1) + 1;
}

/* Sleeping needs no descriptor, so this serves programs that wait despite FI_WAIT_NONE too. */
static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct keel_cntr *counter = counter_of(fid);
	struct keel_goal goal = {aim, has_changed, 0, take_reading(counter, false).fields[ERRORS],
				 0};
	uint64_t start = keel_now(), deadline = keel_wait_deadline(timeout);

	/* Unlike a read of a queue, this wait is not ended by a signal. */
	do {
		struct reading reading = take_reading(counter, true);

		goal.value = reading.fields[VALUE];
		if (goal.value >= threshold)
			return 0;
		if (reading.fields[ERRORS] != goal.errors)
			return -FI_EAVAIL;
		goal.step = step_for(counter, threshold - goal.value);
	} while (keel_wait(&counter->waitable, &goal, start, deadline) != -FI_ETIMEDOUT);
	return -FI_ETIMEDOUT;
}

uint64_t keel_counter_value(struct fid_cntr *fid)
{
	uint64_t value = atomic_load(&counter_of(fid)->added[VALUE]);

	KEEL_FOR_EACH_SHARE(&counter_of(fid)->waitable, share) {
		keel_lock_acquire(keel_engine_lock(share->engine));
		value += counts_of(share)->value;
		keel_lock_release(keel_engine_lock(share->engine));
	}
	return value;
}

struct trigger_goal {
	struct keel_goal goal;
	const atomic_bool *changed;
};

static bool has_news_for_trigger(struct keel_waitable *waitable, const struct keel_goal *goal)
{
	return atomic_load(container_of(goal, struct trigger_goal, goal)->changed) ||
	       keel_counter_value(&counter_with(waitable)->fid) != goal->value;
}

void keel_counter_await(struct fid_cntr *fid, uint64_t threshold, const atomic_bool *changed)
{
	struct trigger_goal trigger = {{aim, has_news_for_trigger, keel_counter_value(fid), 0, 0},
				       changed};

	if (trigger.goal.value >= threshold)
		return;
	trigger.goal.step = step_for(counter_of(fid), threshold - trigger.goal.value);
	keel_wait(&counter_of(fid)->waitable, &trigger.goal, 0, keel_wait_deadline(-1));
}

void keel_counter_alert(struct fid_cntr *fid)
{
	keel_waitable_alert(&counter_of(fid)->waitable, NULL);
}

struct keel_triggers *_Atomic *keel_counter_triggers(struct fid_cntr *fid,
						     const struct keel_domain *domain)
{
	return fid && fid->fid.fclass == FI_CLASS_CNTR && counter_of(fid)->domain == domain
		       ? &counter_of(fid)->triggers
		       : NULL;
}

atomic_size_t *keel_counter_users(struct fid *fid)
{
	return &counter_of((struct fid_cntr *)fid)->users;
}

/* Needs the engine's lock. NULL if memory is short. */
static struct keel_counter *share_in(struct keel_cntr *counter, struct keel_engine *engine)
{
	struct keel_share *share = keel_waitable_share(&counter->waitable, engine);
	struct keel_counter *counts =
		share ? counts_of(share) : keel_allocate_apart(sizeof(*counts));

	if (counts && !share) {
		counts->share.engine = engine;
		keel_waitable_add(&counter->waitable, &counts->share);
	}
	return counts;
}

int keel_counter_bind(struct fid *fid, const struct keel_ep *ep, struct keel_counter **counts)
{
	struct keel_cntr *counter = counter_of((struct fid_cntr *)fid);

	if (counter->domain != ep->domain)
		return -FI_EINVAL;
	*counts = share_in(counter, ep->endpoint.engine);
	if (!*counts)
		return -FI_ENOMEM;
	atomic_fetch_add(&counter->users, 1);
	return 0;
}

void keel_counter_unbind(struct keel_counter *counts)
{
	atomic_fetch_sub(&counter_with(counts->share.waitable)->users, 1);
}

int keel_counter_bind_region(struct fid *fid, struct keel_domain *domain,
			     struct keel_waitable **bound)
{
	struct keel_cntr *counter = counter_of((struct fid_cntr *)fid);

	if (counter->domain != domain)
		return -FI_EINVAL;
	if (*bound == &counter->waitable)
		return 0;
	if (*bound) {
		KEEL_INFO("a region takes only one counter\n");
		return -FI_ENOSYS;
	}
	KEEL_FOR_EACH_ENGINE(domain->engines, engine)
		if (!share_in(counter, engine))
			return -FI_ENOMEM;
	if (!counter->regions++)
		DL_APPEND(domain->counters, counter);
	atomic_fetch_add(&counter->users, 1);
	*bound = &counter->waitable;
	return 0;
}

void keel_counter_unbind_region(struct keel_waitable *bound)
{
	struct keel_cntr *counter = counter_with(bound);

	if (!--counter->regions)
		DL_DELETE(counter->domain->counters, counter);
	atomic_fetch_sub(&counter->users, 1);
}

bool keel_counters_join_engine(struct keel_domain *domain, struct keel_engine *engine)
{
	struct keel_cntr *counter;

	DL_FOREACH(domain->counters, counter)
		if (!share_in(counter, engine))
			return false;
	return true;
}

static int counter_control(struct fid *fid, int command, void *argument)
{
	struct keel_cntr *counter = counter_of((struct fid_cntr *)fid);
	uint64_t *flags = argument;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return keel_wait_control(counter->waitable.fd, counter->waitable.wait_object,
					 command, argument);
	if (!flags)
		return -FI_EINVAL;
	/* fi_cntr(3) has both commands, but defines no flag for them. */
	if (command == FI_GETOPSFLAG)
		*flags = 0;
	return *flags ? -FI_EBADFLAGS : 0;
}

static int counter_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_cntr *counter = counter_of((struct fid_cntr *)fid);

	if (atomic_load(&counter->users) || (atomic_load(&counter->triggers) &&
					     !keel_triggers_close(atomic_load(&counter->triggers))))
		return -FI_EBUSY;
	keel_wait_set_leave(counter->wait_set, fid, counter->waitable.fd);
	keel_waitable_close(&counter->waitable);
	for (struct keel_share *share = atomic_load(&counter->waitable.shares), *next; share;
	     share = next) {
		next = atomic_load(&share->next);
		free(counts_of(share));
	}
	atomic_fetch_sub(&counter->domain->users, 1);
	free(counter);
	return 0;
}

static struct fi_ops counter_fid_ops = KEEL_FID_OPS(counter_close, keel_no_bind, counter_control);

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = counter_read,
	.readerr = counter_readerr,
	.add = counter_add,
	.set = counter_set,
	.wait = counter_wait,
	.adderr = counter_adderr,
	.seterr = counter_seterr,
};

int keel_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		      struct fid_cntr **result, void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_cntr *counter;
	int error;

	if (!attr || !result)
		return -FI_EINVAL;
	if (attr->events != FI_CNTR_EVENTS_COMP) {
		KEEL_INFO("counters count only completions: use FI_CNTR_EVENTS_COMP\n");
		return -FI_ENOSYS;
	}
	if (attr->flags)
		return -FI_EBADFLAGS;
	counter = keel_allocate_apart(sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	error = keel_waitable_open(&counter->waitable, keel_own_wait_object(attr->wait_obj),
				   has_reached);
	if (error) {
		free(counter);
		return error;
	}
	counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &counter_fid_ops}, &counter_ops};
	counter->domain = keel_domain_of(domain);
	atomic_fetch_add(&counter->domain->users, 1);
	if (attr->wait_obj == FI_WAIT_SET)
		error = keel_wait_set_join(attr->wait_set, &counter->fid.fid, counter->waitable.fd);
	if (error) {
		counter_close(&counter->fid.fid);
		return error;
	}
	counter->wait_set = attr->wait_obj == FI_WAIT_SET ? attr->wait_set : NULL;
	*result = &counter->fid;
	return 0;
}
