/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages, verdicts, time, chance and numbered tables. */
#ifndef SIM_BASE_H
#define SIM_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <sys/queue.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

extern bool report_verbose;
extern unsigned int violation_count;

PRINTF_LIKE(1) void report(const char *format, ...);
/* Says why something legal but unwelcome happened; printed only with --verbose. */
PRINTF_LIKE(1) void explain(const char *format, ...);
/* The program did something that no correct program does: the run fails. */
PRINTF_LIKE(1) void violation(const char *format, ...);
PRINTF_LIKE(1) _Noreturn void die(const char *format, ...);

/* A simulator that runs out of memory has no honest way on, so these end the run. */
void *allocate(size_t size) __attribute__((returns_nonnull)); /* zeroed */
void *reallocate(void *old, size_t count, size_t size) __attribute__((returns_nonnull));

uint64_t clock_now(void);

/* Each use of chance keeps its own state, so that one does not disturb another's sequence. */
uint64_t random_next(uint64_t *state);
bool random_percent(uint64_t *state, double percent);

static inline uint32_t round_up_power_of_two(uint32_t value)
{
	return value <= 1 ? 1 : UINT32_C(1) << (32 - __builtin_clz(value - 1));
}

/* Hands out the lowest free number, so a number is reused as soon as it can be. */
struct table {
	void **slots;
	uint32_t capacity;
	uint32_t count;
	uint32_t lowest_free;
};

uint32_t table_add(struct table *table, void *item);
void table_remove(struct table *table, uint32_t index);
void *table_get(const struct table *table, uint32_t index); /* NULL if there is none */

/* Values as people type them. */
bool parse_number(const char *text, uint64_t *value);	      /* 42, 0x2a */
bool parse_size(const char *text, uint64_t *value);	      /* also 64k, 64KiB, 1.5 MB */
bool parse_percent(const char *text, double *value);	      /* 5, 0.5% */
bool parse_duration(const char *text, uint64_t *nanoseconds); /* 600ns, 200us, 5ms, 2s */
/* Ignores letter case and the difference between - and _. */
bool same_word(const char *left, const char *right);

#endif
