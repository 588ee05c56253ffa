/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef KEEL_BENCH_IDLE_H
#define KEEL_BENCH_IDLE_H

#include <unistd.h>

/* Gives the simulator, which samples doorbells between short naps, time to do all that was posted.
 */
static inline void wait_for_idle_adapters(void)
{
	usleep(1000);
}

#endif
