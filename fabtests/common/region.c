/* SPDX-License-Identifier: BSD-2-Clause */
#include "region.h"

#include <stdlib.h>

#include "group.h"

#define ALIGNMENT 32

struct region *region_share(struct endpoint *endpoint, size_t length, uint64_t access)
{
	static uint64_t serial;
	int mode = endpoint->info->domain_attr->mr_mode;
	struct region *region = allocate(sizeof(*region));
	/* Keys differ only above 32 bits, where a provider that shortens them would mix them up. */
	uint64_t key = ++serial << 40 | 7;
	struct fi_rma_iov own = {.len = length};

	buffer_create(&region->buffer, length + ALIGNMENT, 1, 0);
	region->bytes = region->buffer.pieces[0].iov_base;
	region->bytes += -(uintptr_t)region->bytes % ALIGNMENT;
	region->length = length;
	CHECK_OK(
		memory_register(endpoint->domain, region->bytes, length, access, key, &region->mr));
	own.addr = mode & FI_MR_VIRT_ADDR ? (uintptr_t)region->bytes : 0;
	own.key = fi_mr_key(region->mr);
	if (!(mode & FI_MR_PROV_KEY))
		CHECK_EQUAL(own.key, key);
	gather(&own, region->remote, sizeof(own));
	return region;
}

void region_close(struct region *region)
{
	barrier();
	CHECK_OK(fi_close(&region->mr->fid));
	region->mr = NULL;
	barrier();
}

void region_destroy(struct region *region)
{
	if (region->mr)
		region_close(region);
	buffer_destroy(&region->buffer);
	free(region);
}

struct target target_in(const struct region *region, int peer, size_t offset, size_t length,
			size_t pieces)
{
	const struct fi_rma_iov *whole = &region->remote[peer];
	struct target target = {.peer = peer, .count = pieces};

	for (size_t i = 0; i < pieces; i++) {
		size_t size = i + 1 < pieces ? length / 3 : length;

		target.pieces[i] = (struct fi_rma_iov){whole->addr + offset, size, whole->key};
		offset += size + TARGET_GAP;
		length -= size;
	}
	return target;
}

/* The target as pieces of the region's buffer. */
static struct buffer view_of(const struct region *region, const struct target *own)
{
	struct buffer view = region->buffer;

	view.count = own->count;
	view.length = 0;
	for (size_t i = 0; i < own->count; i++) {
		size_t offset = own->pieces[i].addr - region->remote[rank].addr;

		view.pieces[i] = (struct iovec){region->bytes + offset, own->pieces[i].len};
		view.length += own->pieces[i].len;
	}
	return view;
}

void region_fill(struct region *region, const struct target *own, uint64_t seed)
{
	struct buffer view = view_of(region, own);

	buffer_clear(&view);
	buffer_fill(&view, seed);
}

void region_check(const struct region *region, const struct target *own, uint64_t seed)
{
	struct buffer view = view_of(region, own);

	buffer_check(&view, seed, view.length);
}

static ssize_t call_write(struct fid_ep *ep, const struct message *message,
			  const struct fi_msg_rma *call)
{
	uint64_t address = call->rma_iov->addr, key = call->rma_iov->key;
	const void *bytes = call->msg_iov->iov_base;
	bool data = message_has_data(message);
	size_t length = message->length;

	switch (message->call) {
	case CALL_PLAIN:
		return data ? fi_writedata(ep, bytes, length, *call->desc, call->data, call->addr,
					   address, key, call->context)
			    : fi_write(ep, bytes, length, *call->desc, call->addr, address, key,
				       call->context);
	case CALL_VECTOR:
		return fi_writev(ep, call->msg_iov, call->desc, call->iov_count, call->addr,
				 address, key, call->context);
	case CALL_INJECT:
		return data ? fi_inject_writedata(ep, bytes, length, call->data, call->addr,
						  address, key)
			    : fi_inject_write(ep, bytes, length, call->addr, address, key);
	default:
		return fi_writemsg(ep, call, message->flags | (data ? FI_REMOTE_CQ_DATA : 0));
	}
}

static ssize_t call_read(struct fid_ep *ep, const struct message *message,
			 const struct fi_msg_rma *call)
{
	uint64_t address = call->rma_iov->addr, key = call->rma_iov->key;

	switch (message->call) {
	case CALL_PLAIN:
		return fi_read(ep, call->msg_iov->iov_base, message->length, *call->desc,
			       call->addr, address, key, call->context);
	case CALL_VECTOR:
		return fi_readv(ep, call->msg_iov, call->desc, call->iov_count, call->addr, address,
				key, call->context);
	default:
		return fi_readmsg(ep, call, message->flags);
	}
}

static struct transfer *post(struct transfer *transfer, const struct target *target, bool read)
{
	/* Copies, which die with the call. */
	struct buffer local = transfer->buffer;
	struct target remote = *target;
	void *descriptors[MAX_PIECES];
	const struct fi_msg_rma call = {
		.desc = descriptors,
		.msg_iov = local.pieces,
		.iov_count = local.count,
		.addr = address_of(transfer->endpoint, target->peer),
		.rma_iov = remote.pieces,
		.rma_iov_count = remote.count,
		.context = &transfer->operation,
		.data = transfer->message.data,
	};

	transfer_descriptors(transfer, descriptors);
	POST((read ? call_read : call_write)(transfer->endpoint->ep, &transfer->message, &call));
	return transfer;
}

struct transfer *post_write(struct endpoint *endpoint, const struct target *target,
			    const struct message *message)
{
	struct transfer *transfer =
		post(transfer_create_outgoing(endpoint, message), target, false);

	transfer_accepted(transfer);
	return transfer;
}

struct transfer *post_read(struct endpoint *endpoint, const struct target *target,
			   const struct message *message)
{
	struct transfer *transfer = transfer_create(endpoint, message);

	transfer->operation.silent = transfer_is_silent(transfer, endpoint->setup.send_flags);
	return post(transfer, target, true);
}

void finish_write(struct transfer *transfer)
{
	transfer_finish(transfer, FI_RMA | FI_WRITE);
}

void finish_read(struct transfer *transfer)
{
	if (!transfer->operation.silent)
		await(&transfer->operation);
	CHECK_EQUAL(transfer->operation.entry.err, 0);
	buffer_check(&transfer->buffer, message_seed(&transfer->message), transfer->message.length);
	transfer_finish(transfer, FI_RMA | FI_READ);
}

void settle_with_partner(struct endpoint *endpoint)
{
	const struct message fence = {.tag = 0x66656e6365,
				      .flags = FI_FENCE | FI_DELIVERY_COMPLETE | FI_COMPLETION};
	struct transfer *send = post_send(endpoint, partner(), &fence);

	receive_message(endpoint, partner(), &fence);
	finish_send(send);
	barrier();
}
