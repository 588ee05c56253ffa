/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connected endpoints. A TCP call exchanges the two carriers' addresses and the connection data,
 * and ends when the carriers have reached each other. All else goes through proto/channel.h.
 */
#include "api/connection.h"

#include <stdlib.h>
#include <unistd.h>

#include "api/call.h"
#include "api/format.h"
#include "api/unsupported.h"
#include "proto/channel.h"
#include "proto/endpoint.h"
#include "proto/progress.h"

#define SHORTEST_CHECK (200 * KEEL_MICROSECOND)
#define LONGEST_CHECK (100 * KEEL_MILLISECOND)

/* A domain's, while it has connected endpoints. */
struct keel_carrier {
	struct keel_ep *ep;
	struct keel_channels channels;
	struct keel_connection *connections;
};

enum state {
	IDLE,
	CALLING,    /* it has sent CONNECT */
	REACHING,   /* it has been accepted, and waits for a lane */
	CONFIRMING, /* it has sent READY, and waits for the same */
	ACCEPTING,  /* it has sent ACCEPT, and waits for READY */
	CONNECTED,
	OVER,
};

struct keel_connection {
	struct keel_ep *ep;
	struct keel_carrier *carrier;
	struct keel_connection *prev, *next;
	struct keel_channel channel;
	enum state state;
	uint64_t request; /* the serial number of the one that it is to accept, or 0 */
	struct keel_ip_call call;
	union keel_ip local, remote;
	struct keel_timer check;
	uint64_t accepted_at;
	size_t data_length; /* of the answer, for the event that ends the call */
	uint8_t data[KEEL_CM_DATA_SIZE];
};

static struct keel_connection *connection_of(struct fid *fid)
{
	return keel_ep_behind(fid)->connection;
}

static void post(struct keel_connection *connection, uint32_t kind)
{
	struct keel_ep *ep = connection->ep;

	keel_eq_post(ep->eq, kind, &ep->endpoint.fid.fid, NULL, connection->data,
		     kind == FI_CONNECTED ? connection->data_length : 0);
}

static void end_call(struct keel_connection *connection, enum state state)
{
	keel_ip_hang_up(&connection->call);
	keel_timer_cancel(connection->call.service, &connection->check);
	connection->state = state;
}

static void fail(struct keel_connection *connection, int error)
{
	struct keel_ep *ep = connection->ep;

	end_call(connection, OVER);
	connection->channel.error = FI_ENOTCONN;
	keel_eq_post_error(ep->eq, &ep->endpoint.fid.fid, error, connection->data,
			   error == FI_ECONNREFUSED ? connection->data_length : 0);
}

static bool send_ready(const struct keel_connection *connection)
{
	return keel_ip_send(connection->call.watch.fd, KEEL_IP_READY, &(struct keel_ip_message){0});
}

/* The server's event comes first, as servers expect it before the same client's next request. */
static void establish(struct keel_connection *connection)
{
	connection->channel.was_connected = true;
	if (!connection->channel.has_ended)
		connection->channel.error = 0;
	post(connection, FI_CONNECTED);
	if (connection->state == ACCEPTING)
		send_ready(connection);
	end_call(connection, CONNECTED);
}

static void channel_ended(struct keel_channel *channel)
{
	KEEL_UNCANCELLABLE;
	struct keel_connection *connection = container_of(channel, struct keel_connection, channel);

	/* Messages and SHUTDOWN can pass READY, which comes by another way. */
	if (connection->state == CONFIRMING && channel->error == FI_ESHUTDOWN)
		establish(connection);
	if (connection->state == CONNECTED)
		post(connection, FI_SHUTDOWN);
	else if (connection->state != OVER)
		fail(connection, channel->error == FI_ESHUTDOWN ? FI_ECONNRESET : channel->error);
	connection->state = OVER;
}

