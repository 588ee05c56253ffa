/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA calls. */
#include "proto/rma.h"
#include "api/transfer.h"

static ssize_t submit(struct keel_endpoint *endpoint, const struct fi_msg_rma *message,
		      uint64_t flags)
{
	struct keel_rma_request request = {
		.address = message->addr,
		.target_count = message->rma_iov_count,
		.data = message->data,
		.context = message->context,
		.flags = flags & FI_READ ? flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA) : flags,
	};

	if (request.target_count > KEEL_IOV_LIMIT ||
	    keel_buffers_set_vector(&request.buffers, message->msg_iov, message->iov_count))
		return -FI_EINVAL;
	for (size_t i = 0; i < request.target_count; i++) {
		const struct fi_rma_iov *target = &message->rma_iov[i];

		request.targets[i] = (struct keel_target){target->addr, target->len, target->key};
	}
	KEEL_TRANSFER(endpoint, keel_rma(endpoint, &request));
}

static ssize_t submit_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags,
			      uint64_t direction)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (flags & ~KEEL_SEND_FLAGS)
		return -FI_EBADFLAGS;
	return submit(endpoint, message, direction | keel_explicit_send_flags(endpoint, flags));
}

/* For the calls with one target, whose length is that of the local buffers. */
static ssize_t submit_vector(struct fid_ep *fid, const struct iovec *parts, size_t count,
			     fi_addr_t peer, uint64_t address, uint64_t key, uint64_t data,
			     void *context, uint64_t flags)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct fi_rma_iov target = {address, 0, key};

	for (size_t i = 0; parts && i < MIN(count, KEEL_IOV_LIMIT); i++)
		target.len += parts[i].iov_len;
	return submit(endpoint,
		      &(struct fi_msg_rma){parts, NULL, count, peer, &target, 1, context, data},
		      flags & FI_INJECT ? flags : flags | endpoint->send_flags);
}

#define ONE_PART(buffer, length) (&(struct iovec){(void *)(buffer), (length)}), 1

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length,
			void *descriptor KEEL_UNUSED, fi_addr_t peer, uint64_t address,
			uint64_t key, void *context)
{
	return submit_vector(fid, ONE_PART(buffer, length), peer, address, key, 0, context,
			     FI_READ);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *parts,
			 void **descriptors KEEL_UNUSED, size_t count, fi_addr_t peer,
			 uint64_t address, uint64_t key, void *context)
{
	return submit_vector(fid, parts, count, peer, address, key, 0, context, FI_READ);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return submit_message(fid, message, flags, FI_READ);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length,
			 void *descriptor KEEL_UNUSED, fi_addr_t peer, uint64_t address,
			 uint64_t key, void *context)
{
	return submit_vector(fid, ONE_PART(buffer, length), peer, address, key, 0, context,
			     FI_WRITE);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *parts,
			  void **descriptors KEEL_UNUSED, size_t count, fi_addr_t peer,
			  uint64_t address, uint64_t key, void *context)
{
	return submit_vector(fid, parts, count, peer, address, key, 0, context, FI_WRITE);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return submit_message(fid, message, flags, FI_WRITE);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return submit_vector(fid, ONE_PART(buffer, length), peer, address, key, 0, NULL,
			     FI_WRITE | FI_INJECT);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length,
			     void *descriptor KEEL_UNUSED, uint64_t data, fi_addr_t peer,
			     uint64_t address, uint64_t key, void *context)
{
	return submit_vector(fid, ONE_PART(buffer, length), peer, address, key, data, context,
			     FI_WRITE | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return submit_vector(fid, ONE_PART(buffer, length), peer, address, key, data, NULL,
			     FI_WRITE | FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma keel_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
