/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/arithmetic.h"

#include <complex.h>
#include <pthread.h>
#include <string.h>

#define LARGEST sizeof(long double complex)

#define WHEN(operation, update) \
	case operation:         \
		(void)(update); \
		break;
#define SWAP_IF(operation, condition) WHEN(operation, value = (condition) ? operand : value)

#define EXACT_CASES                               \
	WHEN(FI_LOR, value = value || operand)    \
	WHEN(FI_LAND, value = value && operand)   \
	WHEN(FI_LXOR, value = !value != !operand) \
	WHEN(FI_ATOMIC_WRITE, value = operand)    \
	SWAP_IF(FI_CSWAP, comparand == value)     \
	SWAP_IF(FI_CSWAP_NE, comparand != value)

#define ORDERED_CASES                            \
	SWAP_IF(FI_MIN, operand < value)         \
	SWAP_IF(FI_MAX, operand > value)         \
	SWAP_IF(FI_CSWAP_LE, comparand <= value) \
	SWAP_IF(FI_CSWAP_LT, comparand < value)  \
	SWAP_IF(FI_CSWAP_GE, comparand >= value) \
	SWAP_IF(FI_CSWAP_GT, comparand > value)

#define FLOATING_CASES WHEN(FI_SUM, value += operand) WHEN(FI_PROD, value *= operand)

/* Signed sums and products wrap, as an adapter's would. */
#define INTEGER_CASES                                                 \
	WHEN(FI_SUM, __builtin_add_overflow(value, operand, &value))  \
	WHEN(FI_PROD, __builtin_mul_overflow(value, operand, &value)) \
	WHEN(FI_BOR, value |= operand)                                \
	WHEN(FI_BAND, value &= operand)                               \
	WHEN(FI_BXOR, value ^= operand)                               \
	WHEN(FI_MSWAP, value = (operand & comparand) | (value & ~comparand))

#define CASES_INTEGER EXACT_CASES ORDERED_CASES INTEGER_CASES
#define CASES_REAL EXACT_CASES ORDERED_CASES FLOATING_CASES
#define CASES_COMPLEX EXACT_CASES FLOATING_CASES

#define DATATYPES(X)                                  \
	X(FI_INT8, int8_t, INTEGER)                   \
	X(FI_UINT8, uint8_t, INTEGER)                 \
	X(FI_INT16, int16_t, INTEGER)                 \
	X(FI_UINT16, uint16_t, INTEGER)               \
	X(FI_INT32, int32_t, INTEGER)                 \
	X(FI_UINT32, uint32_t, INTEGER)               \
	X(FI_INT64, int64_t, INTEGER)                 \
	X(FI_UINT64, uint64_t, INTEGER)               \
	X(FI_INT128, __int128, INTEGER)               \
	X(FI_UINT128, unsigned __int128, INTEGER)     \
	X(FI_FLOAT, float, REAL)                      \
	X(FI_DOUBLE, double, REAL)                    \
	X(FI_LONG_DOUBLE, long double, REAL)          \
	X(FI_FLOAT_COMPLEX, float complex, COMPLEX)   \
	X(FI_DOUBLE_COMPLEX, double complex, COMPLEX) \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex, COMPLEX)

struct elements {
	uint8_t value[LARGEST], operand[LARGEST], comparand[LARGEST];
};

/* Each updates elements->value. A long double's padding comes out as zeroes or as it was. */
#define DEFINE_COMBINE(name, type, class)                                             \
	static void combine_##name(unsigned int operation, struct elements *elements) \
	{                                                                             \
		type value, operand, comparand;                                       \
                                                                                      \
		memcpy(&value, elements->value, sizeof(value));                       \
		memcpy(&operand, elements->operand, sizeof(operand));                 \
		memcpy(&comparand, elements->comparand, sizeof(comparand));           \
		switch (operation) {                                                  \
			CASES_##class default : return;                               \
		}                                                                     \
		memcpy(elements->value, &value, sizeof(value));                       \
	}

