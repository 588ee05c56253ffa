/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulated adapters of adapters.topo. */
#ifndef KEEL_TEST_MLX5_ADAPTER_H
#define KEEL_TEST_MLX5_ADAPTER_H

#include "hca/queues.h"

#define WITH_BLUEFLAME "mlx5_0"
#define WITHOUT_BLUEFLAME "mlx5_1"

struct keel_port *adapter_open(const char *device);
void adapter_close(void);

#endif
