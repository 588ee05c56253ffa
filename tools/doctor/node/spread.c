/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes the place of each of a node's ranks in turn, and has the provider choose its ports. */
#include <sched.h>
#include <string.h>

#include "hca/locality.h"
#include "node/steps.h"
#include "options.h"

#define MOST_RANGES 6

/* The launcher may have bound this process, but only the job's cpuset limits the ranks. */
static cpu_set_t all_processors(void)
{
	cpu_set_t set;

	memset(&set, 0xff, sizeof(set));
	sched_setaffinity(0, sizeof(set), &set);
	if (sched_getaffinity(0, sizeof(set), &set))
		CPU_ZERO(&set);
	return set;
}

static void bind_to(const cpu_set_t *processors, size_t place)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	for (size_t i = 0; i < CPU_SETSIZE; i++)
		if (CPU_ISSET(i, processors) && !place--)
			CPU_SET(i, &one);
	sched_setaffinity(0, sizeof(one), &one);
}

static void note_ports(json_t *report, const struct keel_hca *hca, size_t rank)
{
	for (unsigned int i = 0; i < hca->port_count; i++) {
		json_t *entry = entry_of(report, &hca->ports[i]);

		if (entry && (!i || hca->ports[i].stripes))
			json_array_append_new(array_of(entry, i ? "striping_ranks" : "local_ranks"),
					      json_integer(rank));
	}
}

static const char *ranks_text(char list[TEXT_SIZE], json_t *ranks)
{
	size_t count = json_array_size(ranks), ranges = 0;

	snprintf(list, TEXT_SIZE, "rank%s ", plural(count));
	for (size_t i = 0; i < count; i++) {
		long long first = json_integer_value(json_array_get(ranks, i)), last = first;

		if (ranges == MOST_RANGES) {
			keel_append(list, TEXT_SIZE, " and %zu more", count - i);
			break;
		}
		for (; json_integer_value(json_array_get(ranks, i + 1)) == last + 1; i++)
			last++;
		keel_append(list, TEXT_SIZE, "%s%lld", ranges++ ? "," : "", first);
		if (last > first)
			keel_append(list, TEXT_SIZE, "-%lld", last);
	}
	return list;
}

static void describe_port(json_t *report, json_t *port, size_t count)
{
	json_t *first = array_of(port, "local_ranks"), *striping = array_of(port, "striping_ranks");
	char ranks[TEXT_SIZE], also[2 * TEXT_SIZE] = "";

	if (json_array_size(striping))
		snprintf(also, sizeof(also), "; it also carries long transfers of %s",
			 ranks_text(ranks, striping));
	find(report, "spread", VERDICT_OK, NULL, "%s is the first port of %s of %zu%s",
	     text_of(port, "name"), json_array_size(first) ? ranks_text(ranks, first) : "no rank",
	     count, also);
}

void check_spread(json_t *report, const char *subject KEEL_UNUSED)
{
	cpu_set_t processors = all_processors();
	size_t available = CPU_COUNT(&processors);
	size_t count = options.ranks ? options.ranks : MAX(available, 1);
	struct keel_params params;
	struct keel_hca hca;

	read_params(&params);
	for (size_t rank = 0; rank < count; rank++) {
		bind_to(&processors, rank * available / count);
		keel_assume_local_rank(rank);
		/* The check of the choice has said why. */
		if (keel_hca_look(&hca, &params))
			return;
		note_ports(report, &hca, rank);
		keel_hca_close(&hca);
	}
	EACH(port, array_of(report, "ports"))
		if (flag_of(port, "usable") && flag_of(port, "allowed"))
			describe_port(report, port, count);
}
