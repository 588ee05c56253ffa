/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors. A map's addresses are indexes too. */
#include "api/av.h"

#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/format.h"
#include "api/unsupported.h"
#include "base/log.h"
#include "core/announce.h"
#include "proto/sweep.h"

/* The other bits are the index. */
#define MOST_CONTEXT_BITS 32
/* fi_av_insertsym() looks up each host, and holds all names at once. */
#define MOST_SYMMETRIC (1 << 24)

/* The addresses of one call, and where its results go. */
struct batch {
	size_t count;
	struct keel_address *addresses; /* version 0 stands for one that cannot be used */
	fi_addr_t *indexes;
	int *errors;
	uint64_t flags;
};

static struct keel_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct keel_av, fid);
}

static int lock(struct keel_av *av)
{
	if (av->named)
		return keel_named_av_lock(av);
	keel_engines_lock(av->domain->engines);
	return 0;
}

static void unlock(struct keel_av *av)
{
	if (av->named)
		keel_named_av_unlock(av);
	else
		keel_engines_unlock(av->domain->engines);
}

static int start_batch(struct batch *batch, const struct keel_av *av, size_t count,
		       fi_addr_t *indexes, uint64_t flags, void *context)
{
	*batch = (struct batch){count, NULL, indexes, flags & FI_SYNC_ERR ? context : NULL, flags};
	if (flags & ~(FI_MORE | FI_SYNC_ERR | (av->av_table.needs_user_ids ? 0 : FI_AV_USER_ID)))
		return -FI_EBADFLAGS;
	if (count > INT_MAX || ((flags & FI_SYNC_ERR) && !context) ||
	    ((flags & FI_AV_USER_ID) && !indexes))
		return -FI_EINVAL;
	if (av->is_read_only)
		return -FI_EACCES;
	batch->addresses = reallocarray(NULL, MAX(count, 1), sizeof(*batch->addresses));
	return batch->addresses ? 0 : -FI_ENOMEM;
}

static void check_entry(struct batch *batch, size_t position, const char *fault)
{
	struct keel_address *address = &batch->addresses[position];

	if (!fault && keel_address_is_name(address) && !keel_name_has_port(address))
		fault = "it names a node but no service";
	else if (!fault && (!address->id || address->context))
		fault = "it names a node but no endpoint; use the address from fi_getname";
	if (!fault)
		return;
	keel_report("cannot insert address %zu into the address vector: %s", position, fault);
	address->version = 0;
}

/* Returns 0 or a positive error. */
static int insert_one(struct keel_av *av, const struct keel_address *address, fi_addr_t user_id,
		      fi_addr_t *index)
{
	struct keel_av_table *av_table = &av->av_table;

	*index = address->version ? keel_av_table_add(av_table, address) : FI_ADDR_NOTAVAIL;
	if (*index == FI_ADDR_NOTAVAIL)
		return address->version ? FI_ENOMEM : FI_EINVAL;
	if (keel_av_table_set_user_id(av_table, *index, user_id) &&
	    (!av->named || keel_named_av_publish(av, *index)))
		return 0;
	keel_av_table_remove(av_table, *index);
	/* The other processes never saw this index, and will give it to the next address. */
	av_table->count -= av_table->keeps_indexes;
	*index = FI_ADDR_NOTAVAIL;
	return FI_ENOMEM;
}

void keel_av_announce(struct keel_av *av, fi_addr_t lowest)
{
	struct keel_endpoint *endpoint;

	KEEL_FOR_EACH_ENGINE(av->domain->engines, engine)
		DL_FOREACH(engine->endpoints, endpoint)
			if (endpoint->av_table == &av->av_table)
				keel_announce_from(&endpoint->worker, lowest);
}