/* So that FI_CONNECTED means that the fabric works, and that an inject can leave at once. */
static void check_for_lane(struct keel_timer *timer)
{
	struct keel_connection *connection = container_of(timer, struct keel_connection, check);
	struct keel_channel *channel = &connection->channel;

	keel_progress(channel->carrier);
	if (connection->state != REACHING)
		return;
	if (!keel_peer_is_open(&channel->peer->core)) {
		keel_peer_need(&channel->peer->core);
		keel_timer_start(connection->call.service, timer,
				 MIN(SHORTEST_CHECK + (keel_now() - connection->accepted_at) / 4,
				     LONGEST_CHECK));
		return;
	}
	connection->state = CONFIRMING;
	if (!send_ready(connection) ||
	    keel_ip_await(&connection->call, keel_worker_peer_timeout(&channel->carrier->worker)))
		fail(connection, FI_ECONNRESET);
}

static void take_verdict(struct keel_connection *connection)
{
	const struct keel_ip_message *message = &connection->call.message;
	int error = message->step == KEEL_IP_REJECT
			    ? -FI_ECONNREFUSED
			    : keel_channel_join(&connection->channel, &message->address,
						message->channel);

	connection->data_length = message->data_length;
	memcpy(connection->data, message->data, message->data_length);
	if (error) {
		fail(connection, -error);
		return;
	}
	connection->state = REACHING;
	connection->accepted_at = keel_now();
	keel_timer_start(connection->call.service, &connection->check, 0);
}

static void fail_call(struct keel_connection *connection, int error)
{
	char text[KEEL_IP_TEXT_SIZE];

	/* Clients try again and again until their server is there. */
	if (error == ECONNREFUSED)
		KEEL_INFO("nothing listens on %s\n", keel_ip_text(&connection->remote, text));
	else
		keel_report("cannot connect with %s: %s", keel_ip_text(&connection->remote, text),
			    keel_ip_strerror(error));
	fail(connection, error == EPROTO || error == EPROTONOSUPPORT ? FI_ECONNREFUSED : error);
}

static void take_answer(struct keel_ip_call *call, int error)
{
	struct keel_connection *connection = container_of(call, struct keel_connection, call);
	uint8_t step = error ? 0 : call->message.step;

	if (connection->state != CALLING && step == KEEL_IP_READY)
		establish(connection);
	else if (connection->state == CALLING && (step == KEEL_IP_ACCEPT || step == KEEL_IP_REJECT))
		take_verdict(connection);
	else
		fail_call(connection, error ? error : EPROTO);
}

bool keel_connection_data_fits(const void *data, size_t length)
{
	if (length > KEEL_CM_DATA_SIZE)
		keel_report("connection data has at most %d bytes, and this has %zu",
			    KEEL_CM_DATA_SIZE, length);
	return length <= KEEL_CM_DATA_SIZE && (data || !length);
}

/* Enables the endpoint if need be, and fills in its side of the call. */
static int prepare_call(struct keel_connection *connection, const void *data, size_t length)
{
	const struct keel_endpoint *carrier = connection->channel.carrier;
	struct keel_ip_message *message = &connection->call.message;
	int error = connection->state == IDLE
			    ? keel_ep_enable(connection->ep, FI_TRANSMIT | FI_RECV)
			    : -FI_EOPBADSTATE;

	if (error)
		return error;
	*message = (struct keel_ip_message){.data_length = length,
					    .channel = connection->channel.id,
					    .address = carrier->worker.interface.self.address};
	keel_copy(message->data, data, length);
	return 0;
}

static int bind_to(struct keel_connection *connection, union keel_ip ip)
{
	int fd = keel_ip_bind(&ip);

	if (fd < 0)
		return fd;
	keel_ip_hang_up(&connection->call);
	connection->call.watch.fd = fd;
	connection->local = ip;
	return 0;
}

