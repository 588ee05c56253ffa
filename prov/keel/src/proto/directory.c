/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/directory.h"

#include <stdlib.h>

#include "core/peer.h"
#include "transport/ip/call.h"

#define SHORTEST_DELAY (10 * KEEL_MILLISECOND)
#define LONGEST_DELAY KEEL_SECOND
#define PATIENCE KEEL_SECOND
#define NAP (100 * KEEL_MICROSECOND)
#define CALL_TIME (10 * KEEL_SECOND)
#define QUIET_TIME (3 * KEEL_SECOND)

struct entry {
	struct keel_address name;
	struct keel_address address; /* its version is 0 until it is known */
	int error;

	struct keel_endpoint *endpoint;
	struct keel_ip_call call;
	struct keel_timer retry;
	uint64_t since;
	bool has_failed, reported;
};

static struct entry *entry_for(const struct keel_endpoint *endpoint, uint64_t id)
{
	return keel_map_get(&endpoint->directory, id);
}

/* Nobody may listen there yet, as the processes of a job start in any order. */
static void try_later(struct entry *entry, int error)
{
	uint64_t waited = keel_now() - entry->since;
	union keel_ip ip = keel_name_ip(&entry->name);
	char text[KEEL_IP_TEXT_SIZE];

	entry->has_failed = true;
	if (error == EPROTO || error == EPROTONOSUPPORT ||
	    waited >= keel_worker_peer_timeout(&entry->endpoint->worker)) {
		entry->error = FI_EHOSTUNREACH;
		keel_report("cannot look up the endpoint at %s: %s", keel_ip_text(&ip, text),
			    keel_ip_strerror(error));
		return;
	}
	if (waited >= QUIET_TIME && !entry->reported) {
		entry->reported = true;
		keel_report("waiting for an endpoint to listen on %s: %s", keel_ip_text(&ip, text),
			    keel_ip_strerror(error));
	}
	keel_timer_start(entry->call.service, &entry->retry,
			 MIN(MAX(waited / 4, SHORTEST_DELAY), LONGEST_DELAY));
}

static void take_answer(struct keel_ip_call *call, int error)
{
	struct entry *entry = container_of(call, struct entry, call);

	keel_ip_hang_up(call);
	/* TCP can connect a socket to itself, when the port that it calls is a free one of this
	 * host. */
	if (!error && call->message.step == KEEL_IP_LOOKUP)
		error = ECONNREFUSED;
	if (!error && call->message.step == KEEL_IP_ADDRESS)
		entry->address = call->message.address;
	else
		try_later(entry, error ? error : EPROTO);
}

static void ask(struct keel_timer *timer)
{
	KEEL_UNCANCELLABLE;
	struct entry *entry = container_of(timer, struct entry, retry);
	union keel_ip ip = keel_name_ip(&entry->name);
	int error;

	entry->call.message = (struct keel_ip_message){.step = KEEL_IP_LOOKUP};
	error = keel_ip_dial(&entry->call, &ip,
			     MIN(CALL_TIME, keel_worker_peer_timeout(&entry->endpoint->worker)));
	if (error)
		try_later(entry, -error);
}

static struct entry *add(struct keel_endpoint *endpoint, const struct keel_address *name)
{
	struct entry *entry = malloc(sizeof(*entry));

	if (!entry || !keel_map_put(&endpoint->directory, name->id, entry)) {
		free(entry);
		return NULL;
	}
	*entry = (struct entry){
		.name = *name, .endpoint = endpoint, .retry.expired = ask, .since = keel_now()};
	keel_ip_call_init(&entry->call, keel_endpoint_service(endpoint), take_answer);
	return entry;
}

static void stop_asking(struct entry *entry)
{
	KEEL_UNCANCELLABLE;

	keel_timer_cancel(entry->call.service, &entry->retry);
	keel_ip_hang_up(&entry->call);
}

int keel_directory_find(struct keel_endpoint *endpoint, const struct keel_address *name,
			const struct keel_address **address)
{
	struct entry *entry = entry_for(endpoint, name->id);
	int error;

	if (!entry) {
		entry = add(endpoint, name);
		if (!entry)
			return -FI_ENOMEM;
		ask(&entry->retry);
	}
	if (entry->address.version) {
		*address = &entry->address;
		return 0;
	}
	endpoint->awaits_lookup = !entry->has_failed && keel_now() - entry->since < PATIENCE;
	error = entry->error;
	if (error)
		keel_directory_forget(endpoint, name->id);
	return error ? -error : -FI_EAGAIN;
}

void keel_directory_nap(void)
{
	KEEL_UNCANCELLABLE;

	keel_sleep(NAP);
}

bool keel_directory_add(struct keel_endpoint *endpoint, const struct keel_address *name,
			const struct keel_address *address)
{
	struct entry *entry = entry_for(endpoint, name->id);

	entry = entry ? entry : add(endpoint, name);
	if (!entry)
		return false;
	stop_asking(entry);
	entry->address = *address;
	return true;
}

const struct keel_address *keel_directory_address(const struct keel_endpoint *endpoint, uint64_t id)
{
	const struct entry *entry = entry_for(endpoint, id);

	return entry && entry->address.version ? &entry->address : NULL;
}

const struct keel_address *keel_directory_name(const struct keel_endpoint *endpoint, uint64_t id)
{
	return keel_directory_address(endpoint, id) ? &entry_for(endpoint, id)->name : NULL;
}

static void destroy(struct entry *entry)
{
	if (entry)
		stop_asking(entry);
	free(entry);
}

void keel_directory_forget(struct keel_endpoint *endpoint, uint64_t id)
{
	struct entry *entry = entry_for(endpoint, id);

	if (entry)
		keel_map_remove(&endpoint->directory, id);
	destroy(entry);
}

void keel_directory_destroy(struct keel_endpoint *endpoint)
{
	for (size_t i = 0; i <= endpoint->directory.mask; i++)
		destroy(endpoint->directory.slots[i].value);
	keel_map_destroy(&endpoint->directory);
}
