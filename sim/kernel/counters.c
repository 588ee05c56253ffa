/* SPDX-License-Identifier: BSD-2-Clause */
/* The output of keel-sim ctl counters. */
#include "kernel/kernel.h"

#include <inttypes.h>

static const char *const counter_names[COUNTER_KINDS] = {
	[COUNT_DOORBELLS] = "doorbells",
	[COUNT_BLUEFLAME_POSTS] = "blueflame_posts",
	[COUNT_WQES] = "wqes",
	[COUNT_WQE_FETCHES] = "wqe_fetches",
	[COUNT_PAYLOAD_DMA_READS] = "payload_dma_reads",
	[COUNT_CQES] = "cqes",
	[COUNT_ERROR_CQES] = "error_cqes",
	[COUNT_WIRE_PACKETS] = "wire_packets",
	[COUNT_SENT_BYTES] = "sent_bytes",
	[COUNT_RECEIVED_BYTES] = "received_bytes",
	[COUNT_RNR_NAKS] = "rnr_naks",
	[COUNT_RETRIES] = "retries",
	[COUNT_DUPLICATES] = "duplicates",
	[COUNT_UD_DROPS] = "ud_drops",
	[COUNT_DC_WQES] = "dc_wqes",
	[COUNT_DC_SHORT_WQES] = "dc_short_wqes",
	[COUNT_DC_CONNECTS] = "dc_connects",
	[COUNT_HELD_REQUESTS] = "held_requests",
	[COUNT_LATE_REQUESTS] = "late_requests",
	[COUNT_REGISTRATIONS] = "registrations",
	[COUNT_FAILED_REGISTRATIONS] = "failed_registrations",
	[COUNT_COMMANDS] = "commands",
	[COUNT_SILENT_NEIGHBOURS] = "silent_neighbours",
	[COUNT_LIVE_QPS] = "live_qps",
	[COUNT_LIVE_MRS] = "live_mrs",
	[COUNT_REGISTER_PAGES] = "register_pages",
	[COUNT_PINNED_BYTES] = "pinned_bytes",
};

static void print_links(const struct port *port, FILE *output)
{
	for (unsigned int i = 0; port_is_bond(port) && i < port->link_count; i++)
		for (int direction = 0; direction < DIRECTIONS; direction++)
			fprintf(output, "%s/link%u/%s %" PRIu64 "\n", port->adapter->label, i + 1,
				counter_names[direction == OUTWARD ? COUNT_SENT_BYTES
								   : COUNT_RECEIVED_BYTES],
				port->links[i].bytes[direction]);
}

void counters_print(FILE *output)
{
	struct adapter **adapters = (struct adapter **)topology.adapters.slots;

	for (int kind = 0; kind < COUNTER_KINDS; kind++) {
		uint64_t total = 0;

		for (unsigned int i = 0; i < topology.adapters.count; i++)
			total += adapters[i]->counters[kind];
		fprintf(output, "%s %" PRIu64 "\n", counter_names[kind], total);
	}
	fprintf(output, "scheduled_faults %" PRIu64 "\n", schedule_fault_count());
	for (unsigned int i = 0; i < topology.adapters.count; i++) {
		for (int kind = 0; kind < COUNTER_KINDS; kind++)
			fprintf(output, "%s/%s %" PRIu64 "\n", adapters[i]->label,
				counter_names[kind], adapters[i]->counters[kind]);
		print_links(adapters[i]->ports, output);
	}
	gpus_print_counters(output);
}
