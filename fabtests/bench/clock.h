/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * keel yields more often once a yield has taken 5 µs, and under valgrind reading the clock alone
 * can take that long. So time stands still within each counted poll, as if it were instant.
 */
#ifndef KEEL_BENCH_CLOCK_H
#define KEEL_BENCH_CLOCK_H

/* Until the release, this thread's first reading of the monotonic clock is repeated. */
void hold_clock(void);
void release_clock(void);

/*
 * Under valgrind a rank seems to be away between two polls, and keel's service thread would do some
 * of the work uncounted. So until the release, the process's timers are set but do not expire.
 */
void hold_timers(void);
void release_timers(void);

#endif
