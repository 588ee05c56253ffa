/* SPDX-License-Identifier: BSD-2-Clause */
#include "cuda/driver.h"

#define DESCRIPTION(name, value, text) {name, #name, text},

static const struct description {
	CUresult error;
	const char *name, *text;
} descriptions[] = {CUDA_RESULTS(DESCRIPTION)};

static CUresult describe(CUresult error, bool by_name, const char **answer)
{
	REQUIRE(answer, CUDA_ERROR_INVALID_VALUE);
	*answer = NULL;
	for (size_t i = 0; i < sizeof(descriptions) / sizeof(*descriptions); i++)
		if (descriptions[i].error == error)
			*answer = by_name ? descriptions[i].name : descriptions[i].text;
	return *answer ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
	return describe(error, true, name);
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
	return describe(error, false, text);
}
