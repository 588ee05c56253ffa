/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses cross between processes and releases, so their bytes are pinned. */
#include "transport/address.h"

#include <string.h>

#include "support.h"

/* Worked out from the format, and not taken from the code under test. */
static const char golden_bytes[] =
	"\x02\x56\x34\x92"		   /* version, socket */
	"\x01\x0c\x0b\x0a\x34\x12\xff\xff" /* InfiniBand */
	"\x02\x48\x00\x00\x07\x00\x01\x80" /* InfiniBand with a routing header */
	"\x00\x02\xc9\x03\x00\xa1\xb2\xc3" /* and its GUID */
	"\x03\xff\xff\xff\xc0\x00\x02\x01" /* RoCE v2 over IPv4 */
	"\x00\x00\x00\x00\x00\x00\x00\x00" /* no more ports */
	"\x88\x77\x66\x55\x44\x33\x22\x11" /* id */
	"\xef\xcd\xab\x89\x67\x45\x23\x01" /* host, last context, context */
	"\x3c\x45\xfa\x6e"		   /* checksum */
	;

/* By the shapes of their records. Those of the golden address are on rail 0. */
#define SHAPES 9
static const struct keel_contact samples[SHAPES] = {
	[1] = {{KEEL_PORT_IB, 0x1234, 0xffff, {0}}, 0x0a0b0c, 0},
	[2] = {{KEEL_PORT_IB_GLOBAL, 7, 0x8001, {[8] = 0, 2, 0xc9, 3, 0, 0xa1, 0xb2, 0xc3}},
	       0x48,
	       0},
	[3] = {{KEEL_PORT_ROCE_V2_IPV4, 0, 0, {[10] = 0xff, 0xff, 192, 0, 2, 1}}, 0xffffff, 0},
	[4] = {{KEEL_PORT_ROCE_V2_IPV6, 0, 0, {0x20, 1, 0x0d, 0xb8, [15] = 9}}, 0x100, 1},
	[5] = {{KEEL_PORT_ROCE_V1, 0, 0, {[10] = 0xff, 0xff, 192, 0, 2, 2}}, 2, 2},
	[6] = {{KEEL_PORT_IB, 9, 0x7fff, {[8] = 0, 2, 0xc9, 3, 0, 0, 0, 1}}, 3, 15},
	[7] = {{KEEL_PORT_ROCE_V2_IPV6, 0, 0, {0xfe, 0x80, [8] = 2, [15] = 7}}, 4, 8},
	[8] = {{KEEL_PORT_ROCE_V1, 0, 0, {0xfe, 0x80, [8] = 2, [15] = 1}}, 5, 4},
};

/* Shape 6 leaves its GUID out if it has to. */
static const size_t least_sizes[SHAPES] = {0, 8, 16, 8, 20, 20, 8, 12, 12};

static char text[KEEL_ADDRESS_TEXT_SIZE];

TestSuite(address, .timeout = TIME_LIMIT);

static struct keel_address golden(void)
{
	struct keel_address address;

	_Static_assert(sizeof(golden_bytes) == sizeof(address) + 1, "a whole address");
	memcpy(&address, golden_bytes, sizeof(address));
	return address;
}

static void expect_fault(const struct keel_address *address, const char *cause)
{
	const char *fault = keel_address_check(address, text);

	cr_assert(fault && strstr(fault, cause), "expected \"%s\", got \"%s\"", cause,
		  fault ? fault : "no fault");
}

Test(address, the_golden_one_is_written_byte_for_byte)
{
	struct keel_address address = {KEEL_ADDRESS_VERSION,
				       {0x56, 0x34, 0x92},
				       {0},
				       0x1122334455667788,
				       0x56789abcdef,
				       0x234,
				       0x4,
				       0};

	cr_assert_eq(keel_address_set_ports(&address, &samples[1], 3), 3);
	keel_address_seal(&address);
	cr_expect_arr_eq(&address, golden_bytes, sizeof(address));
}

Test(address, the_golden_one_is_read_and_printed_without_its_secret)
{
	struct keel_address address = golden();
	struct keel_contact contacts[KEEL_MAX_PORTS];

	cr_assert_null(keel_address_check(&address, text));
	cr_assert_eq(keel_address_ports(&address, contacts), 3);
	cr_expect_arr_eq(contacts, &samples[KEEL_PORT_IB], 3 * sizeof(*contacts));
	cr_expect_str_eq(
		keel_address_text(&address, text),
		"keel://0000056789abcdef/923456 context 4 [LID 4660, QP 658188] [LID 7, QP 72] "
		"[GID ::ffff:192.0.2.1, QP 16777215]");
}

