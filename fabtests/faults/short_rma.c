/* SPDX-License-Identifier: BSD-2-Clause */
/* Short RMA, which goes inline and mostly without a completion of the adapter's. */
#include "fabric.h"

#define LONGEST 92
#define SLOT 96
#define BURST 32
#define INITIATOR 0
#define TARGET 1

static struct endpoint *endpoint;
static struct region *region;

static void start(size_t slots)
{
	endpoint =
		endpoint_start(SETUP(.caps = FI_RMA, .mr_mode = VIRTUAL_MODE, .counted = FI_WRITE));
	region = region_share(endpoint, slots * SLOT, REMOTE_ACCESS);
	memset(region->bytes, 0, region->length);
	check_partner_answers(endpoint);
	barrier();
}

static struct message message_for(size_t slot)
{
	return (struct message){.length = 1 + slot % LONGEST, .seed = slot};
}

static struct transfer *post_for(size_t slot, bool write, enum call call)
{
	struct message message = message_for(slot);
	struct target target = target_in(region, TARGET, slot * SLOT, message.length, 1);

	message.call = call;
	return (write ? post_write : post_read)(endpoint, &target, &message);
}

static bool has_landed(size_t slot)
{
	struct message message = message_for(slot);
	unsigned char wanted[LONGEST];

	pattern_fill(wanted, message.length, message_seed(&message), 0);
	return !memcmp(region->bytes + slot * SLOT, wanted, message.length);
}

static void move_burst(size_t first, bool write)
{
	static const enum call calls[] = {CALL_PLAIN, CALL_MESSAGE, CALL_INJECT};
	struct transfer *transfers[BURST];

	for (size_t i = 0; i < BURST; i++)
		transfers[i] = post_for(first + i, write, calls[i % (write ? 3 : 2)]);
	for (size_t i = 0; i < BURST; i++)
		(write ? finish_write : finish_read)(transfers[i]);
	if (write)
		CHECK_OK(fi_cntr_wait(cntr_for(endpoint, FI_WRITE), first + BURST, -1));
}

static uint64_t initiators(const char *name)
{
	return fabric_counter("node0/%s/%s", adapter_name(0), name);
}

CASE(short_rma, writes_are_inline_and_mostly_unsignalled, .environment = {MANUAL_PROGRESS})
{
	const size_t slots = 3 * (size_t)BURST;

	start(slots);
	if (rank == INITIATOR) {
		uint64_t reads = initiators("payload_dma_reads"), cqes = initiators("cqes");

		for (size_t first = 0; first < slots; first += BURST)
			move_burst(first, true);
		CHECK_EQUAL(initiators("payload_dma_reads"), reads);
		CHECK_THAT(initiators("cqes") - cqes, <=, slots / 8);
		for (size_t first = 0; first < slots; first += BURST)
			move_burst(first, false);
		CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), 2 * slots);
	}
	quiet_barrier();
	region_destroy(region);
}

/* The target wipes each write as it lands, so that one which is repeated shows. */
CASE(short_rma, writes_land_once_through_losses,
     .environment = {"FI_KEEL_ACK_TIMEOUT=8", "FI_KEEL_RETRY_COUNT=0"})
{
	const size_t slots = 8 * (size_t)BURST;

	start(slots);
	CONTROL_TOGETHER("lose-data 3");
	CONTROL_TOGETHER("lose-acks 10");
	for (size_t slot = 0; slot < slots; slot++) {
		if (rank == INITIATOR && slot % BURST == 0)
			move_burst(slot, true);
		while (rank == TARGET && !has_landed(slot))
			spin();
		if (rank == TARGET)
			memset(region->bytes + slot * SLOT, 0, SLOT);
	}
	barrier();
	for (size_t slot = 0; slot < slots && rank == TARGET; slot++) {
		struct message message = message_for(slot);

		CHECK_EQUAL(region->bytes[slot * SLOT], 0);
		pattern_fill(region->bytes + slot * SLOT, message.length, message_seed(&message),
			     0);
	}
	barrier();
	for (size_t first = 0; first < slots && rank == INITIATOR; first += BURST)
		move_burst(first, false);
	CONTROL_TOGETHER("heal");
	CHECK_THAT(counter(endpoint, "recoveries"), >=, 2);
	CHECK_EQUAL(counter(endpoint, "rma_by_adapter"), rank == INITIATOR ? 2 * slots : 0);
	region_destroy(region);
}

/* No signalled request follows the writes before the target has gone. */
CASE(short_rma, succeed_though_the_target_then_closes, .environment = {MANUAL_PROGRESS})
{
	struct transfer *writes[BURST];

	start(BURST);
	for (size_t slot = 0; slot < BURST; slot++) {
		if (rank == INITIATOR)
			writes[slot] = post_for(slot, true, CALL_PLAIN);
		while (rank == TARGET && !has_landed(slot))
			sleep_milliseconds(1);
	}
	CHECK_OK(fi_close(&region->mr->fid));
	if (rank == TARGET) {
		wait_for_idle_adapters();
		endpoint_close(endpoint);
	}
	quiet_barrier();
	for (size_t slot = 0; slot < BURST && rank == INITIATOR; slot++)
		finish_write(writes[slot]);
}
