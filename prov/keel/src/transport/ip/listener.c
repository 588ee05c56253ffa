/* SPDX-License-Identifier: BSD-2-Clause */
#include "transport/ip/listener.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/log.h"

#define MOST_CALLERS 64
#define REQUEST_TIME (5 * KEEL_SECOND)
#define WINDOW (10 * KEEL_MILLISECOND)
#define CALLS_PER_WINDOW 50

struct keel_caller {
	struct keel_ip_call call;
	struct keel_listener *listener;
	struct keel_caller *prev, *next;
};

static void dismiss(struct keel_caller *caller)
{
	struct keel_listener *listener = caller->listener;

	keel_ip_hang_up(&caller->call);
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
	DL_DELETE(listener->callers, caller);
	listener->caller_count--;
	free(caller);
}

static void take_request(struct keel_ip_call *call, int error)
{
	struct keel_caller *caller = container_of(call, struct keel_caller, call);

	if (error)
		KEEL_INFO("a call was dropped: %s\n", keel_ip_strerror(error));
	else
		caller->listener->serve(caller->listener, call);
	dismiss(caller);
}

static void pause_listening(struct keel_listener *listener)
{
	keel_service_unwatch(listener->service, &listener->watch);
	keel_timer_start(listener->service, &listener->pause, WINDOW);
}

static void resume(struct keel_timer *timer)
{
	struct keel_listener *listener = container_of(timer, struct keel_listener, pause);

	if (keel_service_watch(listener->service, &listener->watch))
		pause_listening(listener);
}

static bool may_accept(struct keel_listener *listener)
{
	uint64_t now = keel_now();

	if (now - listener->window_start >= WINDOW) {
		listener->window_start = now;
		listener->accepted = 0;
	}
	return listener->accepted++ < CALLS_PER_WINDOW && listener->caller_count < MOST_CALLERS &&
	       (!listener->has_room || listener->has_room(listener));
}

static void accept_call(struct keel_watch *watch)
{
	struct keel_listener *listener = container_of(watch, struct keel_listener, watch);
	struct keel_caller *caller = may_accept(listener) ? malloc(sizeof(*caller)) : NULL;
	int fd = caller ? accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
	char text[KEEL_IP_TEXT_SIZE];

	if (fd < 0) {
		if (caller && (errno == EMFILE || errno == ENFILE))
			keel_report("calls to %s wait for a free descriptor; raise ulimit -n",
				    keel_ip_text(&listener->ip, text));
		free(caller);
		pause_listening(listener);
		return;
	}
	keel_ip_call_init(&caller->call, listener->service, take_request);
	caller->call.watch.fd = fd;
	caller->listener = listener;
	DL_APPEND(listener->callers, caller);
	listener->caller_count++;
	if (keel_ip_await(&caller->call, REQUEST_TIME))
		dismiss(caller);
}

static int refuse(const union keel_ip *ip, int error)
{
	char text[KEEL_IP_TEXT_SIZE];

	keel_report("cannot listen on %s: %s", keel_ip_text(ip, text), strerror(-error));
	return error;
}

int keel_listener_bind(struct keel_listener *listener, const union keel_ip *ip)
{
	union keel_ip bound = *ip;
	int fd = keel_ip_bind(&bound);

	if (fd < 0)
		return refuse(ip, fd);
	if (listener->watch.fd >= 0)
		close(listener->watch.fd);
	listener->watch.fd = fd;
	listener->ip = bound;
	return 0;
}

int keel_listener_start(struct keel_listener *listener, struct keel_service *service)
{
	int error;

	listener->watch.readable = accept_call;
	listener->pause.expired = resume;
	error = listen(listener->watch.fd, SOMAXCONN)
			? -errno
			: keel_service_watch(service, &listener->watch);
	if (error)
		return refuse(&listener->ip, error);
	listener->service = service;
	return 0;
}

void keel_listener_close(struct keel_listener *listener)
{
	struct keel_caller *caller, *next;

	DL_FOREACH_SAFE(listener->callers, caller, next)
		dismiss(caller);
	if (listener->service) {
		keel_timer_cancel(listener->service, &listener->pause);
		keel_service_unwatch(listener->service, &listener->watch);
		/* A forked child may hold the socket too, and would keep the port. */
		shutdown(listener->watch.fd, SHUT_RDWR);
	}
	if (listener->watch.fd >= 0)
		close(listener->watch.fd);
	listener->watch.fd = -1;
	listener->service = NULL;
}
