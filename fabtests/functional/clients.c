/* SPDX-License-Identifier: BSD-2-Clause */
/* The hints of other libfabric clients, and the answers that they need: see docs/clients.md. */
#include <rdma/fi_cm.h>

#include "harness.h"

#define BASIC_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define BOTH_COMMS (FI_LOCAL_COMM | FI_REMOTE_COMM)

/* FI_MR_BASIC, which newer headers warn about. */
#define MR_BASIC (1 << 0)

/* What a client puts in its hints. */
struct request {
	uint32_t version;
	uint64_t caps, mode, order, send_flags;
	int mr_mode;
	enum fi_threading threading;
	enum fi_progress control_progress, data_progress;
	enum fi_resource_mgmt resource_mgmt;
	enum fi_av_type av_type;
	size_t inject_size, mr_key_size, cq_data_size, contexts;
};

static int ask(const struct request *request, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	int result;

	CHECK(hints);
	hints->caps = request->caps;
	hints->mode = request->mode;
	hints->ep_attr->type = FI_EP_RDM;
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = request->contexts;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = request->order;
	hints->tx_attr->op_flags = request->send_flags;
	hints->tx_attr->inject_size = request->inject_size;
	*hints->domain_attr = (struct fi_domain_attr){
		.threading = request->threading,
		.control_progress = request->control_progress,
		.data_progress = request->data_progress,
		.resource_mgmt = request->resource_mgmt,
		.av_type = request->av_type,
		.mr_mode = request->mr_mode,
		.mr_key_size = request->mr_key_size,
		.cq_data_size = request->cq_data_size,
	};
	hints->fabric_attr->prov_name = strdup(options.provider);
	result = get_info(request->version, hints, info);
	fi_freeinfo(hints);
	return result;
}

static void check_refused(const struct request *request)
{
	struct fi_info *info;

	CHECK_RETURNS(ask(request, &info), -FI_ENODATA);
}

/* No client looks past the first answer. */
static struct fi_info *answer_to(const struct request *request)
{
	struct fi_info *info;

	CHECK_OK(ask(request, &info));
	CHECK_EQUAL(info->ep_attr->type, FI_EP_RDM);
	CHECK_EQUAL(info->caps & request->caps, request->caps);
	CHECK_EQUAL(info->mode & ~request->mode, 0);
	CHECK_EQUAL(info->tx_attr->msg_order & info->rx_attr->msg_order & request->order,
		    request->order);
	CHECK_EQUAL(info->tx_attr->op_flags & request->send_flags, request->send_flags);
	CHECK_THAT(info->tx_attr->inject_size, >=, request->inject_size);
	if (request->version >= FI_VERSION(1, 5))
		CHECK_EQUAL(info->domain_attr->mr_mode & ~request->mr_mode, 0);
	if (request->data_progress)
		CHECK_EQUAL(info->domain_attr->data_progress, request->data_progress);
	if (request->threading)
		CHECK_EQUAL(info->domain_attr->threading, request->threading);
	return info;
}

/* Enables an endpoint of the answer, which it frees, and returns the length of its address. */
static size_t open_answer(struct fi_info *info)
{
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	char address[2 * ADDRESS_LIMIT];
	size_t length = sizeof(address);

	CHECK_OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK_OK(fi_domain(fabric, info, &domain, NULL));
	CHECK_OK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	CHECK_OK(fi_cq_open(domain, &(struct fi_cq_attr){0}, &cq, NULL));
	CHECK_OK(fi_endpoint(domain, info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &av->fid, 0));
	CHECK_OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_enable(ep));
	CHECK_OK(fi_getname(&ep->fid, address, &length));
	CHECK_OK(fi_close(&ep->fid));
	CHECK_OK(fi_close(&cq->fid));
	CHECK_OK(fi_close(&av->fid));
	CHECK_OK(fi_close(&domain->fid));
	CHECK_OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	return length;
}

