/* SPDX-License-Identifier: BSD-2-Clause */
/* Untagged messages, and the general path of all messages. */
#include "api/call.h"
#include "api/message.h"

ssize_t keel_message_wake(struct keel_endpoint_peer *sleeper)
{
	keel_peer_wake(&sleeper->core);
	keel_lock_leave_fast(&sleeper->core.lane.interface->resources->lock);
	return 0;
}

static KEEL_NOINLINE ssize_t send_indirectly(struct keel_endpoint *endpoint,
					     const struct keel_request *request)
{
	return keel_call_submit(endpoint, &(struct keel_call){FI_MSG, .message = *request});
}

ssize_t keel_message_send(struct keel_endpoint *endpoint, const struct keel_request *request)
{
	if (keel_call_is_indirect(endpoint, request->flags))
		return send_indirectly(endpoint, request);
	KEEL_TRANSFER(endpoint, keel_send(endpoint, request));
}

ssize_t keel_message_send_vector(struct keel_endpoint *endpoint, const struct iovec *parts,
				 void *const *descriptors, size_t count,
				 struct keel_request *request)
{
	int error = keel_buffers_take(endpoint, &request->buffers, parts, descriptors, count);

	return error ? error : keel_message_send(endpoint, request);
}

ssize_t keel_message_receive(struct keel_endpoint *endpoint, const struct iovec *parts,
			     void *const *descriptors, size_t count, struct keel_request *request)
{
	int error = keel_buffers_take(endpoint, &request->buffers, parts, descriptors, count);

	if (keel_unlikely(endpoint->is_indirect))
		endpoint = keel_call_endpoint(endpoint);
	KEEL_TRANSFER(endpoint, error ? error : keel_receive(endpoint->stand_in, request));
}

ssize_t keel_message_receive_rest(struct keel_endpoint *endpoint,
				  const struct keel_fast_receive *receive)
{
	struct keel_lock *lock = keel_engine_lock(endpoint->engine);
	bool fast = keel_lock_enter(lock),
	     posted = keel_fast_post(false, endpoint->engine, endpoint, receive);

	keel_lock_leave(lock, fast);
	if (posted)
		return 0;
	return keel_message_receive(
		endpoint, &(struct iovec){receive->buffer, receive->length}, NULL, 1,
		&(struct keel_request){
			.address = receive->address,
			.tag = receive->tag,
			.ignore = *receive->ignore,
			.context = *receive->context,
			.flags = receive->tagged
					 ? FI_TAGGED | (endpoint->receive_flags & FI_COMPLETION)
					 : FI_MSG | endpoint->receive_flags});
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t address, void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct keel_request request = {
		.address = address, .context = context, .flags = FI_MSG | endpoint->receive_flags};

	return keel_message_receive(endpoint, parts, descriptors, count, &request);
}

static KEEL_NOINLINE ssize_t msg_recv_described(struct fid_ep *fid, void *buffer, size_t length,
						void *descriptor, fi_addr_t address, void *context)
{
	return msg_recvv(fid, &(struct iovec){buffer, length}, &descriptor, 1, address, context);
}

static ssize_t msg_recv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			fi_addr_t address, void *context)
{
	static const uint64_t no_bits;

	if (keel_may_be_on_gpu(descriptor))
		return msg_recv_described(fid, buffer, length, descriptor, address, context);
	return keel_message_receive_buffer(keel_endpoint_of(fid), false, buffer, length, address, 0,
					   &no_bits, &context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (flags & ~(KEEL_RECEIVE_OP_FLAGS | KEEL_IGNORED_RECEIVE_FLAGS))
		return -FI_EBADFLAGS;
	return keel_message_receive(
		endpoint, message->msg_iov, message->desc, message->iov_count,
		&(struct keel_request){.address = message->addr,
				       .context = message->context,
				       .flags = FI_MSG |
						keel_explicit_receive_flags(endpoint, flags)});
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t address, void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct keel_request request = {
		.address = address, .context = context, .flags = FI_MSG | endpoint->send_flags};

	return keel_message_send_vector(endpoint, parts, descriptors, count, &request);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (flags & ~KEEL_SEND_FLAGS)
		return -FI_EBADFLAGS;
	return keel_message_send_vector(
		endpoint, message->msg_iov, message->desc, message->iov_count,
		&(struct keel_request){.address = message->addr,
				       .data = message->data,
				       .context = message->context,
				       .flags =
					       FI_MSG | keel_explicit_send_flags(endpoint, flags)});
}

KEEL_DEFINE_SEND(msg_send, descriptor,
		 (struct fid_ep * fid, const void *buffer, size_t length, void *descriptor,
		  fi_addr_t address, void *context),
		 (fid, buffer, length, descriptor, address, context), .context = context)

KEEL_DEFINE_SEND(msg_senddata, descriptor,
		 (struct fid_ep * fid, const void *buffer, size_t length, void *descriptor,
		  uint64_t data, fi_addr_t address, void *context),
		 (fid, buffer, length, descriptor, data, address, context), .has = KEEL_HAS_DATA,
		 .data = data, .context = context)

KEEL_DEFINE_SEND(msg_inject, NULL,
		 (struct fid_ep * fid, const void *buffer, size_t length, fi_addr_t address),
		 (fid, buffer, length, address), .inject = true)

KEEL_DEFINE_SEND(msg_injectdata, NULL,
		 (struct fid_ep * fid, const void *buffer, size_t length, uint64_t data,
		  fi_addr_t address),
		 (fid, buffer, length, data, address), .inject = true, .has = KEEL_HAS_DATA,
		 .data = data)

struct fi_ops_msg keel_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};
