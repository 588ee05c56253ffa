/* SPDX-License-Identifier: BSD-2-Clause */
/* Tagged messages. */
#include "api/message.h"

#define RECEIVE_FLAGS (FI_COMPLETION | FI_PEEK | FI_CLAIM | FI_DISCARD | KEEL_IGNORED_RECEIVE_FLAGS)

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			    size_t count, fi_addr_t address, uint64_t tag, uint64_t ignore,
			    void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct keel_request request = {.address = address,
				       .tag = tag,
				       .ignore = ignore,
				       .context = context,
				       .flags = FI_TAGGED |
						(endpoint->receive_flags & FI_COMPLETION)};

	return keel_message_receive(endpoint, parts, descriptors, count, &request);
}

static KEEL_NOINLINE ssize_t tagged_recv_described(struct fid_ep *fid, void *buffer, size_t length,
						   void *descriptor, fi_addr_t address,
						   uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvv(fid, &(struct iovec){buffer, length}, &descriptor, 1, address, tag,
			    ignore, context);
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			   fi_addr_t address, uint64_t tag, uint64_t ignore, void *context)
{
	if (keel_may_be_on_gpu(descriptor))
		return tagged_recv_described(fid, buffer, length, descriptor, address, tag, ignore,
					     context);
	return keel_message_receive_buffer(keel_endpoint_of(fid), true, buffer, length, address,
					   tag, &ignore, &context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	bool fills = !(flags & (FI_PEEK | FI_DISCARD));

	if (flags & ~RECEIVE_FLAGS)
		return -FI_EBADFLAGS;
	return keel_message_receive(
		endpoint, message->msg_iov, message->desc, fills ? message->iov_count : 0,
		&(struct keel_request){.address = message->addr,
				       .tag = message->tag,
				       .ignore = message->ignore,
				       .context = message->context,
				       .flags = FI_TAGGED |
						keel_explicit_receive_flags(endpoint, flags)});
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			    size_t count, fi_addr_t address, uint64_t tag, void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct keel_request request = {.address = address,
				       .tag = tag,
				       .context = context,
				       .flags = FI_TAGGED | endpoint->send_flags};

	return keel_message_send_vector(endpoint, parts, descriptors, count, &request);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *message,
			      uint64_t flags)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (flags & ~KEEL_SEND_FLAGS)
		return -FI_EBADFLAGS;
	return keel_message_send_vector(
		endpoint, message->msg_iov, message->desc, message->iov_count,
		&(struct keel_request){.address = message->addr,
				       .tag = message->tag,
				       .data = message->data,
				       .context = message->context,
				       .flags = FI_TAGGED |
						keel_explicit_send_flags(endpoint, flags)});
}

KEEL_DEFINE_SEND(tagged_send, descriptor,
		 (struct fid_ep * fid, const void *buffer, size_t length, void *descriptor,
		  fi_addr_t address, uint64_t tag, void *context),
		 (fid, buffer, length, descriptor, address, tag, context), .has = KEEL_HAS_TAG,
		 .tag = tag, .context = context)

KEEL_DEFINE_SEND(tagged_senddata, descriptor,
		 (struct fid_ep * fid, const void *buffer, size_t length, void *descriptor,
		  uint64_t data, fi_addr_t address, uint64_t tag, void *context),
		 (fid, buffer, length, descriptor, data, address, tag, context),
		 .has = KEEL_HAS_TAG | KEEL_HAS_DATA, .tag = tag, .data = data, .context = context)

KEEL_DEFINE_SEND(tagged_inject, NULL,
		 (struct fid_ep * fid, const void *buffer, size_t length, fi_addr_t address,
		  uint64_t tag),
		 (fid, buffer, length, address, tag), .inject = true, .has = KEEL_HAS_TAG,
		 .tag = tag)

KEEL_DEFINE_SEND(tagged_injectdata, NULL,
		 (struct fid_ep * fid, const void *buffer, size_t length, uint64_t data,
		  fi_addr_t address, uint64_t tag),
		 (fid, buffer, length, data, address, tag), .inject = true,
		 .has = KEEL_HAS_TAG | KEEL_HAS_DATA, .tag = tag, .data = data)

struct fi_ops_tagged keel_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
