/* SPDX-License-Identifier: BSD-2-Clause */
/* Local buffers need no registration, but an application may register them and pass descriptors. */
#include <rdma/fi_tagged.h>

#include "harness.h"

enum way {
	BY_REG,
	BY_REGV,
	BY_REGATTR,
	WAYS,
};

static struct fid_mr *register_transfer(struct transfer *transfer, uint64_t access, enum way way)
{
	struct fid_domain *domain = transfer->endpoint->domain;
	const struct iovec *piece = transfer->buffer.pieces;
	const struct fi_mr_attr attributes = {.mr_iov = piece,
					      .iov_count = 1,
					      .access = access,
					      .requested_key = access,
					      .iface = on_gpu() ? FI_HMEM_CUDA : FI_HMEM_SYSTEM,
					      .context = transfer};
	struct fid_mr *region;

	/* Only one call can name device memory. */
	if (on_gpu())
		way = BY_REGATTR;
	if (way == BY_REG)
		CHECK_OK(fi_mr_reg(domain, piece->iov_base, piece->iov_len, access, 0, access, 0,
				   &region, transfer));
	else if (way == BY_REGV)
		CHECK_OK(fi_mr_regv(domain, piece, 1, access, 0, access, 0, &region, transfer));
	else
		CHECK_OK(fi_mr_regattr(domain, &attributes, 0, &region));
	CHECK(region->fid.context == transfer);
	return region;
}

static void exchange_registered(struct endpoint *endpoint, size_t length, enum way way)
{
	const struct message message = {.length = length, .seed = way};
	struct transfer *send = transfer_create_outgoing(endpoint, &message);
	struct transfer *receive = transfer_create(endpoint, &message);
	struct fid_mr *source = register_transfer(send, FI_SEND, way);
	struct fid_mr *target = register_transfer(receive, FI_RECV, way);
	fi_addr_t peer = endpoint->peers[partner()];

	step("%zu bytes, registered in way %d", length, way);
	POST(fi_trecv(endpoint->ep, receive->buffer.pieces[0].iov_base, length, fi_mr_desc(target),
		      peer, 0, 0, &receive->operation));
	POST(fi_tsend(endpoint->ep, send->buffer.pieces[0].iov_base, length, fi_mr_desc(source),
		      peer, 0, &send->operation));
	await(&send->operation);
	await(&receive->operation);
	CHECK_OK(fi_close(&source->fid));
	CHECK_OK(fi_close(&target->fid));
	finish_send(send);
	finish_receive(receive, partner(), &message);
}

CASE(registration, local_buffers, .environment = {EVERY_PROTOCOL})
{
	struct endpoint *endpoint = endpoint_start(SETUP());
	struct samples samples = protocol_samples(endpoint);

	for (enum way way = BY_REG; way < WAYS; way++)
		for (size_t i = 0; i < samples.count; i++)
			exchange_registered(endpoint, samples.lengths[i], way);
}
