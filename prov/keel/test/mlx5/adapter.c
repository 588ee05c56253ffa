/* SPDX-License-Identifier: BSD-2-Clause */
#include "adapter.h"

#include "../support.h"

static struct keel_params params;
static struct keel_hca hca;

struct keel_port *adapter_open(const char *device)
{
	reset_params();
	setenv("FI_KEEL_DEVICE", device, 1);
	cr_assert_eq(keel_params_read(&params), 0);
	cr_assert_eq(keel_hca_open(&hca, &params), 0, "run this through mlx5/run");
	cr_assert_eq(hca.port_count, 1);
	return &hca.ports[0];
}

void adapter_close(void)
{
	keel_hca_close(&hca);
}
