/* SPDX-License-Identifier: BSD-2-Clause */
/* What this process uses, as the kernel and the simulator see it. Sizes are in bytes. */
#ifndef KEEL_BENCH_USAGE_H
#define KEEL_BENCH_USAGE_H

long resident_memory(void);
long peak_resident_memory(void);

/* Also counts private pages that were never touched: an adapter pins them, keel-sim does not. */
long allocated_memory(void);

/* What malloc() has handed out and not got back. */
long heap_in_use(void);

/* Resident shared pages: each once, or once for every mapping of it. */
long shared_memory(void);
long mapped_shared_memory(void);

long open_descriptors(void);

/* One of keel-sim's counters for the first host's adapter; 0 outside keel-sim. */
long adapter_counter(const char *name);

/*
 * From now on sched_yield() returns at once, as on an idle machine. The processes take turns
 * anyway, and how often keel yields depends on how long that takes.
 */
void ignore_yields(void);

/* Does nothing outside keel-sim. */
void wait_for_idle_adapters(void);

#endif
