/* SPDX-License-Identifier: BSD-2-Clause */
/* Registration goes on working on the adapter that is left. Each case needs a fabric of its own. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>

#include "../fabric.h"
#include "../trace.h"
#include "support.h"

static atomic_bool first_adapter_hangs;
static atomic_uint hung_calls;

/* keel-sim refuses at once, where firmware that hangs would take its time. */
__attribute__((visibility("default"))) struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	__typeof__(ibv_reg_mr_iova2) *next = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");

	if (!first_adapter_hangs || strcmp(pd->context->device->name, adapter_name(0)) != 0)
		return next(pd, addr, length, iova, access);
	hung_calls++;
	sleep_milliseconds(1050);
	errno = ETIMEDOUT;
	return NULL;
}

static struct endpoint *start_on_first_adapter(void)
{
	struct endpoint *endpoint = endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE));

	connect_on_first_choice(endpoint);
	check_port(endpoint, partner(), 0, 1);
	return endpoint;
}

static void fail_over(struct endpoint *endpoint, const char *fault)
{
	CONTROL_TOGETHER("%s node1/%s", fault, adapter_name(0));
	greet_partner(endpoint);
	if (rank == 1)
		check_port(endpoint, partner(), 1, 1);
}

static void check_second_adapter_registers(const char *fault, unsigned int calls)
{
	struct endpoint *endpoint = start_on_first_adapter();

	fail_over(endpoint, fault);
	first_adapter_hangs = rank == 1;
	for (int i = 0; i < 2; i++)
		write_and_read(endpoint, LARGE);
	CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), 4);
	move_checked(endpoint, map_anonymous(LARGE), LARGE);
	CHECK_EQUAL(counter(endpoint, "rendezvous_reads"), rank);
	CHECK_EQUAL(hung_calls, rank ? calls : 0);
}

CASE(failover, dead_adapter_is_left_alone, .transport = FABRIC_ONLY, .environment = {QUICK_RETRIES})
{
	check_second_adapter_registers("kill-adapter", 0);
}

CASE(failover, hung_adapter_pauses_alone, .transport = FABRIC_ONLY, .environment = {QUICK_RETRIES})
{
	check_second_adapter_registers("port-down", 1);
}

/* The region would fit on both adapters, but then the second one's queues would not. */
CASE(failover, regions_leave_room, .transport = FABRIC_ONLY, .environment = {QUICK_RETRIES})
{
	const struct message message = {.length = LARGE, .flags = FI_DELIVERY_COMPLETE};
	struct endpoint *endpoint;
	struct target theirs;
	struct region *region;

	limit_locked_memory(8 * MIB);
	endpoint = start_on_first_adapter();
	region = region_share(endpoint, 2 * MIB, REMOTE_ACCESS);
	theirs = target_in(region, partner(), 0, LARGE, 1);
	fail_over(endpoint, "port-down");
	finish_write(post_write(endpoint, &theirs, &message));
	finish_read(post_read(endpoint, &theirs, &message));
	region_destroy(region);
}
