/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Criterion tests that each need a simulator of their own. Outside keel-sim, such a test starts
 * keel-sim on this program, with a filter for itself, and judges the outcome. Inside, it runs its
 * body. The suite's name is the adapters' model.
 */
#ifndef SIM_TEST_BED_H
#define SIM_TEST_BED_H

#include <criterion/criterion.h>

/* One host with the adapters a and b. The first four are settings in the topology file. */
struct bed {
	const char *fabric, *adapter, *port_a;
	const char *port_b; /* NULL: as port_a */
	const char *gpu;    /* the settings of a GPU; NULL: there is none */
	const char *option; /* for keel-sim */
	const char
		*violation; /* a pattern for why keel-sim must fail the run; NULL: it must pass */
};

bool is_simulated(void);
void run_on_bed(const struct bed *bed, void (*body)(void));

#define SIM_REGISTER(model, name, ...)                               \
	static void name##_body(void);                               \
	Test(model, name)                                            \
	{                                                            \
		run_on_bed(&(struct bed){__VA_ARGS__}, name##_body); \
	}

/* The arguments after the name initialise a struct bed, and the body follows. */
#define SIM_TEST_ON(model, name, ...)          \
	SIM_REGISTER(model, name, __VA_ARGS__) \
	static void name##_body(void)

#define SIM_TEST(name, ...)                   \
	SIM_REGISTER(mlx4, name, __VA_ARGS__) \
	SIM_TEST_ON(mlx5, name, __VA_ARGS__)

#endif
