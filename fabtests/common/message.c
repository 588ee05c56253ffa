/* SPDX-License-Identifier: BSD-2-Clause */
#include "message.h"

#include <stdlib.h>

#include <rdma/fi_tagged.h>

#include "group.h"

static const struct message marker = {.tag = 0x6d61726b6572, .flags = FI_COMPLETION};

enum call inject_if_possible(const struct endpoint *endpoint, size_t length)
{
	return length <= endpoint->info->tx_attr->inject_size ? CALL_INJECT : CALL_PLAIN;
}

uint64_t message_seed(const struct message *message)
{
	return message->seed * 1009 + message->tag * 131 + message->length;
}

bool message_has_data(const struct message *message)
{
	return message->data || (message->flags & FI_REMOTE_CQ_DATA);
}

static uint64_t kind_of(const struct message *message)
{
	return message->untagged ? FI_MSG : FI_TAGGED;
}

bool transfer_is_silent(const struct transfer *transfer, uint64_t default_flags)
{
	const struct message *message = &transfer->message;
	uint64_t flags = message->call == CALL_MESSAGE ? message->flags : default_flags;

	return message->call == CALL_INJECT ||
	       (transfer->endpoint->setup.selective && !(flags & FI_COMPLETION));
}

static bool is_injected(const struct message *message)
{
	return message->call == CALL_INJECT || (message->flags & FI_INJECT);
}

struct transfer *transfer_create(struct endpoint *endpoint, const struct message *message)
{
	struct transfer *transfer = allocate(sizeof(*transfer));
	size_t pieces = message->pieces == NO_PIECES ? 0 : MAX(message->pieces, 1);

	transfer->endpoint = endpoint;
	transfer->message = *message;
	if (message->flags)
		transfer->message.call = CALL_MESSAGE;
	transfer->operation.may_fail = message->may_fail;
	transfer->operation.silent = transfer_is_silent(transfer, endpoint->setup.receive_flags);
	/* The rank makes the two ends of a transfer cut their vectors differently. */
	buffer_create_in(&transfer->buffer, on_gpu() && transfer->message.call != CALL_INJECT,
			 message->length, pieces, message_seed(message) * MAX_RANKS + rank);
	return transfer;
}

struct transfer *transfer_create_outgoing(struct endpoint *endpoint, const struct message *message)
{
	struct transfer *transfer = transfer_create(endpoint, message);

	buffer_fill(&transfer->buffer, message_seed(message));
	transfer->operation.silent = transfer_is_silent(transfer, endpoint->setup.send_flags);
	if (!is_injected(message))
		transfer->operation.outgoing = &transfer->buffer;
	return transfer;
}

void transfer_descriptors(struct transfer *transfer, void *descriptors[MAX_PIECES])
{
	void *descriptor = buffer_descriptor(&transfer->buffer, transfer->endpoint->domain);

	for (size_t i = 0; i < MAX_PIECES; i++)
		descriptors[i] = descriptor;
}

void transfer_accepted(struct transfer *transfer)
{
	if (is_injected(&transfer->message))
		buffer_scribble(&transfer->buffer);
}

void transfer_destroy(struct transfer *transfer)
{
	buffer_destroy(&transfer->buffer);
	free(transfer);
}

/* The calls get a copy of the vector that dies with them: a provider must not keep a pointer. */
struct arguments {
	struct iovec vector[MAX_PIECES];
	void *descriptors[MAX_PIECES];
	struct fi_msg plain;
	struct fi_msg_tagged tagged;
};

static void arguments_init(struct arguments *arguments, struct transfer *transfer, int peer)
{
	const struct message *message = &transfer->message;

	for (size_t i = 0; i < MAX_PIECES; i++)
		arguments->vector[i] = transfer->buffer.pieces[i];
	transfer_descriptors(transfer, arguments->descriptors);
	arguments->plain = (struct fi_msg){
		.desc = *arguments->descriptors ? arguments->descriptors : NULL,
		.msg_iov = transfer->buffer.count ? arguments->vector : NULL,
		.iov_count = transfer->buffer.count,
		.addr = address_of(transfer->endpoint, peer),
		.context = &transfer->operation,
		.data = message->data,
	};
	arguments->tagged = (struct fi_msg_tagged){
		.msg_iov = arguments->plain.msg_iov,
		.desc = arguments->plain.desc,
		.iov_count = arguments->plain.iov_count,
		.addr = arguments->plain.addr,
		.context = arguments->plain.context,
		.data = message->data,
		.tag = message->tag,
		.ignore = message->ignore,
	};
}

