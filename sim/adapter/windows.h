/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A window is an adapter's view of GPU memory, for one region. Its bus addresses stand where a
 * region of host memory has addresses in the process.
 */
#ifndef SIM_WINDOWS_H
#define SIM_WINDOWS_H

#include "topology/topology.h"

static inline bool is_window_address(uint64_t address)
{
	return address >> 63;
}

/* Takes over the hold on the block, and returns the bus address of its first byte. */
uint64_t window_open(struct adapter *adapter, struct gpu_block *block, bool revocable);
void window_close(uint64_t address);
/* Peer memory is taken from the adapter when the program frees it. */
bool window_is_revoked(uint64_t address);
void window_read(uint64_t address, void *local, size_t length);
void window_write(uint64_t address, const void *local, size_t length);

#endif
