/* SPDX-License-Identifier: BSD-2-Clause */
/* Every element is widened to one integer or one floating type, worked on there, and narrowed. */
#include "atomic_reference.h"

#include <complex.h>

#include "check.h"
#include "util.h"

typedef unsigned __int128 wide_integer;
typedef long double complex wide_float;

#define INTEGER_TYPES(X)       \
	X(FI_INT8, int8_t)     \
	X(FI_UINT8, uint8_t)   \
	X(FI_INT16, int16_t)   \
	X(FI_UINT16, uint16_t) \
	X(FI_INT32, int32_t)   \
	X(FI_UINT32, uint32_t) \
	X(FI_INT64, int64_t)   \
	X(FI_UINT64, uint64_t) \
	X(FI_INT128, __int128) \
	X(FI_UINT128, unsigned __int128)
#define REAL_TYPES(X) X(FI_FLOAT, float) X(FI_DOUBLE, double) X(FI_LONG_DOUBLE, long double)
#define COMPLEX_TYPES(X)                   \
	X(FI_FLOAT_COMPLEX, float complex) \
	X(FI_DOUBLE_COMPLEX, double complex) X(FI_LONG_DOUBLE_COMPLEX, long double complex)

/* An element has one of the two parts; the other is zero. */
struct value {
	wide_integer integer; /* sign-extended */
	wide_float floating;
};

struct datatype {
	size_t size;
	enum {
		INTEGER,
		REAL,
		COMPLEX
	} family;
};

#define AS_INTEGER(name, type) [name] = {sizeof(type), INTEGER},
#define AS_REAL(name, type) [name] = {sizeof(type), REAL},
#define AS_COMPLEX(name, type) [name] = {sizeof(type), COMPLEX},
static const struct datatype datatypes[DATATYPES] = {INTEGER_TYPES(AS_INTEGER) REAL_TYPES(AS_REAL)
							     COMPLEX_TYPES(AS_COMPLEX)};

// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse): types, and sign extension
#define LOAD_INTEGER(name, type) \
	case name:               \
		return (struct value){.integer = *(const type *)element};
#define LOAD_FLOATING(name, type) \
	case name:                \
		return (struct value){.floating = *(const type *)element};
#define STORE_INTEGER(name, type)                 \
	case name:                                \
		*(type *)element = value.integer; \
		return;
#define STORE_FLOATING(name, type)                 \
	case name:                                 \
		*(type *)element = value.floating; \
		return;

static struct value load(enum fi_datatype datatype, const void *element)
{
	switch (datatype) {
		INTEGER_TYPES(LOAD_INTEGER)
		REAL_TYPES(LOAD_FLOATING)
		COMPLEX_TYPES(LOAD_FLOATING)
	default:
		FAIL("datatype %d is unknown", datatype);
	}
}

static void store(enum fi_datatype datatype, void *element, struct value value)
{
	switch (datatype) {
		INTEGER_TYPES(STORE_INTEGER)
		REAL_TYPES(STORE_FLOATING)
		COMPLEX_TYPES(STORE_FLOATING)
	default:
		FAIL("datatype %d is unknown", datatype);
	}
}
// NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse)

size_t datatype_size(enum fi_datatype datatype)
{
	return datatypes[datatype].size;
}

bool reference_defined(enum fi_datatype datatype, enum fi_op op)
{
	switch (op) {
	case FI_BOR:
	case FI_BAND:
	case FI_BXOR:
	case FI_MSWAP:
		return datatypes[datatype].family == INTEGER;
	case FI_MIN:
	case FI_MAX:
	case FI_CSWAP_LE:
	case FI_CSWAP_LT:
	case FI_CSWAP_GE:
	case FI_CSWAP_GT:
		return datatypes[datatype].family != COMPLEX;
	default:
		return true;
	}
}

void reference_sample(enum fi_datatype datatype, int which, void *element)
{
	/* The last integer overflows sums and products; the last complex number is not zero. */
	const wide_integer integers[SAMPLE_VALUES] = {
		0, 3, -2, (wide_integer)random_from(1) << 64 | random_from(2)};
	const wide_float reals[SAMPLE_VALUES] = {0, 1.5, -2, 1024.25};
	const wide_float complexes[SAMPLE_VALUES] = {0, 1.5, -2 + I, 3 * I};

	store(datatype, element,
	      (struct value){integers[which],
			     (datatypes[datatype].family == REAL ? reals : complexes)[which]});
}

static bool equal(struct value first, struct value second)
{
	return first.integer == second.integer && first.floating == second.floating;
}

static bool less(enum fi_datatype datatype, struct value first, struct value second)
{
	if (datatypes[datatype].family != INTEGER)
		return (long double)first.floating < (long double)second.floating;
	/* Every other integer type fits the signed one. */
	if (datatype == FI_UINT128)
		return first.integer < second.integer;
	return (__int128)first.integer < (__int128)second.integer;
}

static bool is_true(struct value value)
{
	return value.integer != 0 || value.floating != 0;
}

static struct value from_truth(bool truth)
{
	return (struct value){truth, truth};
}

static bool takes_operand(enum fi_datatype datatype, enum fi_op op, struct value target,
			  struct value operand, struct value compare)
{
	switch (op) {
	case FI_MIN:
		return less(datatype, operand, target);
	case FI_MAX:
		return less(datatype, target, operand);
	case FI_CSWAP:
		return equal(compare, target);
	case FI_CSWAP_NE:
		return !equal(compare, target);
	case FI_CSWAP_LE:
		return !less(datatype, target, compare);
	case FI_CSWAP_LT:
		return less(datatype, compare, target);
	case FI_CSWAP_GE:
		return !less(datatype, compare, target);
	case FI_CSWAP_GT:
		return less(datatype, target, compare);
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

static struct value result_of(enum fi_datatype datatype, enum fi_op op, struct value target,
			      struct value operand, struct value compare)
{
	switch (op) {
	case FI_SUM:
		return (struct value){target.integer + operand.integer,
				      target.floating + operand.floating};
	case FI_PROD:
		return (struct value){target.integer * operand.integer,
				      target.floating * operand.floating};
	case FI_LOR:
		return from_truth(is_true(target) || is_true(operand));
	case FI_LAND:
		return from_truth(is_true(target) && is_true(operand));
	case FI_LXOR:
		return from_truth(is_true(target) != is_true(operand));
	case FI_BOR:
		return (struct value){.integer = target.integer | operand.integer};
	case FI_BAND:
		return (struct value){.integer = target.integer & operand.integer};
	case FI_BXOR:
		return (struct value){.integer = target.integer ^ operand.integer};
	case FI_MSWAP:
		return (struct value){.integer = (operand.integer & compare.integer) |
						 (target.integer & ~compare.integer)};
	default:
		return takes_operand(datatype, op, target, operand, compare) ? operand : target;
	}
}

void reference_apply(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
		     const void *compare)
{
	store(datatype, target,
	      result_of(datatype, op, load(datatype, target), load(datatype, operand),
			load(datatype, compare)));
}

bool reference_equal(enum fi_datatype datatype, const void *first, const void *second)
{
	return equal(load(datatype, first), load(datatype, second));
}
