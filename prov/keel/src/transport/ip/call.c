/* SPDX-License-Identifier: BSD-2-Clause */
#include "transport/ip/call.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#define MAGIC "keel"

/* These two stand for what is no system call's error. */
#define NOT_KEEL EPROTO
#define OTHER_RELEASE EPROTONOSUPPORT

static void turn_on(int fd, int level, int option)
{
	setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static int open_socket(int family)
{
	int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -errno;
	/* A listener's connections inherit them. */
	turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
	turn_on(fd, SOL_SOCKET, SO_KEEPALIVE);
	return fd;
}

int keel_ip_bind(union keel_ip *ip)
{
	socklen_t size = keel_ip_size(ip);
	int fd = open_socket(ip->any.sa_family), error;

	if (fd < 0)
		return fd;
	/* A server that starts again must get its port while the last calls are in TIME_WAIT. */
	if (keel_ip_port(ip))
		turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
	if (!bind(fd, &ip->any, size) && !getsockname(fd, &ip->any, &size)) {
		/* Before choosing a port, the option would let the kernel choose a busy one. */
		turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
		return fd;
	}
	error = errno;
	close(fd);
	return -error;
}

bool keel_ip_send(int fd, enum keel_ip_step step, struct keel_ip_message *message)
{
	memcpy(message->magic, MAGIC, sizeof(message->magic));
	message->version = KEEL_WIRE_VERSION;
	message->step = step;
	return send(fd, message, sizeof(*message), MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof(*message);
}

static void stop_waiting(struct keel_ip_call *call)
{
	keel_timer_cancel(call->service, &call->timer);
	if (call->watch.readable)
		keel_service_unwatch(call->service, &call->watch);
	call->watch.readable = NULL;
}

void keel_ip_hang_up(struct keel_ip_call *call)
{
	stop_waiting(call);
	if (call->watch.fd >= 0)
		close(call->watch.fd);
	call->watch.fd = -1;
}

static void fail(struct keel_ip_call *call, int error)
{
	keel_ip_hang_up(call);
	call->answered(call, error);
}

static void time_out(struct keel_timer *timer)
{
	fail(container_of(timer, struct keel_ip_call, timer), ETIMEDOUT);
}

static bool is_valid(const struct keel_ip_message *message)
{
	bool has_address = message->step == KEEL_IP_ADDRESS || message->step == KEEL_IP_CONNECT ||
			   message->step == KEEL_IP_ACCEPT;
	char text[KEEL_ADDRESS_TEXT_SIZE];

	return message->data_length <= KEEL_CM_DATA_SIZE &&
	       (!has_address || (!keel_address_check(&message->address, text) &&
				 message->address.id && !message->address.context));
}

/* A stranger is known by its first bytes, and is not waited for. */
static int fault_in(const struct keel_ip_call *call)
{
	const struct keel_ip_message *message = &call->message;

	if (memcmp(message->magic, MAGIC, MIN(call->received, sizeof(message->magic))) != 0)
		return NOT_KEEL;
	if (call->received > offsetof(struct keel_ip_message, version) &&
	    message->version != KEEL_WIRE_VERSION)
		return OTHER_RELEASE;
	return call->received == sizeof(*message) && !is_valid(message) ? NOT_KEEL : 0;
}

static void receive(struct keel_watch *watch)
{
	struct keel_ip_call *call = container_of(watch, struct keel_ip_call, watch);
	ssize_t length = recv(watch->fd, (uint8_t *)&call->message + call->received,
			      sizeof(call->message) - call->received, 0);
	int error = length < 0 ? errno : ECONNRESET;

	if (error == EAGAIN)
		return;
	if (length > 0) {
		call->received += length;
		error = fault_in(call);
	}
	/* The answer tells the other release which one this is. */
	if (error == OTHER_RELEASE)
		keel_ip_send(watch->fd, KEEL_IP_REJECT, &(struct keel_ip_message){0});
	if (error) {
		fail(call, error);
	} else if (call->received == sizeof(call->message)) {
		stop_waiting(call);
		call->answered(call, 0);
	}
}

static int watch_for(struct keel_ip_call *call, void (*readable)(struct keel_watch *watch),
		     uint64_t time_limit)
{
	int error = keel_service_watch(call->service, &call->watch);

	if (error) {
		keel_ip_hang_up(call);
		return error;
	}
	call->watch.readable = readable;
	call->received = 0;
	if (time_limit)
		keel_timer_start(call->service, &call->timer, time_limit);
	return 0;
}

int keel_ip_await(struct keel_ip_call *call, uint64_t time_limit)
{
	return watch_for(call, receive, time_limit);
}

/* Sending is what reports a connection that has failed. */
static void send_request(struct keel_watch *watch)
{
	struct keel_ip_call *call = container_of(watch, struct keel_ip_call, watch);

	if (!keel_ip_send(watch->fd, call->message.step, &call->message)) {
		fail(call, errno);
		return;
	}
	if (call->message.step == KEEL_IP_CONNECT)
		keel_timer_cancel(call->service, &call->timer);
	watch->readable = receive;
	keel_service_watch_output(call->service, watch, false);
}

int keel_ip_dial(struct keel_ip_call *call, const union keel_ip *to, uint64_t time_limit)
{
	int fd = call->watch.fd < 0 ? open_socket(to->any.sa_family) : call->watch.fd, error;

	if (fd < 0)
		return fd;
	call->watch.fd = fd;
	if (connect(fd, &to->any, keel_ip_size(to)) && errno != EINPROGRESS) {
		error = -errno;
		keel_ip_hang_up(call);
		return error;
	}
	error = watch_for(call, send_request, time_limit);
	if (!error)
		keel_service_watch_output(call->service, &call->watch, true);
	return error;
}

void keel_ip_call_init(struct keel_ip_call *call, struct keel_service *service,
		       void (*answered)(struct keel_ip_call *call, int error))
{
	*call = (struct keel_ip_call){.watch.fd = -1,
				      .timer.expired = time_out,
				      .service = service,
				      .answered = answered};
}

const char *keel_ip_strerror(int error)
{
	if (error == NOT_KEEL)
		return "what answers there is not keel, or is another type of endpoint";
	return error == OTHER_RELEASE ? "it runs another keel release" : strerror(error);
}
