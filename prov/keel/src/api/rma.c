/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA calls. */
#include "proto/rma.h"
#include "api/call.h"
#include "api/transfer.h"
#include "proto/short.h"

/* With `leaf` it makes no call, and so takes only a write in the middle of a burst. */
KEEL_INLINE bool try_short(bool leaf, struct keel_endpoint *endpoint,
			   const struct keel_short_rma *rma)
{
	struct keel_lock *lock = keel_engine_lock(endpoint->engine);
	bool posted;

	if (keel_unlikely(!rma->length ||
			  rma->length > (leaf ? KEEL_ONE_BLOCK_WRITE : KEEL_SHORT_TRANSFER)) ||
	    !keel_lock_try_enter(lock))
		return false;
	posted = leaf ? keel_short_write_leaf(endpoint, rma) : keel_short_rma(endpoint, rma);
	keel_lock_leave_fast(lock);
	return posted;
}

/* Any other call with one buffer and one target. */
static bool try_short_message(struct keel_endpoint *endpoint, const struct fi_msg_rma *message,
			      uint64_t flags)
{
	struct keel_short_rma rma;

	if (message->iov_count != 1 || message->rma_iov_count != 1 || !message->msg_iov ||
	    message->rma_iov->len < message->msg_iov->iov_len ||
	    (flags & (FI_FENCE | FI_REMOTE_CQ_DATA | FI_TRIGGER)) ||
	    (message->desc && endpoint->engine->regions->has_gpus &&
	     keel_may_be_on_gpu(*message->desc)))
		return false;
	rma = (struct keel_short_rma){
		flags & FI_WRITE,
		message->msg_iov->iov_base,
		message->msg_iov->iov_len,
		message->addr,
		message->rma_iov->addr,
		message->rma_iov->key,
		message->context,
		flags & (flags & FI_WRITE ? FI_COMPLETION | FI_INJECT : FI_COMPLETION)};
	return try_short(false, endpoint, &rma);
}

static ssize_t submit_general(struct keel_endpoint *endpoint, const struct fi_msg_rma *message,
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
	    keel_buffers_take(endpoint, &request.buffers, message->msg_iov, message->desc,
			      message->iov_count))
		return -FI_EINVAL;
	for (size_t i = 0; i < request.target_count; i++) {
		const struct fi_rma_iov *target = &message->rma_iov[i];

		request.targets[i] = (struct keel_target){target->addr, target->len, target->key};
	}
	if (keel_call_is_indirect(endpoint, flags))
		return keel_call_submit(endpoint, &(struct keel_call){FI_RMA, .rma = request});
	KEEL_TRANSFER(endpoint, keel_rma(endpoint, &request));
}

static ssize_t submit(struct keel_endpoint *endpoint, const struct fi_msg_rma *message,
		      uint64_t flags)
{
	return try_short_message(endpoint, message, flags)
		       ? 0
		       : submit_general(endpoint, message, flags);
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
static KEEL_NOINLINE ssize_t submit_vector(struct fid_ep *fid, const struct iovec *parts,
					   void **descriptors, size_t count, fi_addr_t peer,
					   uint64_t address, uint64_t key, uint64_t data,
					   void *context, uint64_t flags)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);
	struct fi_rma_iov target = {address, 0, key};

	for (size_t i = 0; parts && i < MIN(count, KEEL_IOV_LIMIT); i++)
		target.len += parts[i].iov_len;
	return submit(
		endpoint,
		&(struct fi_msg_rma){parts, descriptors, count, peer, &target, 1, context, data},
		flags & FI_INJECT ? flags : flags | endpoint->send_flags);
}

#define SHORT_WRITE(context, flags)                                          \
	(struct keel_short_rma)                                              \
	{                                                                    \
		true, (void *)buffer, length, peer, address, key, (context), \
			(flags) & (FI_COMPLETION | FI_INJECT)                \
	}
#define ONE_PART(descriptor) (&(struct iovec){(void *)buffer, length}), (void *[]){descriptor}, 1

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (!keel_may_be_on_gpu(descriptor) &&
	    try_short(false, endpoint,
		      &(struct keel_short_rma){false, buffer, length, peer, address, key, context,
					       endpoint->send_flags & FI_COMPLETION}))
		return 0;
	return submit_vector(fid, ONE_PART(descriptor), peer, address, key, 0, context, FI_READ);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			 size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			 void *context)
{
	return submit_vector(fid, parts, descriptors, count, peer, address, key, 0, context,
			     FI_READ);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return submit_message(fid, message, flags, FI_READ);
}

static KEEL_NOINLINE ssize_t write_rest(struct fid_ep *fid, const void *buffer, size_t length,
					void *descriptor, fi_addr_t peer, uint64_t address,
					uint64_t key, void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (!keel_may_be_on_gpu(descriptor) &&
	    try_short(false, endpoint, &SHORT_WRITE(context, endpoint->send_flags)))
		return 0;
	return submit_vector(fid, ONE_PART(descriptor), peer, address, key, 0, context, FI_WRITE);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	struct keel_endpoint *endpoint = keel_endpoint_of(fid);

	if (!keel_may_be_on_gpu(descriptor) &&
	    try_short(true, endpoint, &SHORT_WRITE(context, endpoint->send_flags)))
		return 0;
	return write_rest(fid, buffer, length, descriptor, peer, address, key, context);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
			  size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			  void *context)
{
	return submit_vector(fid, parts, descriptors, count, peer, address, key, 0, context,
			     FI_WRITE);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return submit_message(fid, message, flags, FI_WRITE);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	if (try_short(true, keel_endpoint_of(fid), &SHORT_WRITE(NULL, FI_INJECT)))
		return 0;
	return submit_vector(fid, ONE_PART(NULL), peer, address, key, 0, NULL,
			     FI_WRITE | FI_INJECT);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buffer, size_t length,
			     void *descriptor, uint64_t data, fi_addr_t peer, uint64_t address,
			     uint64_t key, void *context)
{
	return submit_vector(fid, ONE_PART(descriptor), peer, address, key, data, context,
			     FI_WRITE | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return submit_vector(fid, ONE_PART(NULL), peer, address, key, data, NULL,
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
