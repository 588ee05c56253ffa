/* SPDX-License-Identifier: BSD-2-Clause */
#include "transport/address.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"

#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

/* A port's record: its kind, a 24-bit QP number, and what the kind needs of the location. */
#define RECORD_HEADER 4

static const struct {
	uint8_t lid_and_pkey; /* bytes */
	uint8_t gid_tail;     /* the GID's last bytes */
} record_shapes[KEEL_PORT_KINDS] = {
	[KEEL_PORT_IB] = {4, 0},	   [KEEL_PORT_IB_GLOBAL] = {4, 8},
	[KEEL_PORT_ROCE_V2_IPV4] = {0, 4}, [KEEL_PORT_ROCE_V2_IPV6] = {0, 16},
	[KEEL_PORT_ROCE_V1] = {0, 16},
};

static size_t record_size(uint8_t kind)
{
	return RECORD_HEADER + record_shapes[kind].lid_and_pkey + record_shapes[kind].gid_tail;
}

static uint64_t fnv1a(const void *data, size_t length)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (const uint8_t *byte = data; length--; byte++)
		hash = (hash ^ *byte) * UINT64_C(0x100000001b3);
	return hash;
}

static uint32_t checksum(const struct keel_address *address)
{
	uint64_t hash = fnv1a(address, offsetof(struct keel_address, checksum));

	return hash ^ hash >> 32;
}

int keel_address_init(struct keel_address *address)
{
	FILE *file = fopen(BOOT_ID_PATH, "re");
	char boot_id[64];
	uint64_t id;

	*address = (struct keel_address){.version = KEEL_ADDRESS_VERSION};
	if (!file || getrandom(&id, sizeof(id), 0) < 0) {
		int error = errno;

		keel_report("cannot read %s: %s", file ? "random bytes" : BOOT_ID_PATH,
			    strerror(error));
		if (file)
			fclose(file);
		return -error;
	}
	address->id = id;
	address->host = fnv1a(boot_id, fread(boot_id, 1, sizeof(boot_id), file));
	fclose(file);
	return 0;
}

bool keel_address_add_port(struct keel_address *address, const struct keel_contact *contact)
{
	const struct keel_port_address *location = &contact->port_address;
	size_t gid_tail = record_shapes[location->kind].gid_tail;
	size_t size = record_size(location->kind), used = 0;
	uint32_t header = contact->qp_number << 8 | location->kind;
	uint32_t lid_and_pkey = location->lid | (uint32_t)location->pkey << 16;
	uint8_t *record;

	while (used < sizeof(address->ports) && address->ports[used])
		used += record_size(address->ports[used]);
	if (used + size > sizeof(address->ports))
		return false;
	record = address->ports + used;
	memcpy(record, &header, RECORD_HEADER);
	memcpy(record + RECORD_HEADER, &lid_and_pkey, record_shapes[location->kind].lid_and_pkey);
	memcpy(record + size - gid_tail, location->gid + sizeof(location->gid) - gid_tail,
	       gid_tail);
	return true;
}

static struct keel_contact read_record(const uint8_t *record)
{
	uint8_t kind = record[0];
	size_t gid_tail = record_shapes[kind].gid_tail;
	uint32_t header, lid_and_pkey = 0;
	struct keel_contact contact;
	uint8_t *gid = contact.port_address.gid;

	memcpy(&header, record, RECORD_HEADER);
	memcpy(&lid_and_pkey, record + RECORD_HEADER, record_shapes[kind].lid_and_pkey);
	contact = (struct keel_contact){{kind, lid_and_pkey, lid_and_pkey >> 16, {0}}, header >> 8};
	memcpy(gid + sizeof(contact.port_address.gid) - gid_tail,
	       record + record_size(kind) - gid_tail, gid_tail);
	if (kind == KEEL_PORT_ROCE_V2_IPV4)
		gid[10] = gid[11] = 0xff;
	return contact;
}

int keel_address_ports(const struct keel_address *address,
		       struct keel_contact contacts[KEEL_MAX_PORTS])
{
	size_t used = 0;
	int count = 0;

	while (used < sizeof(address->ports) && address->ports[used]) {
		uint8_t kind = address->ports[used];

		if (count == KEEL_MAX_PORTS || kind >= KEEL_PORT_KINDS ||
		    used + record_size(kind) > sizeof(address->ports))
			return -FI_EINVAL;
		contacts[count++] = read_record(address->ports + used);
		used += record_size(kind);
	}
	return count;
}

void keel_address_seal(struct keel_address *address)
{
	address->checksum = checksum(address);
}

const char *keel_address_check(const struct keel_address *address,
			       char text[KEEL_ADDRESS_TEXT_SIZE])
{
	struct keel_contact contacts[KEEL_MAX_PORTS];

	if (address->version != KEEL_ADDRESS_VERSION) {
		snprintf(text, KEEL_ADDRESS_TEXT_SIZE,
			 "it has format version %u and this keel knows version %u, so it is from "
			 "another keel release, from another provider, or corrupt",
			 address->version, KEEL_ADDRESS_VERSION);
		return text;
	}
	if (address->checksum != checksum(address))
		return "it is corrupt: its checksum is wrong";
	if (keel_address_ports(address, contacts) < 0)
		return "it is corrupt: its list of ports is malformed";
	return NULL;
}

const char *keel_address_text(const struct keel_address *address, char text[KEEL_ADDRESS_TEXT_SIZE])
{
	struct keel_contact contacts[KEEL_MAX_PORTS];
	char location[KEEL_PORT_ADDRESS_TEXT_SIZE];
	int count = keel_address_ports(address, contacts);

	snprintf(text, KEEL_ADDRESS_TEXT_SIZE, "keel://%016jx/%06x", (uintmax_t)address->host,
		 keel_address_socket(address));
	for (int i = 0; i < count; i++)
		keel_append(text, KEEL_ADDRESS_TEXT_SIZE, " [%s, QP %u]",
			    keel_port_address_text(&contacts[i].port_address, location),
			    contacts[i].qp_number);
	return text;
}
