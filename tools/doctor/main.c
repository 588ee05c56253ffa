/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-doctor checks a node or a cluster before a job is queued, or a process that hangs. */
#include <signal.h>

#include "cluster/cluster.h"
#include "environment.h"
#include "mpi_settings.h"
#include "node/node.h"
#include "options.h"
#include "print.h"
#include "process/process.h"
#include "support/causes.h"

/* libfabric links a library whose handlers turn these into exit status 1, which means warnings. */
static void restore_signals(void)
{
	static const int signals[] = {SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGCHLD};

	for (size_t i = 0; i < count_of(signals); i++)
		signal(signals[i], SIG_DFL);
}

int main(int count, char **arguments)
{
	enum exit_status status;
	json_t *report;

	restore_signals();
	/* Many hosts may share it, so their lines must stay whole. */
	setlinebuf(stderr);
	json_set_alloc_funcs(allocate, free);
	options_parse(count, arguments);
	if (options.directory)
		return cluster_check();
	if (options.environment)
		return environment_print();
	if (options.pid) {
		report = process_ask(options.pid);
		process_judge(report);
	} else if (options.only_mpi) {
		report = report_create("mpi");
		node_find_provider(report);
		mpi_check(report, report);
	} else {
		report = node_check();
		mpi_check(report, report);
	}
	fold_effects(report);
	status = report_print(report);
	json_decref(report);
	return status;
}
