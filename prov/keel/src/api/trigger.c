/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Triggered operations. Each counter that has had one gets a thread, which waits for the lowest
 * threshold as an application would. So counting costs nothing more, and needs no polling.
 * The domain's `trigger_mutex` guards all that is here, and comes before any engine's lock.
 */
#include <rdma/fi_trigger.h>
#include <stdlib.h>

#include "api/call.h"
#include "base/clock.h"
#include "base/log.h"

#define RETRY_DELAY (50 * KEEL_MICROSECOND)

struct keel_trigger {
	RB_ENTRY(keel_trigger) node;
	struct keel_trigger *prev, *next; /* among its endpoint's */
	uint64_t threshold, serial;
	struct keel_triggers *triggers;
	struct keel_ep *ep;
	struct keel_call call;
	struct keel_trigger *prev_due, *next_due;
	bool is_due;
};

struct keel_triggers {
	struct fid_cntr *counter;
	pthread_mutex_t *mutex;
	RB_HEAD(waiting, keel_trigger) waiting;
	struct keel_trigger *due; /* the counter has reached these, whatever it does next */
	uint64_t last_serial;
	pthread_t thread;
	pthread_cond_t has_work;
	atomic_bool changed; /* since the thread last looked */
	bool stopping;
};

static int compare(const struct keel_trigger *one, const struct keel_trigger *other)
{
	if (one->threshold != other->threshold)
		return one->threshold < other->threshold ? -1 : 1;
	return (one->serial > other->serial) - (one->serial < other->serial);
}

// NOLINTNEXTLINE: the analyser cannot know the tree's invariants
RB_GENERATE_INTERNAL(waiting, keel_trigger, node, compare, KEEL_UNUSED static)

static bool is_empty(const struct keel_triggers *triggers)
{
	return RB_EMPTY(&triggers->waiting) && !triggers->due;
}

static void tell_thread(struct keel_triggers *triggers)
{
	pthread_cond_signal(&triggers->has_work);
	atomic_store(&triggers->changed, true);
	keel_counter_alert(triggers->counter);
}

static void discard(struct keel_trigger *trigger)
{
	struct keel_triggers *triggers = trigger->triggers;

	// NOLINTBEGIN(clang-analyzer-core.NullDereference): the lists hold it
	if (trigger->is_due)
		DL_DELETE2(triggers->due, trigger, prev_due, next_due);
	else
		RB_REMOVE(waiting, &triggers->waiting, trigger);
	DL_DELETE(trigger->ep->triggers, trigger);
	// NOLINTEND(clang-analyzer-core.NullDereference)
	free(trigger);
}

static void find_due(struct keel_triggers *triggers)
{
	uint64_t value = keel_counter_value(triggers->counter);
	struct keel_trigger *first;

	while ((first = RB_MIN(waiting, &triggers->waiting)) && first->threshold <= value) {
		RB_REMOVE(waiting, &triggers->waiting, first);
		first->is_due = true;
		DL_APPEND2(triggers->due, first, prev_due, next_due);
	}
}

/* False if the endpoint has no room for it now. */
static bool fire(struct keel_trigger *trigger)
{
	struct keel_endpoint *endpoint = &trigger->ep->endpoint;
	ssize_t result = keel_call_start_aside(endpoint, &trigger->call);

	if (result == -FI_EAGAIN)
		return false;
	if (result)
		keel_call_fail(endpoint, &trigger->call, (int)-result);
	discard(trigger);
	return true;
}

static void *serve(void *argument)
{
	struct keel_triggers *triggers = argument;

	pthread_mutex_lock(triggers->mutex);
	while (!triggers->stopping) {
		uint64_t threshold;
		bool blocked;

		atomic_store(&triggers->changed, false);
		find_due(triggers);
		while (triggers->due && fire(triggers->due))
			;
		if (is_empty(triggers)) {
			pthread_cond_wait(&triggers->has_work, triggers->mutex);
			continue;
		}
		blocked = triggers->due;
		threshold = blocked ? 0 : RB_MIN(waiting, &triggers->waiting)->threshold;
		pthread_mutex_unlock(triggers->mutex);
		if (blocked)
			keel_sleep(RETRY_DELAY);
		else
			keel_counter_await(triggers->counter, threshold, &triggers->changed);
		pthread_mutex_lock(triggers->mutex);
	}
	pthread_mutex_unlock(triggers->mutex);
	return NULL;
}

static struct keel_triggers *start_triggers(struct keel_domain *domain, struct fid_cntr *counter)
{
	struct keel_triggers *triggers = malloc(sizeof(*triggers));

