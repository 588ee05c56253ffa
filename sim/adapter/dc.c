/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * DC: a DCI connects to the DCT that its oldest request names, and disconnects when it has nothing
 * more for that one. In between the two are an RC pair, whose responder belongs to the connection.
 * The handshake is the half one, in which the first request goes with the connect packet.
 */
#include "adapter/adapter.h"

#include <stdlib.h>

/* What UCX's dc_mlx5.c adds to the latency, in nanoseconds. */
#define CONNECT_TIME 60

static bool same_path(const struct path *one, const struct path *other)
{
	return one->lid == other->lid && one->service_level == other->service_level &&
	       one->global == other->global && one->gid_index == other->gid_index &&
	       one->hop_limit == other->hop_limit && one->traffic_class == other->traffic_class &&
	       one->mac == other->mac && IN6_ARE_ADDR_EQUAL(&one->gid, &other->gid);
}

bool dc_is_connected_for(const struct qp *dci, const struct request *request)
{
	const struct dc_connection *connection = dci->connection;

	return request->opcode == OPCODE_NOP ||
	       (connection && connection->dct_number == request->remote_qp &&
		connection->key == request->dc_key && same_path(&dci->path, &request->path));
}

static void leave_target(struct dc_connection *connection)
{
	LIST_REMOVE(connection, target_link);
	connection->target = NULL;
	connection->broken = true;
}

/* UCX's receive path expects this CQE for a message whose sender has gone. */
static void abort_at_target(struct dc_connection *connection)
{
	if (connection->responder.has_receive)
		receive_complete(connection->target, &connection->responder.receive,
				 &(struct completion){.syndrome = SYNDROME_REMOTE_ABORTED});
	leave_target(connection);
}

void dc_close(struct dc_connection *connection)
{
	if (connection->target)
		abort_at_target(connection);
	free(connection);
}

void dc_disconnect(struct qp *dci)
{
	if (dci->connection && !late_adopt(dci->connection))
		dc_close(dci->connection);
	dci->connection = NULL;
}

void dc_drop_connections(struct qp *dct)
{
	struct dc_connection *connection;

	while ((connection = LIST_FIRST(&dct->connections))) {
		if (connection->responder.has_receive)
			receive_release(dct, &connection->responder.receive);
		leave_target(connection);
	}
}

static void connect_for(struct qp *dci, struct request *request)
{
	struct dc_connection *connection = allocate(sizeof(*connection));

	connection->source = dci->port;
	connection->pkey = qp_pkey(dci);
	connection->dct_number = request->remote_qp;
	connection->key = request->dc_key;
	connection->responder.expected_psn =
		(dci->attributes.sq_psn + request->first_packet) & PSN_MASK;
	dci->connection = connection;
	dci->path = request->path;
	dci->routed_generation = 0;
	/* A request that has waited for another target's sets out only now. */
	request->not_before = MAX(request->not_before, engine.now + wire_latency(dci)) +
			      CONNECT_TIME * engine.slowdown;
	qp_adapter(dci)->counters[COUNT_DC_CONNECTS]++;
}

void dc_follow_queue(struct qp *dci)
{
	struct request *oldest = TAILQ_FIRST(&dci->send_queue.requests);

	if (oldest && (oldest->error || dc_is_connected_for(dci, oldest)))
		return;
	dc_disconnect(dci);
	if (oldest)
		connect_for(dci, oldest);
}

struct qp *dc_find_target(const struct dc_connection *connection, struct port *port)
{
	struct qp *dct = fabric_find_receiver(port, connection->dct_number, IBV_QPT_DRIVER,
					      connection->pkey);

	if (connection->broken || !dct || dct->dc_role != DC_TARGET ||
	    (connection->target && connection->target != dct))
		return NULL;
	if (dct->dc_key != connection->key) {
		explain("%s: dropped a request with the wrong DC key", qp_name(dct));
		return NULL;
	}
	return dct;
}

struct answer dc_receive(struct dc_connection *connection, struct qp *dct,
			 const struct burst *burst)
{
	struct answer answer;

	if (!connection->target) {
		/* What follows a lost connect packet belongs to no connection. */
		if (burst->psn != connection->responder.expected_psn)
			return (struct answer){.kind = ANSWER_NONE};
		connection->target = dct;
		LIST_INSERT_HEAD(&dct->connections, connection, target_link);
	}
	answer = responder_receive(dct, &connection->responder, burst);
	if (answer.kind == ANSWER_FATAL)
		abort_at_target(connection);
	return answer;
}

struct path dc_return_path(const struct qp *dci, const struct qp *dct)
{
	struct path path = dct->path;

	path.lid = dci->port->lid;
	path.global = dci->path.global;
	if (path.global)
		path.gid = dci->port->gids[dci->path.gid_index].address;
	return path;
}

/* A DCT answers from the GID that is at its index now, whichever one the request was sent to. */
bool dc_answer_finds_way(const struct qp *dci, const struct qp *dct)
{
	struct path path = dc_return_path(dci, dct);
	const struct gid_entry *source = &dct->port->gids[path.gid_index];

	if (path.global && (!IN6_ARE_ADDR_EQUAL(&source->address, &dci->path.gid) ||
			    source->version != dci->port->gids[dci->path.gid_index].version))
		return false;
	return fabric_route(dct->port, &path) == dci->port;
}
