/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * As much of rdma_cm as connected endpoints need. Its addresses are the loopback ones, and its
 * ports are one space for the whole cluster, so a connection goes to whichever host listens on
 * the port. Each host uses its first active port. Connection messages are never lost.
 */
#include "kernel/cm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_EPHEMERAL_PORT 32768
#define REJECT_NO_LISTENER 8
#define REJECT_BY_CONSUMER 28

/* enum rdma_cm_event_type, whose header cannot be included together with the kernel's. */
enum cm_event {
	ADDRESS_RESOLVED = 0,
	ADDRESS_ERROR = 1,
	ROUTE_RESOLVED = 2,
	CONNECT_REQUEST = 4,
	CONNECT_RESPONSE = 5,
	REJECTED = 8,
	ESTABLISHED = 9,
	DISCONNECTED = 10,
};

static struct table ids;
static uint64_t psn_chance;

static struct cm_id *create_id(struct file *file)
{
	struct cm_id *id = allocate(sizeof(*id));

	id->number = table_add(&ids, id);
	id->file = file;
	id->psn = random_next(&psn_chance) & PSN_MASK;
	return id;
}

static struct cm_id *find_id(const struct call *call, uint32_t number)
{
	struct cm_id *id = table_get(&ids, number);

	return id && id->file->process == call->process ? id : NULL;
}

/* A request is the listener's event, though it names the new id. */
static void post(struct cm_id *id, enum cm_event type, int status,
		 const struct rdma_ucm_conn_param *parameters)
{
	struct cm_id *owner = type == CONNECT_REQUEST ? id->listener : id;
	struct rdma_ucm_event_resp event = {.id = id->number, .event = type, .status = status};

	if (parameters) {
		event.param.conn = *parameters;
		event.param.conn.responder_resources = parameters->initiator_depth;
		event.param.conn.initiator_depth = parameters->responder_resources;
	}
	event.uid = owner->user_id;
	event_post(&owner->file->events, &event, sizeof(event), &owner->events_read);
}

/* Ends the connection or the attempt, and tells the other side. */
static void hang_up(struct cm_id *id, const struct rdma_ucm_conn_param *parameters)
{
	struct cm_id *peer = id->peer;

	id->state = ENDED;
	if (!peer)
		return;
	/* A passive side that has not accepted yet has no user id to give an event to. */
	if (peer->state == CONNECTED)
		post(peer, DISCONNECTED, 0, NULL);
	else if (peer->user_id)
		post(peer, REJECTED, REJECT_BY_CONSUMER, parameters);
	peer->state = ENDED;
	peer->peer = id->peer = NULL;
}

static void free_id(struct cm_id *id)
{
	uint32_t number = id->number;

	hang_up(id, NULL);
	event_withdraw(&id->file->events, &id->events_read);
	free(id);
	table_remove(&ids, number);
}

static void destroy_id(struct cm_id *id)
{
	for (uint32_t i = 0; i < ids.capacity; i++) {
		struct cm_id *unread = table_get(&ids, i);

		if (unread && unread->listener == id)
			free_id(unread);
	}
	free_id(id);
}

void cm_close(struct file *file)
{
	for (uint32_t i = 0; i < ids.capacity; i++) {
		struct cm_id *id = table_get(&ids, i);

		if (id && id->file == file)
			destroy_id(id);
	}
}

static struct cm_id *port_owner(in_port_t port)
{
	for (uint32_t i = 0; i < ids.capacity; i++) {
		struct cm_id *id = table_get(&ids, i);

		if (id && id->owns_port && id->source.sin6_port == port)
			return id;
	}
	return NULL;
}

static int bind_id(struct cm_id *id, struct sockaddr_in6 address)
{
	static uint16_t next_port;

	if (id->owns_port || (address.sin6_family != AF_INET && address.sin6_family != AF_INET6))
		return EINVAL;
	if (!cm_is_wildcard(&address)) {
		id->port = cm_is_loopback(&address) ? cm_first_active_port(id->file->process->host)
						    : NULL;
		if (!id->port)
			return ENODEV;
	}
	for (int tries = 0; !address.sin6_port && tries < FIRST_EPHEMERAL_PORT; tries++) {
		in_port_t candidate = htons(FIRST_EPHEMERAL_PORT | next_port++);

		address.sin6_port = port_owner(candidate) ? 0 : candidate;
	}
	if (!address.sin6_port || port_owner(address.sin6_port))
		return EADDRINUSE;
	id->source = address;
	id->owns_port = true;
	return 0;
}

