/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors. A map's addresses are indexes too. */
#include <stdio.h>
#include <stdlib.h>

#include "api/objects.h"
#include "api/unsupported.h"
#include "base/log.h"
#include "core/announce.h"
#include "proto/sweep.h"

/* The other bits are the index. */
#define MOST_CONTEXT_BITS 32

static struct keel_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct keel_av, fid);
}

static int insert_one(struct keel_av *av, const struct keel_address *address, size_t position,
		      fi_addr_t *index)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];
	const char *fault = keel_address_check(address, text);

	*index = FI_ADDR_NOTAVAIL;
	if (!fault && (!address->id || address->context))
		fault = "it names a node but no endpoint; use the address from fi_getname";
	if (fault) {
		keel_report("cannot insert address %zu into the address vector: %s", position,
			    fault);
		return FI_EINVAL;
	}
	*index = keel_av_table_add(&av->av_table, address);
	return *index == FI_ADDR_NOTAVAIL ? FI_ENOMEM : 0;
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indexes,
		     uint64_t flags, void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av = av_of(fid);
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	struct keel_endpoint *endpoint;
	fi_addr_t lowest = FI_ADDR_NOTAVAIL;
	int inserted = 0;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return -FI_EBADFLAGS;
	if ((count && !addresses) || count > INT_MAX || ((flags & FI_SYNC_ERR) && !errors))
		return -FI_EINVAL;
	keel_engines_lock(av->domain->engines);
	for (size_t i = 0; i < count; i++) {
		fi_addr_t index;
		int error = insert_one(av, (const struct keel_address *)addresses + i, i, &index);

		if (indexes)
			indexes[i] = index;
		if (errors)
			errors[i] = error;
		inserted += !error;
		lowest = MIN(lowest, index);
	}
	KEEL_FOR_EACH_ENGINE(av->domain->engines, engine)
		DL_FOREACH(engine->endpoints, endpoint)
			if (inserted && endpoint->av_table == &av->av_table)
				keel_announce_from(&endpoint->worker, lowest);
	keel_engines_unlock(av->domain->engines);
	return inserted;
}

/* The peer's session stays: operations under way finish, and the address may come back. */
static int av_remove(struct fid_av *fid, fi_addr_t *indexes, size_t count, uint64_t flags)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av = av_of(fid);
	struct keel_endpoint *endpoint;
	int result = 0;

	if (flags)
		return -FI_EBADFLAGS;
	if (count && !indexes)
		return -FI_EINVAL;
	keel_engines_lock(av->domain->engines);
	for (size_t i = 0; i < count; i++) {
		if (!keel_av_table_at(&av->av_table, indexes[i])) {
			result = -FI_EINVAL;
			continue;
		}
		keel_av_table_remove(&av->av_table, indexes[i]);
		KEEL_FOR_EACH_ENGINE(av->domain->engines, engine)
			DL_FOREACH(engine->endpoints, endpoint)
				if (endpoint->av_table == &av->av_table)
					keel_sweep_forget_address(endpoint, indexes[i]);
	}
	keel_engines_unlock(av->domain->engines);
	return result;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *buffer, size_t *length)
{
	struct keel_av *av = av_of(fid);
	const struct keel_address *address;

	if (!length)
		return -FI_EINVAL;
	keel_lock_acquire(keel_engine_lock(av->domain->engines));
	address = keel_av_table_at(&av->av_table, keel_av_table_index(&av->av_table, index));
	if (address) {
		if (buffer)
			memcpy(buffer, address, MIN(*length, sizeof(*address)));
		*length = sizeof(*address);
	}
	keel_lock_release(keel_engine_lock(av->domain->engines));
	return address ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid KEEL_UNUSED, const void *address, char *buffer,
			      size_t *length)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];
	bool valid;

	if (!address || !length)
		return NULL;
	valid = !keel_address_check(address, text);
	*length = 1 + snprintf(buffer, buffer ? *length : 0, "%s",
			       valid ? keel_address_text(address, text) : "keel://invalid");
	return buffer;
}

static int av_close(struct fid *fid)
{
	struct keel_av *av = av_of((struct fid_av *)fid);

	if (atomic_load(&av->users))
		return -FI_EBUSY;
	keel_av_table_destroy(&av->av_table);
	atomic_fetch_sub(&av->domain->users, 1);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = KEEL_FID_OPS(av_close, keel_no_bind, keel_no_control);

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = av_insert,
	.insertsvc = keel_no_insert_service,
	.insertsym = keel_no_insert_symmetric,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
};

int keel_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
		 void *context)
{
	KEEL_UNCANCELLABLE;
	struct keel_av *av;

	if (!attr || !result || attr->type > FI_AV_TABLE || attr->rx_ctx_bits < 0 ||
	    attr->rx_ctx_bits > MOST_CONTEXT_BITS)
		return -FI_EINVAL;
	if (attr->name || (attr->flags & ~FI_SYMMETRIC)) {
		KEEL_INFO("address vectors cannot be named or asynchronous\n");
		return -FI_ENOSYS;
	}
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &av_fid_ops}, &av_ops};
	av->domain = keel_domain_of(domain);
	keel_av_table_init(&av->av_table);
	av->av_table.context_bits = attr->rx_ctx_bits;
	atomic_fetch_add(&av->domain->users, 1);
	*result = &av->fid;
	return 0;
}