/* The digits of `shapes` name the ports. */
static void round_trip(unsigned int shapes)
{
	struct keel_address address = {.version = KEEL_ADDRESS_VERSION};
	struct keel_contact given[KEEL_MAX_PORTS], contacts[KEEL_MAX_PORTS];
	size_t needed = 0, spare = sizeof(address.ports), count = 0, fitting = 0;

	for (; shapes % SHAPES; shapes /= SHAPES, count++) {
		given[count] = samples[shapes % SHAPES];
		given[count].qp_number = random_below(1 << 24);
		needed += least_sizes[shapes % SHAPES];
		if (needed <= sizeof(address.ports)) {
			spare = sizeof(address.ports) - needed;
			fitting++;
		}
	}
	cr_assert_eq(keel_address_set_ports(&address, given, count), fitting);
	keel_address_seal(&address);
	for (size_t i = 0; i < fitting; i++) {
		if (given[i].port_address.lid == samples[6].port_address.lid && spare >= 8)
			spare -= 8;
		else if (given[i].port_address.kind == KEEL_PORT_IB)
			memset(given[i].port_address.gid, 0, sizeof(given[i].port_address.gid));
	}
	cr_assert(!keel_address_check(&address, text) &&
		  keel_address_ports(&address, contacts) == (int)fitting &&
		  !memcmp(contacts, given, fitting * sizeof(*given)));
}

Test(address, every_sequence_of_shapes_makes_the_round_trip)
{
	for (unsigned int shapes = 0; shapes < SHAPES * SHAPES * SHAPES * SHAPES; shapes++)
		round_trip(shapes);
}

Test(address, short_shapes_are_written_byte_for_byte)
{
	static const char bytes[] =
		"\xf6\x03\x00\x00\x09\x00\xff\x7f\x00\x02\xc9\x03\x00\x00\x00\x01"
		"\x87\x04\x00\x00\x02\x00\x00\x00\x00\x00\x00\x07"
		"\x48\x05\x00\x00\x02\x00\x00\x00\x00\x00\x00\x01";
	struct keel_address address;

	cr_assert_eq(keel_address_set_ports(&address, &samples[6], 3), 3);
	cr_expect_arr_eq(address.ports, bytes, sizeof(address.ports));
}

Test(address, every_single_byte_corruption_is_noticed)
{
	for (size_t place = 1; place < sizeof(struct keel_address); place++) {
		for (unsigned int change = 1; change <= UINT8_MAX; change++) {
			struct keel_address address = golden();

			((uint8_t *)&address)[place] ^= change;
			expect_fault(&address, "its checksum is wrong");
		}
	}
}

Test(address, other_versions_are_named)
{
	struct keel_address address = golden();

	for (unsigned int version = 0; version <= UINT8_MAX; version++) {
		char cause[64];

		if (version == KEEL_ADDRESS_VERSION)
			continue;
		snprintf(cause, sizeof(cause), "version %u and this keel knows version 2", version);
		address.version = version;
		expect_fault(&address, cause);
		keel_address_seal(&address);
		expect_fault(&address, cause);
	}
}

Test(address, malformed_ports_are_refused_despite_a_good_checksum)
{
	static const uint8_t lists[][40] = {
		{SHAPES},
		{1 << 4},
		{UINT8_MAX},
		{KEEL_PORT_ROCE_V1, [20] = KEEL_PORT_IB, [28] = KEEL_PORT_IB_GLOBAL},
		{KEEL_PORT_IB, [8] = KEEL_PORT_IB, [16] = KEEL_PORT_IB, [24] = KEEL_PORT_IB,
		 [32] = KEEL_PORT_IB},
	};
	struct keel_address address = golden();

	for (size_t i = 0; i < count_of(lists); i++) {
		memcpy(address.ports, lists[i], sizeof(address.ports));
		keel_address_seal(&address);
		expect_fault(&address, "its list of ports is malformed");
	}
}

Test(address, new_ones_differ_only_in_their_id)
{
	struct keel_address first, second;

	memset(&first, 0xff, sizeof(first));
	memset(&second, 0x11, sizeof(second));
	cr_assert(!keel_address_init(&first) && !keel_address_init(&second));
	cr_expect_neq(first.id, second.id);
	second.id = first.id;
	cr_expect_arr_eq(&first, &second, sizeof(first));
}