static int resolve_address(struct cm_id *id, const struct rdma_ucm_resolve_ip *command)
{
	struct sockaddr_in6 source = command->src_addr;
	in_port_t source_port;
	int error;

	if (!source.sin6_family)
		source = (struct sockaddr_in6){.sin6_family = command->dst_addr.sin6_family};
	error = id->owns_port ? 0 : bind_id(id, source);
	if (error)
		return error;
	id->destination = command->dst_addr;
	id->port = cm_first_active_port(id->file->process->host);
	if (!id->port || !cm_is_loopback(&id->destination)) {
		post(id, ADDRESS_ERROR, -EHOSTUNREACH, NULL);
		return 0;
	}
	if (cm_is_wildcard(&id->source)) {
		source_port = id->source.sin6_port;
		id->source = id->destination;
		id->source.sin6_port = source_port;
	}
	post(id, ADDRESS_RESOLVED, 0, NULL);
	return 0;
}

static int connect_id(struct cm_id *id, const struct rdma_ucm_connect *command)
{
	struct cm_id *listener = port_owner(id->destination.sin6_port), *passive;
	struct port *remote = listener ? cm_first_active_port(listener->file->process->host) : NULL;

	if (id->state != IDLE || !id->remote_port || !command->conn_param.valid)
		return EINVAL;
	if (!remote || listener->state != LISTENING || remote->fabric != id->port->fabric) {
		id->state = ENDED;
		post(id, REJECTED, REJECT_NO_LISTENER, NULL);
		return 0;
	}
	passive = create_id(listener->file);
	passive->listener = listener;
	passive->state = REQUESTED;
	passive->source = id->destination;
	passive->destination = id->source;
	passive->port = id->remote_port = remote;
	passive->remote_port = id->port;
	passive->remote_psn = id->psn;
	passive->theirs = id->mine = command->conn_param;
	passive->mine.initiator_depth = id->mine.responder_resources;
	passive->mine.responder_resources = id->mine.initiator_depth;
	passive->retry_count = id->retry_count = MIN(id->mine.retry_count, 7);
	passive->peer = id;
	id->peer = passive;
	id->remote_psn = passive->psn;
	id->state = REQUESTING;
	post(passive, CONNECT_REQUEST, 0, &id->mine);
	return 0;
}

/* The passive side accepts the request; then the active side accepts the response. */
static int accept_id(struct cm_id *id, const struct rdma_ucm_accept *command)
{
	struct cm_id *peer = id->peer;

	if (id->state == REQUESTED) {
		id->user_id = command->uid;
		id->state = ACCEPTED;
		peer->theirs = id->mine = command->conn_param;
		peer->mine.initiator_depth = id->mine.responder_resources;
		peer->mine.responder_resources = id->mine.initiator_depth;
		peer->state = RESPONDED;
		post(peer, CONNECT_RESPONSE, 0, &id->mine);
		return 0;
	}
	if (id->state != RESPONDED)
		return EINVAL;
	id->state = peer->state = CONNECTED;
	post(peer, ESTABLISHED, 0, NULL);
	return 0;
}

static int reject_id(struct cm_id *id, const struct rdma_ucm_reject *command)
{
	struct rdma_ucm_conn_param parameters = {.private_data_len = command->private_data_len};

	memcpy(parameters.private_data, command->private_data, sizeof(parameters.private_data));
	hang_up(id, &parameters);
	return 0;
}

static int disconnect_id(struct cm_id *id)
{
	if (id->state == ENDED)
		return 0;
	if (id->state != CONNECTED && id->state != ACCEPTED)
		return EINVAL;
	hang_up(id, NULL);
	post(id, DISCONNECTED, 0, NULL);
	return 0;
}

static int get_event(struct call *call)
{
	struct rdma_ucm_event_resp *event = call->out;
	size_t length = sizeof(*event);
	int error = event_take(&call->file->events, event, &length);

	if (!error && event->event == CONNECT_REQUEST)
		find_id(call, event->id)->listener = NULL;
	return error;
}

static void migrate_id(struct cm_id *id, struct file *file)
{
	event_move(&id->file->events, &file->events, &id->events_read);
	id->file = file;
	for (uint32_t i = 0; i < ids.capacity; i++) {
		struct cm_id *unread = table_get(&ids, i);

		if (unread && unread->listener == id)
			unread->file = file;
	}
}

