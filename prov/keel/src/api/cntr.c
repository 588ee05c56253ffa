/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion counters. */
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "base/clock.h"
#include "base/yield.h"
#include "proto/progress.h"
#include "proto/wait.h"

struct reading {
	uint64_t value, errors;
};

static struct keel_counter *counter_of(struct fid_cntr *fid)
{
	return container_of(fid, struct keel_counter, fid);
}

/* The value of this field when it was last read. The descriptor signals any other. */
static uint64_t *last_read(struct keel_counter *counter, const uint64_t *field)
{
	return field == &counter->value ? &counter->descriptor.value : &counter->descriptor.errors;
}

/* `shown` is the field that the application gets to see, if any. */
static struct reading take_reading(struct keel_counter *counter, const uint64_t *shown)
{
	struct keel_lock *lock = keel_domain_lock(counter->domain);
	bool fast = keel_lock_enter(lock);
	/* A counter of a region is fed by every endpoint. */
	bool idle = keel_progress_domain(counter->domain, counter->region_users ? NULL : counter);
	struct reading reading = {counter->value, counter->errors};

	/* An armed descriptor must still be signalled for a change that this poll has made. */
	if (shown && !counter->descriptor.armed)
		*last_read(counter, shown) = *shown;
	keel_lock_leave(lock, fast);
	if (idle)
		keel_yield();
	return reading;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	return take_reading(counter_of(fid), &counter_of(fid)->value).value;
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	return take_reading(counter_of(fid), &counter_of(fid)->errors).errors;
}

static int change(struct fid_cntr *fid, uint64_t *field, uint64_t value, bool add)
{
	struct keel_lock *lock = keel_domain_lock(counter_of(fid)->domain);
	bool fast = keel_lock_enter(lock);

	*field = value + (add ? *field : 0);
	/* The count may climb back to what was read last, and must signal all the same. */
	if (!add)
		*last_read(counter_of(fid), field) = value ^ UINT64_C(1) << 63;
	keel_lock_leave(lock, fast);
	return 0;
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, &counter_of(fid)->value, value, true);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, &counter_of(fid)->value, value, false);
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, &counter_of(fid)->errors, value, true);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, &counter_of(fid)->errors, value, false);
}

static bool has_reached(const struct keel_waiter *waiter)
{
	const struct keel_counter *counter = waiter->object;

	return counter->value >= waiter->value || counter->errors != waiter->errors;
}

/* For the descriptor: a change that the application has neither read nor been told to read. */
static bool has_changed(const struct keel_waiter *waiter)
{
	const struct keel_counter *counter = waiter->object;

	return counter->value != waiter->value || counter->errors != waiter->errors;
}

int keel_counter_try_wait(struct keel_counter *counter)
{
	int result = keel_wait_try(counter->domain, &counter->descriptor);

	if (result != -FI_EAGAIN)
		return result;
	keel_lock_acquire(keel_domain_lock(counter->domain));
	counter->descriptor.value = counter->value;
	counter->descriptor.errors = counter->errors;
	keel_lock_release(keel_domain_lock(counter->domain));
	return result;
}

/* Sleeping needs no descriptor, so this serves programs that wait despite FI_WAIT_NONE too. */
static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct keel_counter *counter = counter_of(fid);
	struct keel_waiter waiter = {.ready = has_reached, .object = counter, .value = threshold};
	struct keel_lock *lock = keel_domain_lock(counter->domain);
	uint64_t start = keel_now(), deadline = keel_wait_deadline(timeout);
	bool fast = keel_lock_enter(lock);

	waiter.errors = counter->errors;
	keel_lock_leave(lock, fast);
	/* Unlike a read of a queue, this wait is not ended by a signal. */
	do {
		struct reading reading = take_reading(counter, NULL);

		if (reading.value >= threshold)
			return 0;
		if (reading.errors != waiter.errors)
			return -FI_EAVAIL;
	} while (keel_wait(counter->domain, &waiter, start, deadline) != -FI_ETIMEDOUT);
	return -FI_ETIMEDOUT;
}

static int counter_control(struct fid *fid, int command, void *argument)
{
	struct keel_counter *counter = counter_of((struct fid_cntr *)fid);
	uint64_t *flags = argument;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return keel_wait_control(counter->descriptor.fd, counter->wait_object, command,
					 argument);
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
	struct keel_counter *counter = counter_of((struct fid_cntr *)fid);
	struct keel_domain *domain = counter->domain;

	if (atomic_load(&counter->users))
		return -FI_EBUSY;
	keel_lock_acquire(keel_domain_lock(domain));
	keel_wait_close_descriptor(domain, &counter->descriptor);
	keel_lock_release(keel_domain_lock(domain));
	atomic_fetch_sub(&domain->users, 1);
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
	struct keel_counter *counter;
	int error;

	if (!attr || !result)
		return -FI_EINVAL;
	if (attr->events != FI_CNTR_EVENTS_COMP) {
		KEEL_INFO("counters count only completions: use FI_CNTR_EVENTS_COMP\n");
		return -FI_ENOSYS;
	}
	if (attr->flags)
		return -FI_EBADFLAGS;
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	counter->descriptor = (struct keel_waiter){.ready = has_changed, .object = counter};
	error = keel_wait_open_descriptor(&counter->descriptor, attr->wait_obj);
	if (error) {
		free(counter);
		return error;
	}
	counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &counter_fid_ops}, &counter_ops};
	counter->domain = keel_domain_of(domain);
	counter->wait_object = attr->wait_obj;
	atomic_fetch_add(&counter->domain->users, 1);
	*result = &counter->fid;
	return 0;
}
