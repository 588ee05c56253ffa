/* SPDX-License-Identifier: BSD-2-Clause */
/* Invariants. Only a build with KEEL_DEBUG checks them, as keel must not abort its host process. */
#ifndef KEEL_BASE_ASSERT_H
#define KEEL_BASE_ASSERT_H

#ifdef KEEL_DEBUG
#undef NDEBUG
#include <assert.h>
#define KEEL_ASSERT(condition) assert(condition)
#else
#define KEEL_ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
