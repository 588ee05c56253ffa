/* SPDX-License-Identifier: BSD-2-Clause */
/* fid_nic, by which MPIs choose the adapter nearest to a rank. */
#include "harness.h"

/* MPICH follows all three pointers without a check. */
static void check_nic(const struct fid_nic *nic)
{
	CHECK(nic && nic->device_attr && nic->bus_attr && nic->link_attr);
	CHECK(nic->device_attr->name && nic->device_attr->name[0]);
	CHECK(nic->bus_attr->bus_type == FI_BUS_PCI || nic->bus_attr->bus_type == FI_BUS_UNKNOWN);
	CHECK_EQUAL(nic->link_attr->state, FI_LINK_UP);
	CHECK(nic->link_attr->mtu);
}

CASE(nic, described_and_copied, .ranks = 1, .transport = FABRIC_ONLY)
{
	struct fi_info *hints = hints_create(SETUP()), *offers, *copy;

	CHECK_OK(get_info(API_VERSION, hints, &offers));
	require_feature(offers->nic, "fid_nic");
	check_nic(offers->nic);
	copy = fi_dupinfo(offers);
	CHECK(copy && copy->nic && copy->nic != offers->nic);
	CHECK(!strcmp(copy->nic->device_attr->name, offers->nic->device_attr->name));
	/* The copy owns all of its parts. */
	fi_freeinfo(offers);
	check_nic(copy->nic);
	fi_freeinfo(copy);
	fi_freeinfo(hints);
}

/* This is the text that fi_info -v prints. */
CASE(nic, printed_after_the_rest, .ranks = 1, .transport = FABRIC_ONLY)
{
	const struct fi_info *info = endpoint_open(SETUP())->info;
	const char *whole = fi_tostr(info, FI_TYPE_INFO), *nic = strstr(whole, "nic:");
	const char *fabric = strstr(whole, "fi_fabric_attr:");
	size_t length = strlen(whole);
	char *text = allocate(length + 1);

	CHECK(!strncmp(whole, "fi_info:", strlen("fi_info:")));
	CHECK(fabric && nic && fabric < nic);
	CHECK(strstr(nic, info->nic->device_attr->name));
	CHECK(strstr(nic, info->nic->link_attr->network_type));
	for (size_t size = nic - whole; size <= length; size++) {
		step("a buffer of %zu bytes", size);
		memset(text, '#', length + 1);
		fi_tostr_r(text, size, info, FI_TYPE_INFO);
		CHECK(text[size] == '#');
		CHECK(!strncmp(text, whole, strlen(text)));
	}
	free(text);
}
