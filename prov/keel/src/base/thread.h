/* SPDX-License-Identifier: BSD-2-Clause */
/* keel's threads run in other people's processes, so they take none of their signals. */
#ifndef KEEL_BASE_THREAD_H
#define KEEL_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Returns 0 or an errno. */
static inline int keel_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
				    void *argument)
{
	sigset_t all, saved;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (!error)
		pthread_setname_np(*thread, name);
	return error;
}

#endif