static int dial(struct keel_connection *connection, const struct keel_address *name)
{
	struct keel_ip_call *call = &connection->call;
	socklen_t size = sizeof(connection->local);
	int error = 0;

	connection->remote = keel_name_ip(name);
	if (call->watch.fd < 0 &&
	    connection->local.any.sa_family == connection->remote.any.sa_family &&
	    (keel_ip_port(&connection->local) || !keel_ip_is_wildcard(&connection->local)))
		error = bind_to(connection, connection->local);
	if (error)
		return error;
	call->message.step = KEEL_IP_CONNECT;
	call->message.token = keel_name_token(name);
	connection->state = CALLING;
	connection->channel.error = FI_EAGAIN;
	error = keel_ip_dial(call, &connection->remote,
			     keel_worker_peer_timeout(&connection->channel.carrier->worker));
	if (error)
		fail_call(connection, -error);
	else
		getsockname(call->watch.fd, &connection->local.any, &size);
	return 0;
}

static int connection_connect(struct fid_ep *fid, const void *address, const void *data,
			      size_t length)
{
	KEEL_UNCANCELLABLE;
	struct keel_connection *connection = connection_of(&fid->fid);
	struct keel_ep *ep = connection->ep;
	struct keel_address name;
	int error;

	if (!keel_connection_data_fits(data, length) ||
	    !keel_format_read_name("fi_connect", ep->address_format, address, KEEL_ANY_LENGTH,
				   &name))
		return -FI_EINVAL;
	keel_lock_acquire(keel_ep_lock(ep));
	error = connection->request ? -FI_EOPBADSTATE : prepare_call(connection, data, length);
	if (!error)
		error = dial(connection, &name);
	keel_lock_release(keel_ep_lock(ep));
	return error;
}

static int answer(struct keel_connection *connection)
{
	struct keel_ip_call *call = &connection->call;
	socklen_t size = sizeof(connection->remote);
	struct keel_caller_request caller;
	int error;

	if (!keel_passive_take_request(connection->request, &caller))
		return -FI_EOPBADSTATE;
	keel_ip_hang_up(call);
	call->watch.fd = caller.fd;
	getpeername(caller.fd, &connection->remote.any, &size);
	connection->state = ACCEPTING;
	connection->channel.error = FI_EAGAIN;
	error = keel_channel_join(&connection->channel, &caller.address, caller.channel);
	if (!error)
		error = keel_ip_send(caller.fd, KEEL_IP_ACCEPT, &call->message)
				? keel_ip_await(call, 0)
				: -FI_ECONNRESET;
	if (error)
		fail_call(connection, -error);
	return 0;
}

static int connection_accept(struct fid_ep *fid, const void *data, size_t length)
{
	KEEL_UNCANCELLABLE;
	struct keel_connection *connection = connection_of(&fid->fid);
	int error;

	if (!keel_connection_data_fits(data, length))
		return -FI_EINVAL;
	keel_lock_acquire(keel_ep_lock(connection->ep));
	error = prepare_call(connection, data, length);
	if (!error)
		error = answer(connection);
	keel_lock_release(keel_ep_lock(connection->ep));
	return error;
}

static int shut_down(struct keel_connection *connection)
{
	struct keel_channel *channel = &connection->channel;
	int error;

	if (connection->state != CONNECTED)
		end_call(connection, OVER);
	error = keel_channel_shut_down(channel);
	/* A peer that is stopped has not answered, and the application may wait for the event. */
	if (connection->state == CONNECTED)
		post(connection, FI_SHUTDOWN);
	connection->state = OVER;
	return error;
}

static int connection_shutdown(struct fid_ep *fid, uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_connection *connection = connection_of(&fid->fid);
	int error;

	if (flags)
		return -FI_EBADFLAGS;
	keel_triggers_drop(connection->ep);
	keel_lock_acquire(keel_ep_lock(connection->ep));
	error = connection->state == IDLE ? -FI_ENOTCONN : shut_down(connection);
	keel_lock_release(keel_ep_lock(connection->ep));
	return error;
}

