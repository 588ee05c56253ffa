/* SPDX-License-Identifier: BSD-2-Clause */
#include "fabric.h"

#include <dlfcn.h>
#include <stdarg.h>

#define COMMAND_SIZE 128

/* Returns the command's output, to be freed. */
static char *ask_simulator(const char *command)
{
	int (*execute)(const char *, char **) = dlsym(RTLD_DEFAULT, "keel_sim_control");
	char *output = NULL;

	if (!execute)
		FAIL("this case runs under keel-sim: see fabtests/faults/run");
	if (execute(command, &output))
		FAIL("keel-sim refused '%s': %s", command, output ? output : "");
	return output;
}

void control(const char *format, ...)
{
	char command[COMMAND_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	free(ask_simulator(command));
}

uint64_t fabric_counter(const char *format, ...)
{
	char name[COMMAND_SIZE], *text = ask_simulator("counters"), *rest = text, *line;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	while ((line = strsep(&rest, "\n"))) {
		if (!strcmp(strsep(&line, " "), name)) {
			uint64_t value = strtoull(line, NULL, 10);

			free(text);
			return value;
		}
	}
	FAIL("keel-sim has no counter named %s", name);
}

uint64_t qp_attribute(int peer, const char *name)
{
	char command[COMMAND_SIZE], destination[COMMAND_SIZE], key[COMMAND_SIZE];
	char *text, *line, *field;
	uint64_t value;

	snprintf(command, sizeof(command), "connections node%d", rank);
	snprintf(destination, sizeof(destination), " to=node%d/", peer);
	snprintf(key, sizeof(key), " %s=", name);
	step("looking for the queue pair to node%d", peer);
	for (;;) {
		text = ask_simulator(command);
		line = text ? strstr(text, destination) : NULL;
		if (line)
			break;
		free(text);
		spin();
	}
	CHECK(!strstr(line + 1, destination));
	CHECK((field = strstr(line, key)));
	value = strtoull(field + strlen(key), NULL, 10);
	free(text);
	return value;
}

void wait_for_idle_adapters(void)
{
	int (*wait_idle)(void) = dlsym(RTLD_DEFAULT, "keel_sim_wait_idle");

	if (wait_idle)
		CHECK_OK(wait_idle());
}

const char *adapter_name(int index)
{
	static char names[8][16];
	const char *model = getenv("KEEL_TEST_MODEL");

	CHECK(model && index < (int)COUNT_OF(names));
	snprintf(names[index], sizeof(names[index]), "%s_%d", model, index);
	return names[index];
}

bool uses_port(struct endpoint *endpoint, int peer, int adapter, unsigned int port)
{
	struct fi_keel_peer state = peer_state(endpoint, peer);

	return state.state == FI_KEEL_PEER_CONNECTED &&
	       !strcmp(state.device, adapter_name(adapter)) && state.port == port;
}

void check_port(struct endpoint *endpoint, int peer, int adapter, unsigned int port)
{
	struct fi_keel_peer state = peer_state(endpoint, peer);

	if (!uses_port(endpoint, peer, adapter, port))
		FAIL("rank %d is in state %d on %s:%u, not connected on %s:%u", peer, state.state,
		     state.device, state.port, adapter_name(adapter), port);
}

void cut_second_adapters_off(void)
{
	CONTROL_TOGETHER("path-down node0/%s all", adapter_name(1));
	CONTROL_TOGETHER("path-down node1/%s all", adapter_name(1));
}

void spin_for(double seconds)
{
	for (double end = seconds_now() + seconds; seconds_now() < end;)
		if (!progress())
			sleep_milliseconds(1);
}

void await_output(const char *text)
{
	step("waiting for '%s'", text);
	while (!output_count(text))
		spin_for(0.02);
}

void check_partner_answers(struct endpoint *endpoint)
{
	const struct message *message = MESSAGE(.length = KIB, .flags = FI_DELIVERY_COMPLETE);
	struct transfer *send = post_send(endpoint, partner(), message);

	receive_message(endpoint, partner(), message);
	finish_send(send);
	CHECK_EQUAL(counter(endpoint, "peers_lost"), 0);
}
