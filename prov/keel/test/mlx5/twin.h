/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two loopback queue pairs that get the same requests: one from keel's mlx5 driver, and its twin
 * from libmlx5. Whatever either hands to the adapter is compared on the way.
 */
#ifndef KEEL_TEST_MLX5_TWIN_H
#define KEEL_TEST_MLX5_TWIN_H

#include "hca/driver.h"

#define TWIN_BUFFER_SIZE 1024

struct twin_request {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	bool inlined;
	bool signal; /* an empty write always is */
};

/* What the comparisons have covered. */
struct twin_tally {
	size_t requests, signalled, plain;
	size_t split_by_ring, split_by_index; /* WQEs that straddle a wrap */
	size_t receives, refills;
};

extern struct twin_tally twin_tally;

void twin_open(const char *device, uint32_t buffer_count);

/* Waits until every request is complete, and frees everything. */
void twin_close(void);

void twin_post(struct twin_request request);
uint16_t twin_position(void);

#endif
