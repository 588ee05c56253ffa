/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The IP name of an endpoint without connections. It listens there, and tells callers its address,
 * if it was given a port, or if its address format has room only for a name.
 */
#include "api/ep.h"
#include "api/format.h"

static void tell_address(struct keel_listener *listener, struct keel_ip_call *call)
{
	const struct keel_ep *ep = container_of(listener, struct keel_ep, listener);
	struct keel_ip_message answer = {0};

	if (call->message.step == KEEL_IP_LOOKUP)
		answer.address = ep->endpoint.worker.interface.self.address;
	keel_ip_send(call->watch.fd, answer.address.version ? KEEL_IP_ADDRESS : KEEL_IP_REJECT,
		     &answer);
}

static int bind_to(struct keel_ep *ep, const struct keel_address *name)
{
	union keel_ip ip = keel_name_ip(name);
	int error = keel_listener_bind(&ep->listener, &ip);

	if (error)
		return error;
	ip = keel_ip_for_peers(&ep->listener.ip);
	ep->endpoint.name = keel_name_make(&ip, 0);
	return 0;
}

/* The port is taken late, as a program may open several endpoints from one fi_info. */
static int bind_if_due(struct keel_ep *ep)
{
	bool listens = ep->address_format != FI_FORMAT_UNSPEC || keel_name_has_port(&ep->source);

	return listens && !ep->endpoint.name.version ? bind_to(ep, &ep->source) : 0;
}

int keel_ep_listen(struct keel_ep *ep)
{
	int error = bind_if_due(ep);

	if (error || ep->listener.watch.fd < 0)
		return error;
	ep->listener.serve = tell_address;
	return keel_listener_start(&ep->listener, keel_endpoint_service(&ep->endpoint));
}

int keel_ep_setname(fid_t fid, void *bytes, size_t length)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *ep = keel_ep_behind(fid);
	struct keel_address name;
	int error;

	if ((fid->fclass != FI_CLASS_EP && fid->fclass != FI_CLASS_SEP) ||
	    !keel_format_read_name("fi_setname", ep->address_format, bytes, length, &name))
		return -FI_EINVAL;
	keel_lock_acquire(keel_ep_lock(ep));
	error = ep->endpoint.av_table ? -FI_EOPBADSTATE : bind_to(ep, &name);
	keel_lock_release(keel_ep_lock(ep));
	return error;
}

int keel_ep_getname(fid_t fid, void *buffer, size_t *length)
{
	KEEL_UNCANCELLABLE;
	struct keel_ep *ep = keel_ep_behind(fid);
	uint32_t format = ep->address_format;
	struct keel_address address;
	int error = 0;

	if (fid->fclass == FI_CLASS_SRX_CTX)
		return -FI_EINVAL;
	ep = ep->first_context ? ep->first_context : ep;
	/* The service thread rewrites the address when a port's LID or GID changes. */
	keel_lock_acquire(keel_ep_lock(ep));
	if (format != FI_FORMAT_UNSPEC)
		error = bind_if_due(ep);
	address = format == FI_FORMAT_UNSPEC ? ep->endpoint.worker.interface.self.address
					     : ep->endpoint.name;
	keel_lock_release(keel_ep_lock(ep));
	return error ? error : keel_format_give(format, &address, buffer, length);
}