DATATYPES(DEFINE_COMBINE)

#define BIT(operation) (UINT32_C(1) << (operation))
#define DEFINED_COMPLEX                                                           \
	(BIT(FI_SUM) | BIT(FI_PROD) | BIT(FI_LOR) | BIT(FI_LAND) | BIT(FI_LXOR) | \
	 BIT(FI_ATOMIC_READ) | BIT(FI_ATOMIC_WRITE) | BIT(FI_CSWAP) | BIT(FI_CSWAP_NE))
#define DEFINED_INTEGER (BIT(FI_MSWAP + 1) - 1)
#define DEFINED_REAL \
	(DEFINED_INTEGER & ~(BIT(FI_BOR) | BIT(FI_BAND) | BIT(FI_BXOR) | BIT(FI_MSWAP)))

#define DATATYPE_ROW(name, type, class) [name] = {combine_##name, sizeof(type), DEFINED_##class},

static const struct {
	void (*combine)(unsigned int operation, struct elements *elements);
	size_t size;
	uint32_t defined;
} datatypes[] = {DATATYPES(DATATYPE_ROW)};

size_t keel_arithmetic_size(unsigned int operation, unsigned int datatype)
{
	if (datatype >= count_of(datatypes) || operation > FI_MSWAP)
		return 0;
	return datatypes[datatype].defined & BIT(operation) ? datatypes[datatype].size : 0;
}

static uint64_t load_word(const void *target, size_t size)
{
	switch (size) {
	case 1:
		return __atomic_load_n((const uint8_t *)target, __ATOMIC_SEQ_CST);
	case 2:
		return __atomic_load_n((const uint16_t *)target, __ATOMIC_SEQ_CST);
	case 4:
		return __atomic_load_n((const uint32_t *)target, __ATOMIC_SEQ_CST);
	default:
		return __atomic_load_n((const uint64_t *)target, __ATOMIC_SEQ_CST);
	}
}

static bool replace_word(void *target, size_t size, uint64_t before, uint64_t after)
{
	switch (size) {
	case 1:
		return __sync_bool_compare_and_swap((uint8_t *)target, before, after);
	case 2:
		return __sync_bool_compare_and_swap((uint16_t *)target, before, after);
	case 4:
		return __sync_bool_compare_and_swap((uint32_t *)target, before, after);
	default:
		return __sync_bool_compare_and_swap((uint64_t *)target, before, after);
	}
}

void keel_arithmetic_apply(unsigned int operation, unsigned int datatype, void *target,
			   const void *operand, const void *comparand, void *previous)
{
	static pthread_mutex_t wide_elements = PTHREAD_MUTEX_INITIALIZER;
	size_t size = datatypes[datatype].size;
	struct elements elements = {0};
	uint8_t before[LARGEST];
	uint64_t old_word, new_word;

	if (operation != FI_ATOMIC_READ)
		memcpy(elements.operand, operand, size);
	if (keel_arithmetic_compares(operation))
		memcpy(elements.comparand, comparand, size);
	if (size <= sizeof(old_word) && (uintptr_t)target % size == 0) {
		do {
			old_word = load_word(target, size);
			memcpy(elements.value, &old_word, sizeof(old_word));
			datatypes[datatype].combine(operation, &elements);
			memcpy(&new_word, elements.value, sizeof(new_word));
		} while (new_word != old_word && !replace_word(target, size, old_word, new_word));
		memcpy(before, &old_word, sizeof(old_word));
	} else {
		pthread_mutex_lock(&wide_elements);
		memcpy(before, target, size);
		memcpy(elements.value, before, size);
		datatypes[datatype].combine(operation, &elements);
		if (operation != FI_ATOMIC_READ)
			memcpy(target, elements.value, size);
		pthread_mutex_unlock(&wide_elements);
	}
	if (previous)
		memcpy(previous, before, size);
}
