/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-sim ctl, as functions. */
#include "shim/shim.h"

#include <stdlib.h>
#include <string.h>

int keel_sim_control(const char *command, char **output)
{
	struct sim_request request = {
		.operation = SIM_CONTROL,
		.attached_fd = -1,
		.length = strlen(command),
	};
	struct sim_reply reply;
	void *text = NULL;
	int error;

	connection_lock();
	error = connection_retain();
	if (!error) {
		error = connection_exchange(&request, command, &reply, &text);
		connection_release();
	}
	connection_unlock();
	if (output)
		*output = text;
	else
		free(text);
	return error;
}

int keel_sim_wait_idle(void)
{
	return keel_sim_control("wait-idle", NULL);
}
