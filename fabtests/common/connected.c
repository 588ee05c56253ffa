/* SPDX-License-Identifier: BSD-2-Clause */
#include "connected.h"

#include <string.h>

#include "group.h"
#include "progress.h"

struct listener listener_start(const struct setup *setup)
{
	struct listener listener = {.name.length = ADDRESS_LIMIT};
	struct address names[MAX_RANKS];

	if (!side_of(rank)) {
		struct fi_info *hints = hints_for_buffers(setup);

		CHECK_OK(fi_getinfo(API_VERSION, LOOPBACK, NULL, FI_SOURCE, hints, &listener.info));
		fi_freeinfo(hints);
		CHECK_OK(fi_fabric(listener.info->fabric_attr, &listener.fabric, NULL));
		CHECK_OK(fi_eq_open(listener.fabric,
				    &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &listener.eq,
				    NULL));
		CHECK_OK(fi_passive_ep(listener.fabric, listener.info, &listener.pep, NULL));
		CHECK_OK(fi_pep_bind(listener.pep, &listener.eq->fid, 0));
		CHECK_OK(fi_listen(listener.pep));
		CHECK_OK(
			fi_getname(&listener.pep->fid, listener.name.bytes, &listener.name.length));
	}
	gather(&listener.name, names, sizeof(*names));
	listener.name = names[rank & ~1];
	return listener;
}

void listener_close(struct listener *listener)
{
	if (!listener->info)
		return;
	if (listener->pep)
		CHECK_OK(fi_close(&listener->pep->fid));
	CHECK_OK(fi_close(&listener->eq->fid));
	CHECK_OK(fi_close(&listener->fabric->fid));
	fi_freeinfo(listener->info);
}

struct event await_event(struct fid_eq *eq, uint32_t kind)
{
	_Alignas(struct fi_eq_cm_entry) unsigned char
		buffer[sizeof(struct fi_eq_cm_entry) + EVENT_DATA_LIMIT];
	const struct fi_eq_cm_entry *entry = (const void *)buffer;
	struct fi_eq_err_entry error = {0};
	struct event event;
	uint32_t found;
	ssize_t length;

	while ((length = fi_eq_sread(eq, &found, buffer, sizeof(buffer), 1, 0)) == -FI_EAGAIN)
		progress();
	if (length == -FI_EAVAIL && fi_eq_readerr(eq, &error, 0) > 0)
		FAIL("an error came in the place of event %u: %s", kind, fi_strerror(error.err));
	CHECK(length >= (ssize_t)sizeof(*entry));
	CHECK_EQUAL(found, kind);
	event = (struct event){
		.fid = entry->fid, .info = entry->info, .length = length - sizeof(*entry)};
	memcpy(event.data, entry->data, event.length);
	return event;
}

struct event await_error(struct fid_eq *eq, int error)
{
	struct event event = {0};
	struct fi_eq_err_entry entry = {.err_data = event.data,
					.err_data_size = sizeof(event.data)};
	struct fi_eq_cm_entry unused;
	uint32_t kind;
	ssize_t result;

	while ((result = fi_eq_sread(eq, &kind, &unused, sizeof(unused), 1, 0)) == -FI_EAGAIN)
		progress();
	CHECK_RETURNS(result, -FI_EAVAIL);
	CHECK_RETURNS(fi_eq_readerr(eq, &entry, 0), sizeof(entry));
	CHECK_RETURNS(-entry.err, -error);
	event.fid = entry.fid;
	event.length = entry.err_data_size;
	return event;
}

struct endpoint *endpoint_open_for(const struct setup *setup, struct fi_info *request)
{
	struct setup accepting = *setup;

	accepting.info = request;
	return endpoint_open(&accepting);
}

struct endpoint *endpoint_connect(struct listener *listener, const struct setup *setup)
{
	struct endpoint *endpoint;

	if (side_of(rank)) {
		endpoint = endpoint_open(setup);
		CHECK_OK(fi_connect(endpoint->ep, listener->name.bytes, NULL, 0));
	} else {
		endpoint = endpoint_open_for(setup, await_event(listener->eq, FI_CONNREQ).info);
		CHECK_OK(fi_accept(endpoint->ep, NULL, 0));
	}
	CHECK(await_event(endpoint->eq, FI_CONNECTED).fid == &endpoint->ep->fid);
	endpoint->peers[partner()] = 0;
	return endpoint;
}

struct endpoint *endpoint_start_connected(const struct setup *setup)
{
	struct listener listener = listener_start(setup);
	struct endpoint *endpoint = endpoint_connect(&listener, setup);

	listener_close(&listener);
	return endpoint;
}