/* Host names have been looked up before, as that must not hold the locks. */
static int finish_batch(struct keel_av *av, const struct batch *batch)
{
	fi_addr_t lowest = FI_ADDR_NOTAVAIL, index;
	int inserted = 0, error = lock(av);

	if (error) {
		free(batch->addresses);
		return error;
	}
	for (size_t i = 0; i < batch->count; i++) {
		error = insert_one(av, &batch->addresses[i],
				   batch->flags & FI_AV_USER_ID ? batch->indexes[i]
								: FI_ADDR_NOTAVAIL,
				   &index);
		if (batch->indexes)
			batch->indexes[i] = index;
		if (batch->errors)
			batch->errors[i] = error;
		inserted += !error;
		lowest = MIN(lowest, index);
	}
	if (inserted)
		keel_av_announce(av, lowest);
	unlock(av);
	free(batch->addresses);
	return inserted;
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indexes,
		     uint64_t flags, void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av = av_of(fid);
	uint32_t format = av->domain->address_format;
	char text[KEEL_ADDRESS_TEXT_SIZE];
	const char *next = addresses;
	struct batch batch;
	int error = count && !addresses ? -FI_EINVAL
					: start_batch(&batch, av, count, indexes, flags, context);
	/* fi_av(3) asks for pointers to texts, but fabtests passes the texts, as shm takes them. */
	bool has_pointers = !error && count && format == FI_ADDR_STR &&
			    strncmp(addresses, "fi_socka", sizeof(char *)) != 0;

	if (error)
		return error;
	for (size_t i = 0; i < count; i++) {
		const char *bytes = has_pointers ? ((const char *const *)addresses)[i] : next;

		check_entry(&batch, i,
			    keel_format_read(format, bytes, KEEL_ANY_LENGTH, &batch.addresses[i],
					     text));
		next += has_pointers ? 0 : keel_format_stride(format, bytes);
	}
	return finish_batch(av, &batch);
}

static void add_to(uint8_t *bytes, size_t length, size_t number)
{
	for (; length && number; number >>= 8) {
		number += bytes[--length];
		bytes[length] = number;
	}
}

/*
 * The node that comes `step` after this one: by its numeric address, or by its name's last digits.
 */
static const char *find_node(const char *node, size_t step, const char *service, int family,
			     union keel_ip *ip)
{
	size_t stem = strlen(node);
	char name[NI_MAXHOST];

	if (!step)
		return keel_ip_resolve(node, service, family, 0, ip);
	if (!keel_ip_resolve(node, service, family, AI_NUMERICHOST, ip)) {
		if (ip->any.sa_family == AF_INET6)
			add_to(ip->v6.sin6_addr.s6_addr, sizeof(ip->v6.sin6_addr), step);
		else
			add_to((uint8_t *)&ip->v4.sin_addr, sizeof(ip->v4.sin_addr), step);
		return NULL;
	}
	while (stem && isdigit((unsigned char)node[stem - 1]))
		stem--;
	if (!node[stem])
		return "a range of hosts needs a name that ends in a number";
	snprintf(name, sizeof(name), "%.*s%0*llu", (int)stem, node, (int)strlen(node + stem),
		 strtoull(node + stem, NULL, 10) + step);
	return keel_ip_resolve(name, service, family, 0, ip);
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t node_count,
			const char *service, size_t service_count, fi_addr_t *indexes,
			uint64_t flags, void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av = av_of(fid);
	int family = keel_format_family(av->domain->address_format), error;
	struct batch batch;

	if (!node || (service_count && node_count > MOST_SYMMETRIC / service_count))
		return -FI_EINVAL;
	error = start_batch(&batch, av, node_count * service_count, indexes, flags, context);
	if (error)
		return error;
	for (size_t i = 0; i < batch.count; i += service_count) {
		union keel_ip ip = {0};
		const char *fault = find_node(node, i / service_count, service, family, &ip);
		size_t port = keel_ip_port(&ip);

		for (size_t j = 0; j < service_count; j++) {
			ip.v4.sin_port = htons(port + j);
			batch.addresses[i + j] = keel_name_make(&ip, 0);
			check_entry(&batch, i + j,
				    fault || port + j <= UINT16_MAX ? fault
								    : "a port is at most 65535");
		}
	}
	return finish_batch(av, &batch);
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *index,
			uint64_t flags, void *context)
{
	return av_insertsym(fid, node, 1, service, 1, index, flags, context);
}

/* The peer's session stays: operations under way finish, and the address may come back. */
void keel_av_remove_index(struct keel_av *av, fi_addr_t index)
{
	struct keel_endpoint *endpoint;

	KEEL_FOR_EACH_ENGINE(av->domain->engines, engine)
		DL_FOREACH(engine->endpoints, endpoint)
			if (endpoint->av_table == &av->av_table)
				keel_sweep_forget_address(endpoint, index);
	keel_av_table_remove(&av->av_table, index);
}

