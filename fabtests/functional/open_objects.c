/* SPDX-License-Identifier: BSD-2-Clause */
/* Open fabrics and domains, in hints and in answers. */
#include <unistd.h>

#include "harness.h"

/* FI_MR_BASIC, which newer headers warn about. */
#define BASIC_MODE 1

#define RMA_IN(mode) SETUP(.caps = FI_RMA, .mr_mode = (mode))

struct answer {
	int result;
	struct fid_fabric *fabric;
	struct fi_domain_attr domain; /* without its strings */
};

/* Frees the hints. */
static struct answer answer_to(struct fi_info *hints)
{
	struct answer answer = {0};
	struct fi_info *info;

	answer.result = get_info(API_VERSION, hints, &info);
	if (!answer.result) {
		answer.fabric = info->fabric_attr->fabric;
		answer.domain = *info->domain_attr;
		fi_freeinfo(info);
	}
	fi_freeinfo(hints);
	return answer;
}

static struct answer ask(const struct setup *setup, struct fid_fabric *fabric,
			 struct fid_domain *domain)
{
	struct fi_info *hints = hints_create(setup);

	hints->fabric_attr->fabric = fabric;
	hints->domain_attr->domain = domain;
	hints->domain_attr->name = domain ? NULL : strdup("keel");
	return answer_to(hints);
}

/* Open MPI 5 asks for RMA on the domain that it opened for tagged messages. */
CASE(hints, for_an_open_domain, .ranks = 1, .keel_only = true)
{
	struct endpoint *tagged = endpoint_open(SETUP()),
			*rma = endpoint_open(RMA_IN(VIRTUAL_MODE));
	struct answer answer = ask(RMA_IN(VIRTUAL_MODE), NULL, tagged->domain);
	struct fi_info *hints = hints_create(SETUP()), *info;

	CHECK_OK(answer.result);
	CHECK(answer.domain.domain == tagged->domain);
	CHECK_EQUAL(answer.domain.mr_mode, OFFSET_MODE);
	CHECK_RETURNS(ask(RMA_IN(OFFSET_MODE), NULL, rma->domain).result, -FI_ENODATA);

	step("FI_MR_BASIC is kept or refused");
	CHECK_EQUAL(ask(RMA_IN(BASIC_MODE), NULL, rma->domain).domain.mr_mode, BASIC_MODE);
	CHECK_RETURNS(ask(RMA_IN(BASIC_MODE), NULL, tagged->domain).result, -FI_ENODATA);

	step("the domain's fabric");
	CHECK(ask(SETUP(), NULL, rma->domain).fabric == rma->fabric);
	CHECK_RETURNS(ask(SETUP(), tagged->fabric, rma->domain).result, -FI_ENODATA);

	step("the domain's threading");
	hints->domain_attr->domain = tagged->domain;
	hints->domain_attr->threading = FI_THREAD_UNSPEC;
	CHECK_OK(get_info(API_VERSION, hints, &info));
	CHECK_EQUAL(info->domain_attr->threading, FI_THREAD_DOMAIN);
	CHECK_RETURNS(ask(SETUP(.thread_safe = true), NULL, tagged->domain).result, -FI_ENODATA);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void check_reported(struct answer answer, struct fid_fabric *fabric,
			   struct fid_domain *domain)
{
	CHECK_OK(answer.result);
	CHECK(answer.fabric == fabric);
	CHECK(answer.domain.domain == domain);
}

static void check_none_reported(const char *name, const char *value)
{
	(void)name;
	(void)value;
	check_reported(ask(SETUP(), NULL, NULL), NULL, NULL);
	/* These are the parent's to close. */
	_exit(EXIT_SUCCESS);
}

CASE(hints, open_objects_are_reported, .ranks = 1, .keel_only = true)
{
	struct endpoint *first = endpoint_open(SETUP()), *second = endpoint_open(SETUP());
	struct fid_fabric *fabric = first->fabric;
	struct fid_domain *domain = first->domain;
	struct fi_info *by_fabric_name = hints_create(SETUP());

	step("hints without a name, as from an MPI that would close what it is given");
	check_reported(answer_to(hints_create(SETUP())), NULL, NULL);
	step("hints with a name");
	by_fabric_name->fabric_attr->name = strdup("keel");
	check_reported(answer_to(by_fabric_name), fabric, domain);
	check_reported(ask(SETUP(), NULL, NULL), fabric, domain);
	check_reported(ask(SETUP(), second->fabric, NULL), second->fabric, second->domain);
	step("a domain that does not work as the answer says");
	check_reported(ask(RMA_IN(VIRTUAL_MODE), NULL, NULL), fabric, NULL);
	check_reported(ask(SETUP(.thread_safe = true), NULL, NULL), fabric, NULL);
	with_variable("KEEL_TEST_CHILD", "1", check_none_reported);

	step("objects that have been closed");
	endpoint_close(first);
	check_reported(ask(SETUP(), NULL, NULL), second->fabric, second->domain);
	CHECK_RETURNS(ask(SETUP(), fabric, NULL).result, -FI_ENODATA);
	CHECK_RETURNS(ask(SETUP(), NULL, domain).result, -FI_ENODATA);
	endpoint_close(second);
	check_reported(ask(SETUP(), NULL, NULL), NULL, NULL);
}

/* Whoever closed keel's own object would leave the hook's pointing at freed memory. */
CASE(hints, open_objects_under_a_hook, .ranks = 1, .keel_only = true,
     .environment = {"FI_HOOK=noop"})
{
	struct fi_info *hints = hints_create(SETUP()), *info;
	struct fid_fabric *fabric;

	CHECK_OK(get_info(API_VERSION, hints, &info));
	CHECK_OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	check_reported(ask(SETUP(), NULL, NULL), NULL, NULL);
	CHECK_OK(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}
