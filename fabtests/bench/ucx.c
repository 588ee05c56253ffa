/* SPDX-License-Identifier: BSD-2-Clause */
/* The benchmarks' endpoint over UCX: one thread, default settings. */
#include <stdio.h>
#include <string.h>

#include <ucp/api/ucp.h>

#include "support.h"

#define MUST(call) must_succeed(call, #call)

struct ucx_endpoint {
	struct endpoint calls;
	ucp_context_h context;
	ucp_worker_h worker;
	ucp_ep_h peer;
	ucp_mem_h exposed;
	ucp_rkey_h peer_key;
	bool owns_context;
	ucp_request_param_t send_parameters;
	ucp_request_param_t receive_parameters;
};

static void must_succeed(ucs_status_t status, const char *call)
{
	if (status != UCS_OK)
		errx(EXIT_FAILURE, "%s: %s", call, ucs_status_string(status));
}

static struct ucx_endpoint *from_calls(struct endpoint *endpoint)
{
	return (struct ucx_endpoint *)endpoint;
}

static void complete(void *request, ucs_status_t status, void *endpoint)
{
	must_succeed(status, "an operation");
	((struct endpoint *)endpoint)->pending--;
	ucp_request_free(request);
}

static void complete_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
			     void *endpoint)
{
	(void)info;
	complete(request, status, endpoint);
}

/* UCX returns NULL when it is done, a negative status, or a request: just what the caller takes. */
static ssize_t send_tagged(struct endpoint *endpoint, const void *data, size_t size, uint64_t tag)
{
	struct ucx_endpoint *self = from_calls(endpoint);

	return (ssize_t)ucp_tag_send_nbx(self->peer, data, size, tag, &self->send_parameters);
}

static ssize_t receive_tagged(struct endpoint *endpoint, void *data, size_t size, uint64_t tag)
{
	struct ucx_endpoint *self = from_calls(endpoint);

	return (ssize_t)ucp_tag_recv_nbx(self->worker, data, size, tag, UINT64_MAX,
					 &self->receive_parameters);
}

static ssize_t put(struct endpoint *endpoint, void *data, size_t size, uint64_t remote_address)
{
	struct ucx_endpoint *self = from_calls(endpoint);

	return (ssize_t)ucp_put_nbx(self->peer, data, size, remote_address, self->peer_key,
				    &self->send_parameters);
}

static ssize_t get(struct endpoint *endpoint, void *data, size_t size, uint64_t remote_address)
{
	struct ucx_endpoint *self = from_calls(endpoint);

	return (ssize_t)ucp_get_nbx(self->peer, data, size, remote_address, self->peer_key,
				    &self->send_parameters);
}

static ssize_t flush(struct endpoint *endpoint)
{
	struct ucx_endpoint *self = from_calls(endpoint);

	return (ssize_t)ucp_ep_flush_nbx(self->peer, &self->send_parameters);
}

static int progress(struct endpoint *endpoint)
{
	return (int)ucp_worker_progress(from_calls(endpoint)->worker);
}

static ucp_context_h open_context(const char *transports, uint64_t features)
{
	ucp_params_t parameters = {
		.field_mask = UCP_PARAM_FIELD_FEATURES,
		.features = UCP_FEATURE_TAG | features,
	};
	ucp_context_h context;
	ucp_config_t *config;

	MUST(ucp_config_read(NULL, NULL, &config));
	MUST(ucp_config_modify(config, "TLS", transports));
	MUST(ucp_init(&parameters, config, &context));
	ucp_config_release(config);
	return context;
}