static int execute_on_id(struct call *call, uint32_t command, struct cm_id *id)
{
	uint32_t *events_read = call->out;

	switch (command) {
	case RDMA_USER_CM_CMD_DESTROY_ID:
		*events_read = id->events_read;
		destroy_id(id);
		return 0;
	case RDMA_USER_CM_CMD_MIGRATE_ID:
		*events_read = id->events_read;
		migrate_id(id, call->file);
		return 0;
	case RDMA_USER_CM_CMD_BIND_IP:
		return bind_id(id, ((const struct rdma_ucm_bind_ip *)call->in)->addr);
	case RDMA_USER_CM_CMD_RESOLVE_IP:
		return resolve_address(id, call->in);
	case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
		if (!id->port || !id->destination.sin6_family)
			return EINVAL;
		/* Which host is meant shows only at connect; until then the path leads home. */
		id->remote_port = id->port;
		post(id, ROUTE_RESOLVED, 0, NULL);
		return 0;
	case RDMA_USER_CM_CMD_QUERY_ROUTE:
		cm_query_route(id, call->out);
		return 0;
	case RDMA_USER_CM_CMD_LISTEN:
		if (id->state != IDLE)
			return EINVAL;
		id->state = LISTENING;
		return id->owns_port ? 0
				     : bind_id(id, (struct sockaddr_in6){.sin6_family = AF_INET});
	case RDMA_USER_CM_CMD_CONNECT:
		return connect_id(id, call->in);
	case RDMA_USER_CM_CMD_ACCEPT:
		return accept_id(id, call->in);
	case RDMA_USER_CM_CMD_REJECT:
		return reject_id(id, call->in);
	case RDMA_USER_CM_CMD_DISCONNECT:
		return disconnect_id(id);
	case RDMA_USER_CM_CMD_INIT_QP_ATTR:
		return cm_describe_qp(
			id, ((const struct rdma_ucm_init_qp_attr *)call->in)->qp_state, call->out);
	default:
		return 0; /* options and notifications change nothing here */
	}
}

#define ID_IN(name)                                        \
	{                                                  \
		true, offsetof(struct rdma_ucm_##name, id) \
	}

int cm_execute(struct call *call, const void *command)
{
	/* Leaving out BIND makes librdmacm keep to IP addresses. */
	static const struct {
		bool known;
		size_t id_offset;
	} layouts[] = {
		[RDMA_USER_CM_CMD_DESTROY_ID] = ID_IN(destroy_id),
		[RDMA_USER_CM_CMD_MIGRATE_ID] = ID_IN(migrate_id),
		[RDMA_USER_CM_CMD_BIND_IP] = ID_IN(bind_ip),
		[RDMA_USER_CM_CMD_RESOLVE_IP] = ID_IN(resolve_ip),
		[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = ID_IN(resolve_route),
		[RDMA_USER_CM_CMD_QUERY_ROUTE] = ID_IN(query),
		[RDMA_USER_CM_CMD_LISTEN] = ID_IN(listen),
		[RDMA_USER_CM_CMD_CONNECT] = ID_IN(connect),
		[RDMA_USER_CM_CMD_ACCEPT] = ID_IN(accept),
		[RDMA_USER_CM_CMD_REJECT] = ID_IN(reject),
		[RDMA_USER_CM_CMD_DISCONNECT] = ID_IN(disconnect),
		[RDMA_USER_CM_CMD_INIT_QP_ATTR] = ID_IN(init_qp_attr),
		[RDMA_USER_CM_CMD_SET_OPTION] = ID_IN(set_option),
		[RDMA_USER_CM_CMD_NOTIFY] = ID_IN(notify),
	};
	const struct rdma_ucm_cmd_hdr *header = command;
	const uint64_t *words = call->in = header + 1;
	struct cm_id *id;

	call->response_length = header->out;
	call->response_address = header->out ? words[0] : 0;
	if (header->cmd == RDMA_USER_CM_CMD_GET_EVENT)
		return get_event(call);
	if (header->cmd == RDMA_USER_CM_CMD_CREATE_ID) {
		const struct rdma_ucm_create_id *create = call->in;

		id = create_id(call->file);
		id->user_id = create->uid;
		call->response_address = create->response;
		((struct rdma_ucm_create_id_resp *)call->out)->id = id->number;
		return 0;
	}
	if (header->cmd >= ARRAY_LENGTH(layouts) || !layouts[header->cmd].known)
		return ENOSYS;
	id = find_id(call, ((const uint32_t *)call->in)[layouts[header->cmd].id_offset / 4]);
	return id && !id->listener ? execute_on_id(call, header->cmd, id) : ENOENT;
}
