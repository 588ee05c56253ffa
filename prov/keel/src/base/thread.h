/* SPDX-License-Identifier: BSD-2-Clause */
/* Threads: starting keel's own, and keeping the application's from being cancelled in keel. */
#ifndef KEEL_BASE_THREAD_H
#define KEEL_BASE_THREAD_H

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

static inline int keel_cancellation_disable(void)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	return state;
}

static inline void keel_cancellation_restore(const int *state)
{
	int unused;

	pthread_setcancelstate(*state, &unused);
}

/*
 * Defers pthread_cancel() to the end of the enclosing block. A thread that was cancelled in
 * close(), send(), fprintf() or libibverbs would leave the lock held or an object half made.
 * Control calls start with this. It is too dear for the data path, so there only the rare steps
 * that make such calls have it.
 */
#define KEEL_UNCANCELLABLE KEEL_UNCANCELLABLE_AT(__LINE__)
#define KEEL_UNCANCELLABLE_AT(line) KEEL_UNCANCELLABLE_NAMED(line)
#define KEEL_UNCANCELLABLE_NAMED(suffix)                                                        \
	__attribute__((cleanup(keel_cancellation_restore), unused)) int cancel_state_##suffix = \
		keel_cancellation_disable()

/* For all of progress, with libibverbs, a sanitizer and the application's logger under it. */
#define KEEL_THREAD_STACK ((size_t)512 << 10)

/*
 * glibc takes the process's static TLS, which can be of any size, out of each thread's stack. Only
 * this private function tells how much, and linking to it would tie keel to one glibc release.
 */
static inline size_t keel_thread_overhead(const pthread_attr_t *attributes)
{
	size_t (*minimum)(const pthread_attr_t *) = dlsym(RTLD_DEFAULT, "__pthread_get_minstack");

	return minimum ? minimum(attributes) : 0;
}

/* The thread takes none of the application's signals. Returns 0 or an errno. */
static inline int keel_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
				    void *argument)
{
	pthread_attr_t attributes;
	sigset_t all, saved;
	int error = pthread_attr_init(&attributes);

	if (error)
		return error;
	/* The default stack is as large as ulimit -s, which on clusters can be gigabytes. */
	pthread_attr_setstacksize(&attributes,
				  KEEL_THREAD_STACK + keel_thread_overhead(&attributes));
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = pthread_create(thread, &attributes, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	pthread_attr_destroy(&attributes);
	if (!error)
		pthread_setname_np(*thread, name);
	return error;
}

#endif
