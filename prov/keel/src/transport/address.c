/* SPDX-License-Identifier: BSD-2-Clause */
#include "transport/address.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"
#include "base/sysfs.h"

/*
 * A port's record: its shape and rail, a 24-bit QP number, and what the shape has of its address.
 */
#define RECORD_HEADER 4
#define GUID_SIZE 8

/* Values are part of the address format. */
enum shape {
	IB_WITH_GUID = KEEL_PORT_KINDS,
	ROCE_V2_LINK_LOCAL,
	ROCE_V1_LINK_LOCAL,
	SHAPES,
};

static const struct {
	uint8_t kind;
	uint8_t lid_and_pkey; /* bytes */
	uint8_t gid_tail;     /* the GID's last bytes */
	uint8_t gid_head[12]; /* what those follow */
} shapes[SHAPES] = {
	[KEEL_PORT_IB] = {KEEL_PORT_IB, 4, 0, {0}},
	[KEEL_PORT_IB_GLOBAL] = {KEEL_PORT_IB_GLOBAL, 4, GUID_SIZE, {0}},
	[KEEL_PORT_ROCE_V2_IPV4] = {KEEL_PORT_ROCE_V2_IPV4, 0, 4, {[10] = 0xff, 0xff}},
	[KEEL_PORT_ROCE_V2_IPV6] = {KEEL_PORT_ROCE_V2_IPV6, 0, 16, {0}},
	[KEEL_PORT_ROCE_V1] = {KEEL_PORT_ROCE_V1, 0, 16, {0}},
	[IB_WITH_GUID] = {KEEL_PORT_IB, 4, GUID_SIZE, {0}},
	[ROCE_V2_LINK_LOCAL] = {KEEL_PORT_ROCE_V2_IPV6, 0, 8, {0xfe, 0x80}},
	[ROCE_V1_LINK_LOCAL] = {KEEL_PORT_ROCE_V1, 0, 8, {0xfe, 0x80}},
};

static size_t record_size(uint8_t shape)
{
	return RECORD_HEADER + shapes[shape].lid_and_pkey + shapes[shape].gid_tail;
}

uint64_t keel_fnv1a(const void *data, size_t length)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (const uint8_t *byte = data; length--; byte++)
		hash = (hash ^ *byte) * UINT64_C(0x100000001b3);
	return hash;
}

static uint32_t checksum(const struct keel_address *address)
{
	uint64_t hash = keel_fnv1a(address, offsetof(struct keel_address, checksum));

	return hash ^ hash >> 32;
}

int keel_address_init(struct keel_address *address)
{
	char boot_id[KEEL_SYSFS_SIZE];
	uint64_t id;

	*address = (struct keel_address){.version = KEEL_ADDRESS_VERSION};
	errno = ENODATA;
	if (!*keel_sysfs_read(boot_id, KEEL_BOOT_ID_PATH) || getrandom(&id, sizeof(id), 0) < 0) {
		int error = errno;

		keel_report("cannot read %s: %s", *boot_id ? "random bytes" : KEEL_BOOT_ID_PATH,
			    strerror(error));
		return -error;
	}
	address->id = id;
	address->host = keel_fnv1a(boot_id, strlen(boot_id));
	return 0;
}

static uint8_t shortest_shape(const struct keel_port_address *port)
{
	if (port->kind == KEEL_PORT_ROCE_V2_IPV6 && keel_gid_is_link_local(port->gid))
		return ROCE_V2_LINK_LOCAL;
	if (port->kind == KEEL_PORT_ROCE_V1 && keel_gid_is_link_local(port->gid))
		return ROCE_V1_LINK_LOCAL;
	return port->kind;
}

static void write_record(uint8_t *record, uint8_t shape, const struct keel_contact *contact)
{
	const struct keel_port_address *port = &contact->port_address;
	uint32_t header = contact->qp_number << 8 | contact->rail % KEEL_RAILS << 4 | shape;
	uint32_t lid_and_pkey = port->lid | (uint32_t)port->pkey << 16;
	size_t gid_tail = shapes[shape].gid_tail;

	memcpy(record, &header, RECORD_HEADER);
	memcpy(record + RECORD_HEADER, &lid_and_pkey, shapes[shape].lid_and_pkey);
	memcpy(record + record_size(shape) - gid_tail, port->gid + sizeof(port->gid) - gid_tail,
	       gid_tail);
}

size_t keel_address_set_ports(struct keel_address *address, const struct keel_contact *contacts,
			      size_t count)
{
	size_t spare = sizeof(address->ports), fitting = 0;
	uint8_t *record = memset(address->ports, 0, sizeof(address->ports));

	for (; fitting < count &&
	       record_size(shortest_shape(&contacts[fitting].port_address)) <= spare;
	     fitting++)
		spare -= record_size(shortest_shape(&contacts[fitting].port_address));
	for (size_t i = 0; i < fitting; i++) {
		const struct keel_port_address *port = &contacts[i].port_address;
		uint8_t shape = shortest_shape(port);

		/* A peer whose port needs a routing header can only send to a GUID. */
		if (shape == KEEL_PORT_IB && spare >= GUID_SIZE &&
		    keel_port_address_has_guid(port)) {
			shape = IB_WITH_GUID;
			spare -= GUID_SIZE;
		}
		write_record(record, shape, &contacts[i]);
		record += record_size(shape);
	}
	return fitting;
}

static struct keel_contact read_record(const uint8_t *record, uint8_t shape)
{
	size_t gid_tail = shapes[shape].gid_tail;
	uint32_t header, lid_and_pkey = 0;
	struct keel_contact contact;
	uint8_t *gid = contact.port_address.gid;

	memcpy(&header, record, RECORD_HEADER);
	memcpy(&lid_and_pkey, record + RECORD_HEADER, shapes[shape].lid_and_pkey);
	contact = (struct keel_contact){{shapes[shape].kind, lid_and_pkey, lid_and_pkey >> 16, {0}},
					header >> 8,
					*record >> 4};
	memcpy(gid, shapes[shape].gid_head, sizeof(shapes[shape].gid_head));
	memcpy(gid + sizeof(contact.port_address.gid) - gid_tail,
	       record + record_size(shape) - gid_tail, gid_tail);
	return contact;
}

int keel_address_ports(const struct keel_address *address,
		       struct keel_contact contacts[KEEL_MAX_PORTS])
{
	size_t used = 0;
	int count = 0;

	while (used < sizeof(address->ports) && address->ports[used]) {
		uint8_t shape = address->ports[used] & 0xf;

		if (count == KEEL_MAX_PORTS || !shape || shape >= SHAPES ||
		    used + record_size(shape) > sizeof(address->ports))
			return -FI_EINVAL;
		contacts[count++] = read_record(address->ports + used, shape);
		used += record_size(shape);
	}
	return count;
}

void keel_address_seal(struct keel_address *address)
{
	address->checksum = checksum(address);
}

struct keel_address keel_address_of_context(const struct keel_address *address,
					    unsigned int context)
{
	struct keel_address result = *address;

	if (context == address->context)
		return result;
	result.id = keel_address_endpoint_id(address) + context;
	result.context = context;
	keel_address_seal(&result);
	return result;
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
	if (address->context)
		keel_append(text, KEEL_ADDRESS_TEXT_SIZE, " context %u",
			    (unsigned int)address->context);
	for (int i = 0; i < count; i++)
		keel_append(text, KEEL_ADDRESS_TEXT_SIZE, " [%s, QP %u]",
			    keel_port_address_text(&contacts[i].port_address, location),
			    contacts[i].qp_number);
	return text;
}
