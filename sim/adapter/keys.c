/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory keys: a table index, and a byte that changes each time a key is made. */
#include "adapter/adapter.h"
#include "adapter/windows.h"

#include <inttypes.h>

/* Keeps clear of 0 and of 0x100, which ends a scatter list. */
#define FIRST_KEY_INDEX 0x10

void key_assign(struct region *region)
{
	struct adapter *adapter = region->object.context->adapter;
	uint32_t index = FIRST_KEY_INDEX + table_add(&adapter->regions, region);

	region->key = index << 8 | adapter->key_variant++;
}

void key_release(struct region *region)
{
	if (is_window_address(region->start))
		window_close(region->start);
	table_remove(&region->object.context->adapter->regions,
		     (region->key >> 8) - FIRST_KEY_INDEX);
}

bool key_translate(const struct qp *qp, uint32_t key, uint64_t address, uint64_t length,
		   uint32_t access, uint64_t *translated)
{
	const struct region *region =
		table_get(&qp_adapter(qp)->regions, (key >> 8) - FIRST_KEY_INDEX);
	const char *flaw;

	if (!region || region->key != key) {
		flaw = "is not registered";
	} else if (region->object.domain != qp->object.domain) {
		flaw = "belongs to another protection domain";
	} else if (address < region->io_address || length > region->length ||
		   address - region->io_address > region->length - length) {
		flaw = "does not cover the range";
	} else if ((region->access & access) != access) {
		flaw = "lacks the access right";
	} else if (is_window_address(region->start) && window_is_revoked(region->start)) {
		flaw = "is for GPU memory that has been freed";
	} else {
		*translated = region->start + (address - region->io_address);
		return true;
	}
	explain("%s: key %#x, for %" PRIu64 " bytes at %#" PRIx64 ", %s", qp_name(qp), key, length,
		address, flaw);
	return false;
}

enum syndrome key_scatter(const struct qp *qp, const struct segment *segments, unsigned int count,
			  uint64_t offset, const uint8_t *data, size_t length)
{
	for (unsigned int i = 0; i < count && length; i++) {
		uint64_t address;
		size_t part;

		if (offset >= segments[i].length) {
			offset -= segments[i].length;
			continue;
		}
		part = MIN(length, segments[i].length - offset);
		if (!key_translate(qp, segments[i].key, segments[i].address + offset, part,
				   IBV_ACCESS_LOCAL_WRITE, &address))
			return SYNDROME_LOCAL_PROTECTION;
		if (data) {
			dma_write_payload(qp_space(qp), data, address, part);
			data += part;
		}
		length -= part;
		offset = 0;
	}
	return length ? SYNDROME_LOCAL_LENGTH : SYNDROME_NONE;
}
