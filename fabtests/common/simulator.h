/* SPDX-License-Identifier: BSD-2-Clause */
/* Faults for a case that runs on every test bed, and so may not be under keel-sim. */
#ifndef HARNESS_SIMULATOR_H
#define HARNESS_SIMULATOR_H

/* Carries out a command of keel-sim ctl, which must succeed. Skips the case on any other bed. */
void simulate(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