/* src/arch/ofi/machine.C, without CMK_CXI. */
CASE(clients, charm, .ranks = 1, .keel_only = true)
{
	struct fi_info *info = answer_to(&(struct request){
		.version = FI_VERSION(1, 0),
		.caps = FI_TAGGED | FI_RMA | FI_REMOTE_READ,
		.mode = FI_CONTEXT,
		.resource_mgmt = FI_RM_ENABLED,
	});

	/* It accepts FI_MR_SCALABLE too, and then aborts on its first large message. */
	CHECK_EQUAL(info->domain_attr->mr_mode, MR_BASIC);
	CHECK_THAT(info->ep_attr->max_msg_size, >=, MIB);
	CHECK_THAT(open_answer(info), <=, FI_NAME_MAX);
}

/* src/transport_ofi.c */
CASE(clients, sandia_openshmem, .ranks = 1, .keel_only = true)
{
	struct request request = {
		.version = FI_VERSION(1, 5),
		.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT,
		.send_flags = FI_DELIVERY_COMPLETE,
		.threading = FI_THREAD_DOMAIN,
		.data_progress = FI_PROGRESS_AUTO,
		.resource_mgmt = FI_RM_ENABLED,
		.inject_size = sizeof(long double),
		.mr_key_size = 1,
	};
	struct fi_info *info;

	step("the default build");
	open_answer(answer_to(&request));

	step("SHMEM_THREAD_MULTIPLE");
	request.threading = FI_THREAD_SAFE;
	open_answer(answer_to(&request));

	step("--enable-hard-polling");
	request.caps &= ~FI_RMA_EVENT;
	open_answer(answer_to(&request));

	step("--enable-ofi-mr=basic");
	request.mr_mode = BASIC_BITS;
	info = answer_to(&request);
	CHECK_EQUAL(info->domain_attr->mr_mode, BASIC_BITS);
	open_answer(info);
}

/* Its default context takes over the target's endpoint, which is enabled and shares nothing. */
CASE(clients, sandia_openshmem_default_context, .ranks = 1, .keel_only = true)
{
	struct endpoint *endpoint = endpoint_open(SETUP(.caps = FI_RMA | FI_ATOMIC));
	struct fid_stx *stx;

	CHECK_OK(fi_stx_context(endpoint->domain, NULL, &stx, NULL));
	CHECK_OK(fi_ep_bind(endpoint->ep, &stx->fid, 0));
	CHECK_OK(fi_close(&stx->fid));
}

static void check_needs_a_gpu(const struct request *request)
{
	if (gpu_count())
		open_answer(answer_to(request));
	else
		check_refused(request);
}

/* ofi-conduit/gasnet_ofi.c */
CASE(clients, gasnet, .ranks = 1, .keel_only = true)
{
	struct request request = {
		.version = FI_VERSION(1, 9),
		.caps = FI_RMA | FI_MSG | FI_MULTI_RECV | FI_HMEM,
		.mode = FI_CONTEXT,
		.mr_mode = BASIC_BITS | FI_MR_ENDPOINT | FI_MR_HMEM,
		.threading = FI_THREAD_SAFE,
		.control_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
	};

	check_needs_a_gpu(&request);

	step("again without FI_HMEM");
	request.caps &= ~FI_HMEM;
	open_answer(answer_to(&request));

	step("again with keys of its own");
	request.mr_mode &= ~FI_MR_PROV_KEY;
	open_answer(answer_to(&request));

	step("its endpoints for active messages");
	request.caps = FI_MSG | FI_MULTI_RECV;
	request.send_flags = FI_INJECT_COMPLETE;
	open_answer(answer_to(&request));

	step("its endpoint for RMA");
	request.caps = FI_RMA;
	request.mode = 0;
	request.send_flags = FI_DELIVERY_COMPLETE;
	open_answer(answer_to(&request));
}

/* runtime/src/comm/ofi/comm-ofi.c, which takes the first of three ways that is offered. */
CASE(clients, chapel, .ranks = 1, .keel_only = true)
{
	const struct request base = {
		.version = API_VERSION,
		.caps = FI_MSG | FI_MULTI_RECV | FI_RMA | BOTH_COMMS,
		.order = FI_ORDER_SAS,
		.send_flags = FI_COMPLETION,
		.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ENDPOINT,
		.threading = FI_THREAD_DOMAIN,
		.resource_mgmt = FI_RM_ENABLED,
		.av_type = FI_AV_TABLE,
	};
	struct request ways[] = {base, base, base};

	ways[0].caps |= FI_ATOMIC | FI_FENCE;
	ways[0].order |= FI_ORDER_ATOMIC_WAW;
	ways[1].order |= FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW;
	ways[2].send_flags |= FI_DELIVERY_COMPLETE;
	for (size_t i = 0; i < COUNT_OF(ways); i++) {
		step("way %zu", i);
		open_answer(answer_to(&ways[i]));

		step("way %zu, with a fixed heap", i);
		ways[i].mr_mode |= FI_MR_ALLOCATED;
		open_answer(answer_to(&ways[i]));
	}
}