static int connection_setname(fid_t fid, void *bytes, size_t length)
{
	KEEL_UNCANCELLABLE;
	struct keel_connection *connection = connection_of(fid);
	struct keel_ep *ep = connection->ep;
	struct keel_address name;
	int error;

	if (!keel_format_read_name("fi_setname", ep->address_format, bytes, length, &name))
		return -FI_EINVAL;
	keel_lock_acquire(keel_ep_lock(ep));
	error = connection->state != IDLE || connection->request
			? -FI_EOPBADSTATE
			: bind_to(connection, keel_name_ip(&name));
	keel_lock_release(keel_ep_lock(ep));
	return error;
}

static int give_end(struct keel_connection *connection, const union keel_ip *ip, void *buffer,
		    size_t *length)
{
	struct keel_address name;
	bool is_known;

	keel_lock_acquire(keel_ep_lock(connection->ep));
	is_known = ip->any.sa_family;
	name = keel_name_make(ip, 0);
	keel_lock_release(keel_ep_lock(connection->ep));
	return is_known ? keel_format_give(connection->ep->address_format, &name, buffer, length)
			: -FI_ENOTCONN;
}

static int connection_getname(fid_t fid, void *buffer, size_t *length)
{
	return give_end(connection_of(fid), &connection_of(fid)->local, buffer, length);
}

static int connection_getpeer(struct fid_ep *fid, void *buffer, size_t *length)
{
	return give_end(connection_of(&fid->fid), &connection_of(&fid->fid)->remote, buffer,
			length);
}

struct fi_ops_cm keel_connection_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = connection_setname,
	.getname = connection_getname,
	.getpeer = connection_getpeer,
	.connect = connection_connect,
	.listen = keel_no_listen,
	.accept = connection_accept,
	.reject = keel_no_reject,
	.shutdown = connection_shutdown,
	.join = keel_no_join,
};

static int open_carrier(struct keel_domain *domain)
{
	struct keel_carrier *carrier = calloc(1, sizeof(*carrier));
	struct keel_ep *ep = carrier ? keel_ep_create(domain, &(struct fi_info){0}, false) : NULL;
	int error = ep ? keel_ep_start(ep, NULL) : -FI_ENOMEM;

	if (error) {
		if (ep)
			keel_ep_destroy(ep);
		free(carrier);
		return error;
	}
	carrier->ep = ep;
	keel_channels_init(&carrier->channels);
	keel_lock_acquire(keel_ep_lock(ep));
	ep->endpoint.channels = &carrier->channels;
	ep->endpoint.av_table = &carrier->channels.av_table;
	keel_endpoint_enable(&ep->endpoint, &ep->endpoint);
	keel_endpoint_follow_bindings(&ep->endpoint);
	keel_lock_release(keel_ep_lock(ep));
	domain->carrier = carrier;
	return 0;
}

/* It closes with the last connection, as a process may then exit without closing its domain. */
static int leave_carrier(struct keel_connection *connection)
{
	struct keel_domain *domain = connection->ep->domain;
	struct keel_carrier *carrier = connection->carrier;
	bool is_last;
	int error;

	pthread_mutex_lock(&domain->carrier_mutex);
	keel_lock_acquire(keel_ep_lock(carrier->ep));
	keel_channel_close(&connection->channel);
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the list holds it
	DL_DELETE(carrier->connections, connection);
	is_last = !carrier->connections;
	keel_lock_release(keel_ep_lock(carrier->ep));
	domain->carrier = is_last ? NULL : carrier;
	pthread_mutex_unlock(&domain->carrier_mutex);
	if (!is_last)
		return 0;
	error = keel_ep_stop(carrier->ep);
	keel_ep_destroy(carrier->ep);
	keel_channels_destroy(&carrier->channels);
	free(carrier);
	/* All else that it had to deliver were notices. */
	return connection->channel.was_connected && !connection->channel.has_ended ? error : 0;
}

