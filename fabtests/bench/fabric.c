/* SPDX-License-Identifier: BSD-2-Clause */
/* The benchmarks' endpoint over libfabric, by default as an MPI has it: one CQ, no locks. */
#include <stdio.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_keel.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "support.h"

#define MUST(call) must_succeed(call, #call)

/* Where an MPI puts the sender's rank. */
#define CQ_DATA 1

struct fabric_endpoint {
	struct endpoint calls;
	const struct call_form *form;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *counter;
	struct fid_ep *ep;
	fi_addr_t peer;
	struct fid_mr *exposed;
	uint64_t peer_key;
	bool owns_domain;
	struct fi_cq_tagged_entry completions[WINDOW];
	fi_addr_t sources[WINDOW];
};

static void must_succeed(int status, const char *call)
{
	if (status)
		errx(EXIT_FAILURE, "%s: %s", call, fi_strerror(-status));
}

static struct fabric_endpoint *from_calls(struct endpoint *endpoint)
{
	return (struct fabric_endpoint *)endpoint;
}

static ssize_t inject(struct endpoint *endpoint, const void *data, size_t size, uint64_t tag)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	return fi_tinject(self->ep, data, size, self->peer, tag);
}

static ssize_t inject_data(struct endpoint *endpoint, const void *data, size_t size, uint64_t tag)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	return fi_tinjectdata(self->ep, data, size, CQ_DATA, self->peer, tag);
}

static ssize_t send_plain(struct endpoint *endpoint, const void *data, size_t size, uint64_t tag)
{
	struct fabric_endpoint *self = from_calls(endpoint);
	ssize_t status = fi_tsend(self->ep, data, size, NULL, self->peer, tag, self);

	return status ? status : 1;
}

static ssize_t send_data(struct endpoint *endpoint, const void *data, size_t size, uint64_t tag)
{
	struct fabric_endpoint *self = from_calls(endpoint);
	ssize_t status = fi_tsenddata(self->ep, data, size, NULL, CQ_DATA, self->peer, tag, self);

	return status ? status : 1;
}

static ssize_t receive_from_any(struct endpoint *endpoint, void *data, size_t size, uint64_t tag)
{
	return fi_trecv(from_calls(endpoint)->ep, data, size, NULL, FI_ADDR_UNSPEC, tag, 0, data);
}

static ssize_t receive_directed(struct endpoint *endpoint, void *data, size_t size, uint64_t tag)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	return fi_trecv(self->ep, data, size, NULL, self->peer, tag, 0, data);
}

static ssize_t put(struct endpoint *endpoint, void *data, size_t size, uint64_t remote_address)
{
	struct fabric_endpoint *self = from_calls(endpoint);
	ssize_t status = fi_write(self->ep, data, size, NULL, self->peer, remote_address,
				  self->peer_key, self);

	return status ? status : 1;
}

static ssize_t get(struct endpoint *endpoint, void *data, size_t size, uint64_t remote_address)
{
	struct fabric_endpoint *self = from_calls(endpoint);
	ssize_t status = fi_read(self->ep, data, size, NULL, self->peer, remote_address,
				 self->peer_key, self);

	return status ? status : 1;
}

static int read_completions(struct endpoint *endpoint)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	return fi_cq_read(self->cq, self->completions, WINDOW);
}

static int read_with_sources(struct endpoint *endpoint)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	return fi_cq_readfrom(self->cq, self->completions, WINDOW, self->sources);
}

/* Each source is spoilt once checked, so that one which the next poll leaves unwritten shows. */
static void check_sources(struct endpoint *endpoint, int completions)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	for (int i = 0; i < completions; i++) {
		if ((self->completions[i].flags & FI_RECV) && self->sources[i] != self->peer)
			errx(EXIT_FAILURE, "fi_cq_readfrom gave the wrong source");
		self->sources[i] = FI_ADDR_NOTAVAIL;
	}
}

