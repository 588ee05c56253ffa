/* SPDX-License-Identifier: BSD-2-Clause */
#include "print.h"

#include <string.h>

#include "mpi_settings.h"
#include "options.h"
#include "process/process.h"
#include "support/fold.h"
#include "support/hostlist.h"

#define VERDICT_WIDTH 8
#define CHECK_WIDTH 14

static void print_finding(json_t *finding, bool with_hosts)
{
	static const char *const labels[VERDICTS] = {"ok", "note", "WARNING", "FAILURE"};
	json_t *hosts = array_of(finding, "hosts");
	bool named = with_hosts && json_array_size(hosts);
	int indent = VERDICT_WIDTH + CHECK_WIDTH + 2;

	print_folded(indent, "%-*s %-*s %s%s%s", VERDICT_WIDTH, labels[verdict_of(finding)],
		     CHECK_WIDTH, text_of(finding, "check"), named ? hostlist_text(hosts) : "",
		     named ? ": " : "", text_of(finding, "summary"));
	EACH(effect, array_of(finding, "effects"))
		print_folded(indent, "%*sAlso: %s", indent, "", json_string_value(effect));
	if (*text_of(finding, "cure"))
		print_folded(indent, "%*sCure: %s", indent, "", text_of(finding, "cure"));
}

static void print_fabric(json_t *fabric)
{
	const json_t *latency = json_object_get(fabric, "latency_us");
	const json_t *slowest = json_object_get(fabric, "slowest_pair");
	const json_t *bandwidth = json_object_get(fabric, "bandwidth_gbps");
	const json_t *stream = json_object_get(fabric, "slowest_stream");
	const char *port;
	json_t *hosts;

	print_folded(4, "Fabric %lld, %s", integer_of(fabric, "number"),
		     text_of(fabric, "network"));
	json_object_foreach(json_object_get(fabric, "ports"), port, hosts)
		print_folded(4, "  %s of %s", port, hostlist_text(hosts));
	printf("  %lld of %lld pairs of ports work\n", integer_of(fabric, "working_pairs"),
	       integer_of(fabric, "pairs"));
	if (json_is_object(latency))
		print_folded(
			4,
			"  one-way latency: least %.2f us, median %.2f us, most %.2f us (%s to %s)",
			real_of(latency, "least"), real_of(latency, "median"),
			real_of(latency, "most"), json_string_value(json_array_get(slowest, 0)),
			json_string_value(json_array_get(slowest, 1)));
	if (json_is_object(bandwidth))
		print_folded(
			4,
			"  bandwidth: most %.3g Gb/s, median %.3g Gb/s, least %.3g Gb/s (%s to %s)",
			real_of(bandwidth, "most"), real_of(bandwidth, "median"),
			real_of(bandwidth, "least"), json_string_value(json_array_get(stream, 0)),
			json_string_value(json_array_get(stream, 1)));
	if (options.verbose)
		EACH(each, array_of(fabric, "streams"))
			print_folded(6, "    %s to %s: %.3g Gb/s", text_of(each, "from"),
				     text_of(each, "to"), real_of(each, "gbps"));
	putchar('\n');
}

static void print_paths(json_t *report)
{
	EACH(path, array_of(report, "paths")) {
		printf("%s  %s  ", text_of(path, "from"), text_of(path, "to"));
		if (real_of(path, "latency_us") > 0)
			printf("%.2f us\n", real_of(path, "latency_us"));
		else
			puts(text_of(path, "result"));
	}
	if (json_array_size(array_of(report, "paths")))
		putchar('\n');
}

static void print_conclusion(const size_t counts[VERDICTS])
{
	size_t failures = counts[VERDICT_FAILURE], warnings = counts[VERDICT_WARNING];

	if (failures || warnings)
		printf("\n%zu failure%s and %zu warning%s.\n", failures, plural(failures), warnings,
		       plural(warnings));
	else
		puts("\nNothing is wrong.");
}

static void print_text(json_t *report)
{
	bool cluster = !strcmp(text_of(report, "kind"), "cluster");
	size_t counts[VERDICTS] = {0}, nodes = json_array_size(json_object_get(report, "nodes"));

	if (cluster && !options.quiet) {
		printf("keel-doctor %s on %zu host%s\n\n", text_of(report, "keel_version"), nodes,
		       plural(nodes));
		EACH(fabric, array_of(report, "fabrics"))
			print_fabric(fabric);
		if (options.verbose)
			print_paths(report);
	} else if (options.pid && !options.quiet) {
		process_print(report);
	} else if (!options.quiet && !options.only_mpi) {
		print_folded(2, "keel-doctor %s on %s, Linux %s", text_of(report, "keel_version"),
			     text_of(report, "host"), text_of(report, "kernel"));
		putchar('\n');
	}
	EACH(finding, array_of(report, "findings")) {
		counts[verdict_of(finding)]++;
		if (!options.quiet || verdict_of(finding) >= VERDICT_WARNING)
			print_finding(finding, cluster);
	}
	if (options.quiet || options.pid)
		return;
	putchar('\n');
	mpi_print(report);
	if (!options.only_mpi)
		print_conclusion(counts);
}

enum exit_status report_print(json_t *report)
{
	enum exit_status status = report_conclude(report);

	if (options.json) {
		json_dumpf(report, stdout, REPORT_STYLE);
		putchar('\n');
	} else {
		print_text(report);
	}
	if (fflush(stdout) || ferror(stdout)) {
		say("cannot write the report: %s", strerror(errno));
		return EXIT_UNCHECKED;
	}
	return status;
}
