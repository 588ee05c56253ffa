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

CASE(nic, described_and_copied, .ranks = 1, .link = FABRIC_LINK)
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
	CHECK(strstr(fi_tostr(copy, FI_TYPE_INFO), copy->nic->device_attr->name));
	fi_freeinfo(copy);
	fi_freeinfo(hints);
}