static uint64_t read_keel_counter(struct endpoint *endpoint, const char *name)
{
	struct fid_ep *ep = from_calls(endpoint)->ep;
	struct fi_keel_ops *keel;
	uint64_t value;

	MUST(fi_open_ops(&ep->fid, FI_KEEL_OPS, 0, (void **)&keel, NULL));
	MUST(keel->counter(ep, name, &value));
	return value;
}

static const struct call_form {
	const char *name;
	struct endpoint calls;
	uint64_t caps;
	uint64_t send_flags;
	size_t cq_data_size;
	bool shares_cq, has_counter, thread_safe;
} call_forms[] = {
	{
		.name = "inject",
		.calls = {.send = inject, .post_receive = receive_from_any},
	},
	{
		.name = "injectdata",
		.calls = {.send = inject_data, .post_receive = receive_directed},
		.caps = FI_DIRECTED_RECV,
		.cq_data_size = 4,
	},
	{
		.name = "senddata",
		.calls = {.send = send_data, .post_receive = receive_directed},
		.caps = FI_DIRECTED_RECV,
		.cq_data_size = 4,
		.send_flags = FI_DELIVERY_COMPLETE,
	},
	{
		.name = "hmem",
		.calls = {.send = inject, .post_receive = receive_from_any},
		.caps = FI_HMEM,
	},
	{
		.name = "shared-cq",
		.calls = {.send = inject, .post_receive = receive_from_any},
		.shares_cq = true,
	},
	{
		.name = "counter",
		.calls = {.send = inject, .post_receive = receive_from_any},
		.has_counter = true,
	},
	{
		.name = "readfrom",
		.calls = {.send = inject,
			  .post_receive = receive_from_any,
			  .poll = read_with_sources,
			  .check_poll = check_sources},
		.caps = FI_SOURCE,
	},
	{
		.name = "thread-safe",
		.calls = {.send = inject, .post_receive = receive_from_any},
		.thread_safe = true,
	},
	{
		.name = "put",
		.calls = {.send = inject, .post_receive = receive_from_any, .rma = put},
		.caps = FI_RMA,
		.send_flags = FI_DELIVERY_COMPLETE,
	},
	{
		.name = "get",
		.calls = {.send = inject, .post_receive = receive_from_any, .rma = get},
		.caps = FI_RMA,
	},
};

static const struct call_form *find_call_form(const char *name)
{
	for (size_t i = 0; i < sizeof(call_forms) / sizeof(call_forms[0]); i++) {
		if (!strcmp(call_forms[i].name, name))
			return &call_forms[i];
	}
	errx(EXIT_FAILURE, "unknown call '%s'", name);
}

static struct fi_info *find_provider(const char *name, const struct call_form *form)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	if (!hints)
		errx(EXIT_FAILURE, "cannot allocate hints");
	hints->caps = FI_TAGGED | form->caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->tx_attr->op_flags = form->send_flags;
	hints->domain_attr->threading = form->thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	/* Left open, rxm prepares for a progress thread and takes locks. */
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (form->caps & FI_HMEM)
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	hints->domain_attr->cq_data_size = form->cq_data_size;
	hints->fabric_attr->prov_name = strdup(name);
	MUST(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	if (form->thread_safe && info->domain_attr->threading != FI_THREAD_SAFE)
		errx(EXIT_FAILURE, "%s did not grant FI_THREAD_SAFE", name);
	fi_freeinfo(hints);
	return info;
}

static bool owns_cq(const struct fabric_endpoint *self)
{
	return self->owns_domain || !self->form->shares_cq;
}

static void bind_counter(struct fabric_endpoint *self)
{
	struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP};

	MUST(fi_cntr_open(self->domain, &attr, &self->counter, NULL));
	MUST(fi_ep_bind(self->ep, &self->counter->fid, FI_SEND | FI_RECV));
}