static struct ucx_endpoint *open_in_context(ucp_context_h context)
{
	const uint32_t with_callback = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
	struct ucx_endpoint *self = allocate(sizeof(*self));
	ucp_worker_params_t parameters = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
		.thread_mode = UCS_THREAD_MODE_SINGLE,
	};

	self->calls = (struct endpoint){
		.send = send_tagged,
		.post_receive = receive_tagged,
		.poll = progress,
		.has_callbacks = true,
	};
	self->send_parameters = (ucp_request_param_t){
		.op_attr_mask = with_callback,
		.cb.send = complete,
		.user_data = self,
	};
	self->receive_parameters = (ucp_request_param_t){
		.op_attr_mask = with_callback | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
		.cb.recv = complete_receive,
		.user_data = self,
	};
	self->context = context;
	MUST(ucp_worker_create(self->context, &parameters, &self->worker));
	return self;
}

/* UCX has one call for all sizes, and itself decides whether to inject. */
void endpoint_expect_size(struct endpoint *endpoint, size_t message_size)
{
	(void)endpoint, (void)message_size;
}

struct endpoint *endpoint_open(const char *stack, const char *call, size_t message_size)
{
	bool writes = !strcmp(call, "put"), rma = writes || !strcmp(call, "get");
	struct ucx_endpoint *self;

	(void)message_size;
	if (!rma && strcmp(call, "inject") != 0)
		errx(EXIT_FAILURE, "UCX has no call '%s'", call);

	self = open_in_context(open_context(stack, rma ? UCP_FEATURE_RMA : 0));
	self->owns_context = true;
	if (rma)
		self->calls.rma = writes ? put : get;
	/* A put of UCX's is complete as soon as its source may be reused. */
	if (writes)
		self->calls.flush = flush;
	return &self->calls;
}

struct endpoint *endpoint_open_beside(struct endpoint *owner)
{
	return &open_in_context(from_calls(owner)->context)->calls;
}

void endpoint_address(struct endpoint *endpoint, struct address *address)
{
	ucp_worker_h worker = from_calls(endpoint)->worker;
	ucp_address_t *own;
	size_t size;

	MUST(ucp_worker_get_address(worker, &own, &size));
	if (size > sizeof(address->bytes))
		errx(EXIT_FAILURE, "UCX's address has %zu bytes, too many", size);
	memcpy(address->bytes, own, size);
	ucp_worker_release_address(worker, own);
}

uint64_t endpoint_connect(struct endpoint *endpoint, const struct address *peer)
{
	struct ucx_endpoint *self = from_calls(endpoint);
	ucp_ep_params_t parameters = {
		.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
		.address = (const ucp_address_t *)peer->bytes,
	};

	MUST(ucp_ep_create(self->worker, &parameters, &self->peer));
	return (uintptr_t)self->peer;
}

void endpoint_select(struct endpoint *endpoint, uint64_t peer)
{
	from_calls(endpoint)->peer = (ucp_ep_h)(uintptr_t)peer;
}

void endpoint_expose(struct endpoint *target, void *memory, size_t size, struct endpoint *initiator)
{
	struct ucx_endpoint *self = from_calls(target), *other = from_calls(initiator);
	ucp_mem_map_params_t parameters = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
		.address = memory,
		.length = size,
	};
	size_t key_size;
	void *key;

	MUST(ucp_mem_map(self->context, &parameters, &self->exposed));
	MUST(ucp_rkey_pack(self->context, self->exposed, &key, &key_size));
	MUST(ucp_ep_rkey_unpack(other->peer, key, &other->peer_key));
	ucp_rkey_buffer_release(key);
}

/* Destroying the worker closes its connection without waiting for the peer. */
void endpoint_close(struct endpoint *endpoint)
{
	struct ucx_endpoint *self = from_calls(endpoint);

	if (self->peer_key)
		ucp_rkey_destroy(self->peer_key);
	ucp_worker_destroy(self->worker);
	if (self->exposed)
		MUST(ucp_mem_unmap(self->context, self->exposed));
	if (self->owns_context)
		ucp_cleanup(self->context);
	free(self);
}

void print_library_version(void)
{
	unsigned int major, minor, release;

	ucp_get_version(&major, &minor, &release);
	printf("UCX %u.%u\n", major, minor);
}