static ssize_t call_send(struct fid_ep *ep, const struct message *message,
			 const struct arguments *arguments)
{
	const struct fi_msg *call = &arguments->plain;
	const void *bytes = arguments->vector[0].iov_base;
	bool data = message_has_data(message);
	size_t length = message->length;

	switch (message->call) {
	case CALL_PLAIN:
		return data ? fi_senddata(ep, bytes, length, *arguments->descriptors, call->data,
					  call->addr, call->context)
			    : fi_send(ep, bytes, length, *arguments->descriptors, call->addr,
				      call->context);
	case CALL_VECTOR:
		return fi_sendv(ep, call->msg_iov, call->desc, call->iov_count, call->addr,
				call->context);
	case CALL_INJECT:
		return data ? fi_injectdata(ep, bytes, length, call->data, call->addr)
			    : fi_inject(ep, bytes, length, call->addr);
	default:
		return fi_sendmsg(ep, call, message->flags | (data ? FI_REMOTE_CQ_DATA : 0));
	}
}

static ssize_t call_tagged_send(struct fid_ep *ep, const struct message *message,
				const struct arguments *arguments)
{
	const struct fi_msg_tagged *call = &arguments->tagged;
	const void *bytes = arguments->vector[0].iov_base;
	bool data = message_has_data(message);
	size_t length = message->length;

	switch (message->call) {
	case CALL_PLAIN:
		return data ? fi_tsenddata(ep, bytes, length, *arguments->descriptors, call->data,
					   call->addr, call->tag, call->context)
			    : fi_tsend(ep, bytes, length, *arguments->descriptors, call->addr,
				       call->tag, call->context);
	case CALL_VECTOR:
		return fi_tsendv(ep, call->msg_iov, call->desc, call->iov_count, call->addr,
				 call->tag, call->context);
	case CALL_INJECT:
		return data ? fi_tinjectdata(ep, bytes, length, call->data, call->addr, call->tag)
			    : fi_tinject(ep, bytes, length, call->addr, call->tag);
	default:
		return fi_tsendmsg(ep, call, message->flags | (data ? FI_REMOTE_CQ_DATA : 0));
	}
}

ssize_t try_send(struct transfer *transfer, int peer)
{
	const struct message *message = &transfer->message;
	struct arguments arguments;
	ssize_t result;

	arguments_init(&arguments, transfer, peer);
	result = (message->untagged ? call_send : call_tagged_send)(transfer->endpoint->ep, message,
								    &arguments);
	if (!result)
		transfer_accepted(transfer);
	return result;
}

ssize_t try_receive(struct transfer *transfer, int source)
{
	const struct message *message = &transfer->message;
	void *bytes = transfer->buffer.pieces[0].iov_base;
	struct fid_ep *ep = transfer->endpoint->ep;
	struct arguments arguments;
	const struct fi_msg_tagged *call = &arguments.tagged;

	arguments_init(&arguments, transfer, source);
	switch (message->call) {
	case CALL_VECTOR:
		return message->untagged
			       ? fi_recvv(ep, call->msg_iov, call->desc, call->iov_count,
					  call->addr, call->context)
			       : fi_trecvv(ep, call->msg_iov, call->desc, call->iov_count,
					   call->addr, call->tag, call->ignore, call->context);
	case CALL_MESSAGE:
		return message->untagged ? fi_recvmsg(ep, &arguments.plain, message->flags)
					 : fi_trecvmsg(ep, call, message->flags);
	default:
		return message->untagged
			       ? fi_recv(ep, bytes, message->length, *arguments.descriptors,
					 call->addr, call->context)
			       : fi_trecv(ep, bytes, message->length, *arguments.descriptors,
					  call->addr, call->tag, call->ignore, call->context);
	}
}

struct transfer *post_send(struct endpoint *endpoint, int peer, const struct message *message)
{
	struct transfer *transfer = transfer_create_outgoing(endpoint, message);

	POST(try_send(transfer, peer));
	return transfer;
}

struct transfer *post_receive(struct endpoint *endpoint, int source, const struct message *message)
{
	struct transfer *transfer = transfer_create(endpoint, message);

	POST(try_receive(transfer, source));
	return transfer;
}