static int join_carrier(struct keel_connection *connection)
{
	struct keel_ep *ep = connection->ep;
	struct keel_domain *domain = ep->domain;
	struct keel_endpoint *carrier;
	int error;

	pthread_mutex_lock(&domain->carrier_mutex);
	error = domain->carrier ? 0 : open_carrier(domain);
	if (!error) {
		connection->carrier = domain->carrier;
		carrier = &domain->carrier->ep->endpoint;
		keel_lock_acquire(keel_ep_lock(ep));
		error = keel_channel_open(&connection->channel, &ep->endpoint, carrier)
				? 0
				: -FI_ENOMEM;
		connection->channel.ended = channel_ended;
		carrier->reports_accesses |= ep->endpoint.reports_accesses;
		DL_APPEND(domain->carrier->connections, connection);
		keel_lock_release(keel_ep_lock(ep));
	}
	pthread_mutex_unlock(&domain->carrier_mutex);
	if (error && connection->carrier)
		leave_carrier(connection);
	return error;
}

/* Another member of a shared receive context takes its place there. */
static void leave_shared_context(struct keel_connection *connection)
{
	struct keel_endpoint *front = &connection->ep->endpoint, *receiver = front->receiver;
	struct keel_connection *other;

	front->receiver = front;
	if (receiver == front || receiver->stand_in != front)
		return;
	receiver->stand_in = receiver;
	DL_FOREACH(connection->carrier->connections, other) {
		if (other->ep->endpoint.receiver == receiver) {
			receiver->stand_in = &other->ep->endpoint;
			return;
		}
	}
}

int keel_connection_close(struct keel_ep *ep)
{
	struct keel_connection *connection = ep->connection;
	int error, last_error;

	keel_passive_reject(connection->request, NULL, 0);
	keel_triggers_drop(ep);
	keel_lock_acquire(keel_ep_lock(ep));
	ep->endpoint.closing = true;
	end_call(connection, OVER);
	error = keel_channel_shut_down(&connection->channel);
	leave_shared_context(connection);
	keel_ep_unbind(ep, FI_TRANSMIT | FI_RECV);
	keel_shared_unbind(ep);
	keel_receiver_close(&ep->endpoint);
	keel_lock_release(keel_ep_lock(ep));
	last_error = leave_carrier(connection);
	keel_eq_forget(ep->eq, &ep->endpoint.fid.fid);
	free(connection);
	return error ? error : last_error;
}

static int take_handle(struct keel_connection *connection, struct fid *handle)
{
	int fd;

	if (!handle)
		return 0;
	connection->request = keel_passive_find_request(handle);
	if (connection->request)
		return 0;
	if (!keel_is_open(handle, FI_CLASS_PEP)) {
		keel_report(
			"the handle of an fi_info is no open passive endpoint, and no connection "
			"request that waits for an answer");
		return -FI_EINVAL;
	}
	fd = keel_passive_take_socket(handle, &connection->local);
	connection->call.watch.fd = MAX(fd, -1);
	return MIN(fd, 0);
}

int keel_connection_open(struct keel_ep *ep, const struct fi_info *info)
{
	struct keel_connection *connection = calloc(1, sizeof(*connection));
	int error = keel_ep_allow_events(ep);

	if (error || !connection || !keel_receiver_open(&ep->endpoint)) {
		free(connection);
		return error ? error : -FI_ENOMEM;
	}
	ep->connection = connection;
	ep->endpoint.av_table = NULL;
	ep->endpoint.is_indirect = true;
	ep->endpoint.fid.cm = &keel_connection_cm_ops;
	connection->ep = ep;
	connection->local = keel_name_ip(&ep->source);
	connection->check.expired = check_for_lane;
	keel_ip_call_init(&connection->call, keel_endpoint_service(&ep->endpoint), take_answer);
	error = take_handle(connection, info->handle);
	if (!error)
		error = join_carrier(connection);
	if (!error)
		return 0;
	if (connection->call.watch.fd >= 0)
		close(connection->call.watch.fd);
	keel_receiver_close(&ep->endpoint);
	free(connection);
	return error;
}
