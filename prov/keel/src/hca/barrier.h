/* SPDX-License-Identifier: BSD-2-Clause */
/* Ordering between the processor and an adapter. */
#ifndef KEEL_HCA_BARRIER_H
#define KEEL_HCA_BARRIER_H

#include <linux/membarrier.h>
#include <sys/syscall.h>

#include "base/compiler.h"

#if defined(__x86_64__)

/* Ordinary memory is coherent with DMA and keeps these orders by itself. */
#define KEEL_STORE_STORE ""
#define KEEL_LOAD_LOAD ""
#define KEEL_ANY_STORE ""
#define KEEL_STORE_REGISTER "sfence"
#define KEEL_DRAIN "sfence"

KEEL_INLINE uintptr_t keel_this_thread(void)
{
	uintptr_t thread;

	__asm__("mov %%fs:0, %0" : "=r"(thread));
	return thread;
}

KEEL_INLINE bool keel_is_this_thread(uintptr_t thread)
{
	bool same;

	__asm__("cmp %%fs:0, %1" : "=@ccz"(same) : "r"(thread));
	return same;
}

/*
 * Interrupts the process's running threads, which drains their write-combining buffers. It fails
 * unless a biased lock has registered for that. Calling the C library would make every send save
 * registers.
 */
KEEL_INLINE bool keel_drain_other_threads(void)
{
	long result = SYS_membarrier;

	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"((long)MEMBARRIER_CMD_PRIVATE_EXPEDITED), "S"(0L)
			 : "rcx", "r11", "memory");
	return !result;
}

#elif defined(__aarch64__)

/*
 * The adapter is in the outer shareable domain. There a dmb orders stores to its registers too, so
 * UCX's ucs_memory_bus_store_fence() and ucs_memory_cpu_wc_fence() are no dsb. Only a dsb waits.
 */
#define KEEL_STORE_STORE "dmb oshst"
#define KEEL_LOAD_LOAD "dmb oshld"
#define KEEL_ANY_STORE "dmb osh"
#define KEEL_STORE_REGISTER "dmb oshst"
#define KEEL_DRAIN "dsb st"

/* The barrier that membarrier() runs on other processors does not reach as far as the adapter. */
KEEL_INLINE uintptr_t keel_this_thread(void)
{
	return 0;
}

KEEL_INLINE bool keel_is_this_thread(uintptr_t thread KEEL_UNUSED)
{
	return false;
}

KEEL_INLINE bool keel_drain_other_threads(void)
{
	return false;
}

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

/* The adapter sees earlier stores before later ones, also if either goes to a register. */
KEEL_INLINE void keel_register_barrier(void)
{
	__asm__ volatile(KEEL_STORE_REGISTER ::: "memory");
}

/* Earlier stores, write-combined ones too, have left the processor. */
KEEL_INLINE void keel_drain_barrier(void)
{
	__asm__ volatile(KEEL_DRAIN ::: "memory");
}

#endif