static int av_remove(struct fid_av *fid, fi_addr_t *indexes, size_t count, uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av = av_of(fid);
	int result;

	if (flags)
		return -FI_EBADFLAGS;
	if (count && !indexes)
		return -FI_EINVAL;
	result = av->is_read_only ? -FI_EACCES : lock(av);
	if (result)
		return result;
	for (size_t i = 0; i < count; i++) {
		if (!keel_av_table_at(&av->av_table, indexes[i])) {
			result = -FI_EINVAL;
			continue;
		}
		keel_av_remove_index(av, indexes[i]);
		if (av->named && !keel_named_av_publish(av, indexes[i]))
			result = -FI_EIO;
	}
	unlock(av);
	return result;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t index, fi_addr_t user_id, uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av = av_of(fid);
	int result = flags ? -FI_EBADFLAGS : lock(av);

	if (result)
		return result;
	if (!av->av_table.needs_user_ids || !keel_av_table_at(&av->av_table, index))
		result = -FI_EINVAL;
	else if (!keel_av_table_set_user_id(&av->av_table, index, user_id))
		result = -FI_ENOMEM;
	unlock(av);
	return result;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *buffer, size_t *length)
{
	struct keel_av *av = av_of(fid);
	const struct keel_address *address;

	if (!length)
		return -FI_EINVAL;
	if (av->named)
		keel_named_av_catch_up(av);
	keel_lock_acquire(keel_engine_lock(av->domain->engines));
	address = keel_av_table_at(&av->av_table, keel_av_table_index(&av->av_table, index));
	/* A process with keel's own format may have put an address into a named vector. */
	if (address && !keel_address_is_name(address) &&
	    av->domain->address_format != FI_FORMAT_UNSPEC)
		address = NULL;
	if (address)
		*length = keel_format_write(av->domain->address_format, address, buffer, *length);
	keel_lock_release(keel_engine_lock(av->domain->engines));
	return address ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid, const void *bytes, char *buffer, size_t *length)
{
	KEEL_UNCANCELLABLE;
	char text[KEEL_ADDRESS_TEXT_SIZE];
	struct keel_address address;

	if (!bytes || !length)
		return NULL;
	if (keel_format_read(av_of(fid)->domain->address_format, bytes, KEEL_ANY_LENGTH, &address,
			     text))
		snprintf(text, sizeof(text), "keel://invalid");
	else if (keel_address_is_name(&address))
		keel_format_write(FI_ADDR_STR, &address, text, sizeof(text));
	else
		keel_address_text(&address, text);
	*length = 1 + snprintf(buffer, buffer ? *length : 0, "%s", text);
	return buffer;
}

static int av_close(struct fid *fid)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av = av_of((struct fid_av *)fid);

	if (atomic_load(&av->users))
		return -FI_EBUSY;
	if (av->named)
		keel_named_av_close(av);
	keel_av_table_destroy(&av->av_table);
	atomic_fetch_sub(&av->domain->users, 1);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = KEEL_FID_OPS(av_close, keel_no_bind, keel_no_control);

/* From API 1.20 on, the table has three more calls, of which set_user_id is the last. */
static union {
	struct fi_ops_av known;
	struct {
		void *earlier[offsetof(struct fi_ops_av, av_set) / sizeof(void *) + 3];
		int (*set_user_id)(struct fid_av *av, fi_addr_t index, fi_addr_t user_id,
				   uint64_t flags);
	} later;
} av_ops = {{
	.size = sizeof(av_ops.later),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
}};

static void complete_table(void)
{
	av_ops.later.set_user_id = av_set_user_id;
}

int keel_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
		 void *context)
{
	KEEL_UNCANCELLABLE;
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct keel_av *av;
	int error;

	if (!attr || !result || attr->type > FI_AV_TABLE || attr->rx_ctx_bits < 0 ||
	    attr->rx_ctx_bits > MOST_CONTEXT_BITS || ((attr->flags & FI_READ) && !attr->name))
		return -FI_EINVAL;
	if (attr->flags & ~(FI_SYMMETRIC | FI_READ | FI_AV_USER_ID)) {
		KEEL_INFO("address vectors cannot be asynchronous\n");
		return -FI_ENOSYS;
	}
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	pthread_once(&once, complete_table);
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &av_fid_ops}, &av_ops.known};
	av->domain = keel_domain_of(domain);
	av->is_read_only = attr->flags & FI_READ;
	keel_av_table_init(&av->av_table);
	av->av_table.context_bits = attr->rx_ctx_bits;
	av->av_table.translates = av->av_table.needs_user_ids = attr->flags & FI_AV_USER_ID;
	error = attr->name ? keel_named_av_open(av, attr) : 0;
	if (error) {
		free(av);
		return error;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	atomic_fetch_add(&av->domain->users, 1);
	*result = &av->fid;
	return 0;
}
