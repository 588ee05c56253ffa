/* SPDX-License-Identifier: BSD-2-Clause */
/* The process's open fabrics, domains and passive endpoints, which an fi_info may point to. */
#include "api/objects.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct keel_opened *oldest;

/* A child cannot use its parent's objects, and the thread that held the mutex is not in it. */
static void forget_all(void)
{
	pthread_mutex_init(&mutex, NULL);
	oldest = NULL;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_all);
}

static void lock(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&mutex);
}

void keel_opened_add(struct keel_opened *entry, struct fid *fid)
{
	*entry = (struct keel_opened){.fid = fid};
	lock();
	LL_APPEND(oldest, entry);
	pthread_mutex_unlock(&mutex);
}

void keel_opened_remove(struct keel_opened *entry)
{
	lock();
	/* In a child of fork(), the parent's objects are not listed. */
	if (oldest)
		LL_DELETE(oldest, entry);
	pthread_mutex_unlock(&mutex);
}

struct fid *keel_opened_find(bool (*matches)(struct fid *fid, const void *argument),
			     const void *argument)
{
	struct fid *found = NULL;

	lock();
	for (const struct keel_opened *entry = oldest; entry && !found; entry = entry->next)
		if (matches(entry->fid, argument))
			found = entry->fid;
	pthread_mutex_unlock(&mutex);
	return found;
}

static bool is_object(struct fid *fid, const void *object)
{
	return fid == object;
}

bool keel_is_open(const void *object, size_t fclass)
{
	const struct fid *fid = keel_opened_find(is_object, object);

	return fid && fid->fclass == fclass;
}