void transfer_finish(struct transfer *transfer, uint64_t entry_flags)
{
	if (!transfer->operation.silent) {
		await(&transfer->operation);
		CHECK_EQUAL(transfer->operation.entry.err, 0);
		if (transfer->endpoint->setup.cq_format >= FI_CQ_FORMAT_MSG)
			check_entry_flags(&transfer->operation.entry, entry_flags);
	}
	transfer_destroy(transfer);
}

void finish_send(struct transfer *transfer)
{
	transfer_finish(transfer, FI_SEND | kind_of(&transfer->message));
}

void check_envelope(const struct transfer *transfer, int sender, const struct message *sent)
{
	const struct fi_cq_err_entry *entry = &transfer->operation.entry;
	const struct endpoint *endpoint = transfer->endpoint;
	enum fi_cq_format format = entry->err ? FI_CQ_FORMAT_TAGGED : endpoint->setup.cq_format;
	bool data = message_has_data(sent);

	if (format >= FI_CQ_FORMAT_TAGGED && !sent->untagged)
		CHECK_EQUAL(entry->tag, sent->tag);
	if (format >= FI_CQ_FORMAT_MSG)
		check_entry_flags(entry, FI_RECV | kind_of(sent) | (data ? FI_REMOTE_CQ_DATA : 0));
	if (format >= FI_CQ_FORMAT_DATA && data)
		CHECK_EQUAL(entry->data, sent->data);
	if ((endpoint->setup.caps & FI_SOURCE) && !entry->err)
		CHECK_EQUAL(transfer->operation.source,
			    sender == ANY_RANK ? FI_ADDR_NOTAVAIL : endpoint->peers[sender]);
}

void finish_receive(struct transfer *transfer, int sender, const struct message *sent)
{
	const struct fi_cq_err_entry *entry = &transfer->operation.entry;
	size_t placed = MIN(sent->length, transfer->message.length);
	bool truncated = placed < sent->length;

	if (!transfer->operation.silent || truncated) {
		await(&transfer->operation);
		CHECK_EQUAL(entry->err, truncated ? FI_ETRUNC : 0);
		check_envelope(transfer, sender, sent);
		if (truncated || transfer->endpoint->setup.cq_format >= FI_CQ_FORMAT_MSG)
			CHECK_EQUAL(entry->len, placed);
		CHECK_EQUAL(entry->olen, sent->length - placed);
	}
	buffer_check(&transfer->buffer, message_seed(sent), placed);
	if (transfer->buffer.registration)
		transfer->endpoint->received_on_gpu += placed;
	transfer_destroy(transfer);
}

struct message receive_for(const struct message *sent)
{
	return (struct message){
		.length = sent->length,
		.untagged = sent->untagged,
		.tag = sent->tag,
		.seed = sent->seed,
		.flags = sent->flags & FI_COMPLETION,
	};
}

void send_message(struct endpoint *endpoint, int peer, const struct message *message)
{
	finish_send(post_send(endpoint, peer, message));
}

void receive_message(struct endpoint *endpoint, int sender, const struct message *sent)
{
	struct message receive = receive_for(sent);

	finish_receive(post_receive(endpoint, sender, &receive), sender, sent);
}

void cancel_receive(struct transfer *transfer)
{
	transfer->operation.may_fail = true;
	CHECK(!transfer->operation.done);
	CHECK_OK(fi_cancel(&transfer->endpoint->ep->fid, &transfer->operation));
	await(&transfer->operation);
	CHECK_EQUAL(transfer->operation.entry.err, FI_ECANCELED);
	check_entry_flags(&transfer->operation.entry, FI_RECV | kind_of(&transfer->message));
	buffer_check(&transfer->buffer, 0, 0);
	transfer_destroy(transfer);
}

void send_marker(struct endpoint *endpoint, int peer)
{
	send_message(endpoint, peer, &marker);
}

void receive_marker(struct endpoint *endpoint, int sender)
{
	receive_message(endpoint, sender, &marker);
}

struct transfer *post_marker_receive(struct endpoint *endpoint, int sender)
{
	return post_receive(endpoint, sender, &marker);
}

void finish_marker_receive(struct transfer *transfer, int sender)
{
	finish_receive(transfer, sender, &marker);
}

void greet_partner(struct endpoint *endpoint)
{
	for (int side = 0; side < SIDES; side++)
		(side == side_of(rank) ? send_marker : receive_marker)(endpoint, partner());
	barrier();
}
