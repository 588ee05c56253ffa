/* SPDX-License-Identifier: BSD-2-Clause */
#include "trace.h"

#include <rdma/fi_ext.h>

#include "fabric.h"

static void (*_Atomic current_observer)(const struct cm_step *step);

static int is_trace(const struct fi_provider *provider, enum fi_log_level level,
		    enum fi_log_subsys subsystem, uint64_t flags)
{
	(void)flags;
	return level == FI_LOG_DEBUG && subsystem == FI_LOG_EP_CTRL &&
	       !strcmp(provider->name, "keel");
}

static void take_line(const struct fi_provider *provider, enum fi_log_level level,
		      enum fi_log_subsys subsystem, const char *function, int line,
		      const char *text)
{
	void (*observer)(const struct cm_step *) = current_observer;
	const char *from_index = strstr(text, " at AV index ");
	struct cm_step step;

	if (getenv("FI_LOG_LEVEL"))
		fprintf(stderr, "%s:%d: %s", function, line, text);
	if (!observer || !from_index || !is_trace(provider, level, subsystem, 0))
		return;
	step.peer = strtoull(from_index + strlen(" at AV index "), NULL, 10);
	step.bulk_lane = strstr(from_index, " on bulk lane ");
	// NOLINTNEXTLINE(cert-err34-c): keel has printed this number from the same type
	CHECK_RETURNS(sscanf(from_index, "%*[^,], epoch %u: %31s in %31s -> %31s", &step.epoch,
			     step.event, step.state, step.next_state),
		      4);
	observer(&step);
}

void observe_cm(void (*observer)(const struct cm_step *step))
{
	static struct fi_ops_log ops = {.size = sizeof(ops), .enabled = is_trace, .log = take_line};
	static struct fid_logging logging;

	if (!logging.ops) {
		logging.ops = &ops;
		CHECK_OK(fi_import_log(API_VERSION, 0, &logging));
	}
	current_observer = observer;
}

/* The first repeat still goes over the best ports alone. The lock holds the next one back. */
void deliver_solicits(const struct cm_step *step)
{
	if (!strcmp(step->event, "TIMEOUT") && !strcmp(step->state, "SOLICIT_SENT"))
		wait_for_idle_adapters();
}

void connect_on_first_choice(struct endpoint *endpoint)
{
	observe_cm(deliver_solicits);
	greet_partner(endpoint);
	observe_cm(NULL);
}
