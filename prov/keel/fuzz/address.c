/* SPDX-License-Identifier: BSD-2-Clause */
/* Any 64 bytes as an address: in the parser, and in an address vector. */
#include "fuzz.h"

/* What is read from an address must be written the same way. */
static void check_round_trip(const struct keel_address *address)
{
	struct keel_contact contacts[KEEL_MAX_PORTS], again[KEEL_MAX_PORTS];
	struct keel_address rebuilt = {0};
	int count = keel_address_ports(address, contacts);

	REQUIRE(count >= 0 && count <= KEEL_MAX_PORTS);
	REQUIRE(keel_address_set_ports(&rebuilt, contacts, count) == (size_t)count);
	REQUIRE(keel_address_ports(&rebuilt, again) == count);
	REQUIRE(!memcmp(contacts, again, count * sizeof(*contacts)));
}

static void check_in_vector(const struct keel_address *address, bool valid, size_t text_size)
{
	struct fi_av_attr attributes = {.type = FI_AV_TABLE};
	size_t size = sizeof(*address);
	struct keel_address found;
	char *text = malloc(text_size);
	struct fid_av *av;
	fi_addr_t index;

	REQUIRE(!fi_av_open(fuzz_domain(), &attributes, &av, NULL));
	REQUIRE((fi_av_insert(av, address, 1, &index, 0, NULL) == 1) == valid);
	if (valid) {
		REQUIRE(!fi_av_lookup(av, index, &found, &size));
		REQUIRE(!memcmp(&found, address, sizeof(found)));
	}
	size = text_size;
	fi_av_straddr(av, address, text, &size);
	REQUIRE(memchr(text, '\0', text_size));
	REQUIRE(!fi_close(&av->fid));
	free(text);
}

void fuzz_address(struct input *input)
{
	char text[KEEL_ADDRESS_TEXT_SIZE];
	struct keel_address address;
	bool valid;

	take(input, &address, sizeof(address));
	/* No mutation finds the checksum. */
	if (take_byte(input) % 2 == 0)
		keel_address_seal(&address);
	valid = !keel_address_check(&address, text);
	if (keel_name_is_valid(&address)) {
		check_in_vector(&address, keel_name_has_port(&address), 1 + take_byte(input));
		return;
	}
	if (valid)
		check_round_trip(&address);
	/* Without an id it names only a node. */
	check_in_vector(&address, valid && address.id && !address.context, 1 + take_byte(input));
}
