/* SPDX-License-Identifier: BSD-2-Clause */
/* Ordering between the processor and an adapter. */
#ifndef KEEL_HCA_BARRIER_H
#define KEEL_HCA_BARRIER_H

#include "base/compiler.h"

#if defined(__x86_64__)

/* Ordinary memory is coherent with DMA and keeps these orders by itself. */
#define KEEL_STORE_STORE ""
#define KEEL_LOAD_LOAD ""
#define KEEL_ANY_STORE ""
#define KEEL_WRITE_COMBINING "sfence"

#elif defined(__aarch64__)

/* The adapter is in the outer shareable domain. Only dsb drains write-combining buffers. */
#define KEEL_STORE_STORE "dmb oshst"
#define KEEL_LOAD_LOAD "dmb oshld"
#define KEEL_ANY_STORE "dmb osh"
#define KEEL_WRITE_COMBINING "dsb st"

#else
#error "keel has adapter barriers for x86-64 and aarch64 only"
#endif

/* The adapter sees earlier stores to memory before later ones. */
KEEL_INLINE void keel_publish_barrier(void)
{
	__asm__ volatile(KEEL_STORE_STORE ::: "memory");
}

/* Later loads and stores happen after earlier loads of what the adapter wrote. */
KEEL_INLINE void keel_observe_barrier(void)
{
	__asm__ volatile(KEEL_LOAD_LOAD ::: "memory");
}

/* Earlier loads and stores are over before a later store hands their memory to the adapter. */
KEEL_INLINE void keel_handover_barrier(void)
{
	__asm__ volatile(KEEL_ANY_STORE ::: "memory");
}

/* Earlier stores, write-combined ones too, leave the processor before any later one. */
KEEL_INLINE void keel_register_barrier(void)
{
	__asm__ volatile(KEEL_WRITE_COMBINING ::: "memory");
}

#endif