static void check_counter(struct fabric_endpoint *self)
{
	uint64_t value = fi_cntr_read(self->counter);

	if (value != self->calls.operations || fi_cntr_readerr(self->counter))
		errx(EXIT_FAILURE, "the counter has errors, or is at %ju after %ju operations",
		     (uintmax_t)value, (uintmax_t)self->calls.operations);
}

static void open_in_domain(struct fabric_endpoint *self)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};

	MUST(fi_av_open(self->domain, &av_attr, &self->av, NULL));
	if (owns_cq(self))
		MUST(fi_cq_open(self->domain, &cq_attr, &self->cq, NULL));
	MUST(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	MUST(fi_ep_bind(self->ep, &self->av->fid, 0));
	MUST(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT | FI_RECV));
	if (self->form->has_counter)
		bind_counter(self);
	MUST(fi_enable(self->ep));
}

void endpoint_expect_size(struct endpoint *endpoint, size_t message_size)
{
	size_t inject_size = from_calls(endpoint)->info->tx_attr->inject_size;

	if (endpoint->send == inject || endpoint->send == send_plain)
		endpoint->send = message_size > inject_size ? send_plain : inject;
}

struct endpoint *endpoint_open(const char *stack, const char *call, size_t message_size)
{
	const struct call_form *form = find_call_form(call);
	struct fabric_endpoint *self = allocate(sizeof(*self));

	self->form = form;
	self->info = find_provider(stack, form);
	self->calls = form->calls;
	if (!self->calls.poll)
		self->calls.poll = read_completions;
	self->calls.keel_counter = read_keel_counter;
	for (int i = 0; i < WINDOW; i++)
		self->sources[i] = FI_ADDR_NOTAVAIL;
	endpoint_expect_size(&self->calls, message_size);

	MUST(fi_fabric(self->info->fabric_attr, &self->fabric, NULL));
	MUST(fi_domain(self->fabric, self->info, &self->domain, NULL));
	self->owns_domain = true;
	open_in_domain(self);
	return &self->calls;
}

struct endpoint *endpoint_open_beside(struct endpoint *owner)
{
	struct fabric_endpoint *self = allocate(sizeof(*self));

	*self = *from_calls(owner);
	self->calls.pending = 0;
	self->calls.operations = 0;
	self->owns_domain = false;
	open_in_domain(self);
	return &self->calls;
}

void endpoint_address(struct endpoint *endpoint, struct address *address)
{
	size_t size = sizeof(address->bytes);

	MUST(fi_getname(&from_calls(endpoint)->ep->fid, address->bytes, &size));
}

uint64_t endpoint_connect(struct endpoint *endpoint, const struct address *peer)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	if (fi_av_insert(self->av, peer->bytes, 1, &self->peer, 0, NULL) != 1)
		errx(EXIT_FAILURE, "cannot insert the peer's address");
	return self->peer;
}

void endpoint_select(struct endpoint *endpoint, uint64_t peer)
{
	from_calls(endpoint)->peer = peer;
}

void endpoint_expose(struct endpoint *target, void *memory, size_t size, struct endpoint *initiator)
{
	struct fabric_endpoint *self = from_calls(target);

	MUST(fi_mr_reg(self->domain, memory, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0,
		       &self->exposed, NULL));
	from_calls(initiator)->peer_key = fi_mr_key(self->exposed);
}

void endpoint_close(struct endpoint *endpoint)
{
	struct fabric_endpoint *self = from_calls(endpoint);

	if (self->counter)
		check_counter(self);
	MUST(fi_close(&self->ep->fid));
	if (self->exposed)
		MUST(fi_close(&self->exposed->fid));
	if (self->counter)
		MUST(fi_close(&self->counter->fid));
	if (owns_cq(self))
		MUST(fi_close(&self->cq->fid));
	MUST(fi_close(&self->av->fid));
	if (self->owns_domain) {
		MUST(fi_close(&self->domain->fid));
		MUST(fi_close(&self->fabric->fid));
		fi_freeinfo(self->info);
	}
	free(self);
}

void print_library_version(void)
{
	printf("libfabric %u.%u\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}
