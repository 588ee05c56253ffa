/* SPDX-License-Identifier: BSD-2-Clause */
/* Hints that keep the common case straight and the rare case out of line. */
#ifndef KEEL_BASE_COMPILER_H
#define KEEL_BASE_COMPILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#include <rdma/fabric.h>

/* libfabric's headers have these only before version 2. */
#ifndef container_of
#define container_of(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))
#endif
#ifndef count_of
#define count_of(array) (sizeof(array) / sizeof((array)[0]))
#endif
#ifndef FI_PROV_SPECIFIC
#define FI_PROV_SPECIFIC (1U << 31)
#endif

#define keel_likely(condition) __builtin_expect(!!(condition), 1)
#define keel_unlikely(condition) __builtin_expect(!!(condition), 0)

#define KEEL_ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())

#define KEEL_INLINE static inline __attribute__((always_inline))
#define KEEL_NOINLINE __attribute__((noinline))
#define KEEL_COLD __attribute__((cold, noinline))
#define KEEL_PACKED __attribute__((packed, may_alias))
#define KEEL_UNUSED __attribute__((unused))
#define KEEL_PRINTF(string, first) __attribute__((format(printf, string, first)))

#define KEEL_CACHE_LINE 64

/* Fetches a cache line to write to it. The builtin does so on x86 only with a compiler option. */
KEEL_INLINE void keel_prefetch_for_write(const void *address)
{
#ifdef __x86_64__
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
	       "the address and wire formats are laid out for 64-bit little-endian hosts");

#endif