/* src/na/na_ofi.c, with what its table adds for verbs, apart from the protocol and address. */
CASE(clients, mercury, .ranks = 1, .keel_only = true)
{
	struct request request = {
		.version = FI_VERSION(1, 13),
		.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV,
		.mode = FI_ASYNC_IOV | FI_CONTEXT,
		.send_flags = FI_INJECT_COMPLETE,
		.mr_mode = BASIC_BITS | FI_MR_LOCAL | FI_MR_ENDPOINT,
		.threading = FI_THREAD_SAFE,
		.control_progress = FI_PROGRESS_MANUAL,
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
	};

	open_answer(answer_to(&request));

	step("device memory");
	request.caps |= FI_HMEM;
	request.mr_mode |= FI_MR_HMEM;
	check_needs_a_gpu(&request);
}

/* src/nccl_ofi_sendrecv.cpp and src/nccl_ofi_rdma.cpp */
CASE(clients, aws_ofi_nccl, .ranks = 1, .keel_only = true)
{
	struct request request = {
		.version = FI_VERSION(1, 6),
		.caps = FI_MSG | FI_TAGGED | BOTH_COMMS,
		.mode = FI_CONTEXT | FI_CONTEXT2,
		.order = FI_ORDER_SAS,
		.mr_mode = BASIC_BITS | FI_MR_LOCAL | FI_MR_ENDPOINT,
		.threading = FI_THREAD_SAFE,
		.mr_key_size = 2,
	};

	step("its last try, for host memory");
	/* It then fails in fi_getname(), with room for 56 bytes. */
	CHECK_THAT(open_answer(answer_to(&request)), >, 56);

	step("its earlier tries");
	request.caps |= FI_HMEM | FI_RMA | FI_READ;
	request.mr_mode |= FI_MR_HMEM;
	check_needs_a_gpu(&request);

	step("its RDMA protocol");
	request.version = API_VERSION;
	request.caps = FI_MSG | FI_RMA | FI_HMEM | BOTH_COMMS;
	request.order = 0;
	request.threading = FI_THREAD_COMPLETION;
	request.cq_data_size = 4;
	check_needs_a_gpu(&request);
}

/* src/modules/transport/libfabric/libfabric.cpp, in its mode for verbs. */
CASE(clients, nvshmem, .ranks = 1, .keel_only = true)
{
	struct request request = {
		.version = FI_VERSION(1, 5),
		.caps = FI_RMA | FI_ATOMIC | FI_HMEM,
		.send_flags = FI_DELIVERY_COMPLETE,
		.mr_mode = BASIC_BITS,
		.threading = FI_THREAD_SAFE,
	};

	check_refused(&request);

	step("FI_HMEM is the only reason");
	request.caps &= ~FI_HMEM;
	fi_freeinfo(answer_to(&request));
}

/* src/atl/ofi/atl_ofi.cpp and atl_ofi_helper.cpp. It asks for FI_HMEM only of other providers. */
CASE(clients, oneccl, .ranks = 1, .keel_only = true)
{
	struct request request = {
		.version = FI_VERSION(1, 10),
		.caps = FI_TAGGED,
		.mode = FI_CONTEXT,
		.control_progress = FI_PROGRESS_MANUAL,
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
	};
	struct fi_info *info = answer_to(&request);

	CHECK_THAT(info->domain_attr->max_ep_tx_ctx, >, 1);
	open_answer(info);

	step("again with a context for each of four workers");
	request.contexts = 4;
	info = answer_to(&request);
	CHECK_EQUAL(info->ep_attr->tx_ctx_cnt, request.contexts);
	CHECK_EQUAL(info->ep_attr->rx_ctx_cnt, request.contexts);
	fi_freeinfo(info);
}