	if (!triggers)
		return NULL;
	*triggers = (struct keel_triggers){.counter = counter,
					   .mutex = &domain->trigger_mutex,
					   .has_work = PTHREAD_COND_INITIALIZER};
	if (!keel_thread_start(&triggers->thread, "keel-trigger", serve, triggers))
		return triggers;
	free(triggers);
	return NULL;
}

static int hold(struct keel_ep *ep, const struct keel_call *call,
		const struct fi_trigger_threshold *condition, struct keel_triggers *_Atomic *place)
{
	struct keel_triggers *triggers = atomic_load(place);
	struct keel_trigger *trigger;

	if (!triggers)
		atomic_store(place, triggers = start_triggers(ep->domain, condition->cntr));
	trigger = triggers ? malloc(sizeof(*trigger)) : NULL;
	if (!trigger)
		return -FI_ENOMEM;
	*trigger = (struct keel_trigger){.threshold = condition->threshold,
					 .serial = ++triggers->last_serial,
					 .triggers = triggers,
					 .ep = ep,
					 .call = *call};
	RB_INSERT(waiting, &triggers->waiting, trigger);
	DL_APPEND(ep->triggers, trigger);
	if (RB_MIN(waiting, &triggers->waiting) == trigger)
		tell_thread(triggers);
	return 0;
}

static int refusal_of(const struct keel_endpoint *endpoint)
{
	bool fast = keel_lock_enter(keel_engine_lock(endpoint->engine));
	int error = endpoint->channel ? -endpoint->channel->error : 0;

	keel_lock_leave(keel_engine_lock(endpoint->engine), fast);
	return endpoint->av_table ? error : -FI_EOPBADSTATE;
}

ssize_t keel_trigger_hold(struct keel_ep *ep, struct keel_call *call)
{
	KEEL_UNCANCELLABLE;
	const struct fi_triggered_context *context = keel_call_context(call);
	struct keel_triggers *_Atomic *place;
	int error;

	/* An injected buffer is the application's again long before its trigger. */
	if (!(ep->caps & FI_TRIGGER) || (*keel_call_flags(call) & FI_INJECT))
		return -FI_EBADFLAGS;
	error = refusal_of(&ep->endpoint);
	if (error)
		return error;
	if (context && context->event_type != FI_TRIGGER_THRESHOLD)
		return -FI_ENOSYS;
	place = context ? keel_counter_triggers(context->trigger.threshold.cntr, ep->domain) : NULL;
	if (!place)
		return -FI_EINVAL;
	*keel_call_flags(call) &= ~FI_TRIGGER;
	pthread_mutex_lock(&ep->domain->trigger_mutex);
	error = hold(ep, call, &context->trigger.threshold, place);
	pthread_mutex_unlock(&ep->domain->trigger_mutex);
	return error;
}

bool keel_trigger_cancel(struct keel_ep *ep, void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_trigger *trigger;
	bool found;

	pthread_mutex_lock(&ep->domain->trigger_mutex);
	DL_FOREACH(ep->triggers, trigger)
		if (keel_call_context(&trigger->call) == context)
			break;
	found = trigger;
	if (found) {
		keel_call_fail(&ep->endpoint, &trigger->call, FI_ECANCELED);
		tell_thread(trigger->triggers);
		discard(trigger);
	}
	pthread_mutex_unlock(&ep->domain->trigger_mutex);
	return found;
}

/* Those whose threshold has been reached are accepted operations, which a close delivers. */
void keel_triggers_drop(struct keel_ep *ep)
{
	pthread_mutex_t *mutex = &ep->domain->trigger_mutex;
	struct keel_trigger *trigger, *next;

	pthread_mutex_lock(mutex);
	DL_FOREACH_SAFE(ep->triggers, trigger, next) {
		find_due(trigger->triggers);
		tell_thread(trigger->triggers);
		if (!trigger->is_due)
			discard(trigger);
	}
	while (ep->triggers) {
		pthread_mutex_unlock(mutex);
		keel_sleep(RETRY_DELAY);
		pthread_mutex_lock(mutex);
	}
	pthread_mutex_unlock(mutex);
}

void keel_triggers_note_value(struct keel_triggers *triggers)
{
	KEEL_UNCANCELLABLE;

	pthread_mutex_lock(triggers->mutex);
	find_due(triggers);
	if (triggers->due)
		tell_thread(triggers);
	pthread_mutex_unlock(triggers->mutex);
}

bool keel_triggers_close(struct keel_triggers *triggers)
{
	bool stops;

	pthread_mutex_lock(triggers->mutex);
	stops = triggers->stopping = is_empty(triggers);
	tell_thread(triggers);
	pthread_mutex_unlock(triggers->mutex);
	if (stops) {
		pthread_join(triggers->thread, NULL);
		free(triggers);
	}
	return stops;
}
