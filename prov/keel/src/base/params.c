/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/params.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/log.h"

#define PREFIX "FI_KEEL_"
#define NAME_SIZE 64

enum kind {
	TEXT,
	DRIVER,
	SWITCH,
	SWITCH_OR_AUTO,
	SECONDS,
	BYTES,
	NUMBER,
	POWER_OF_TWO
};

struct param {
	const char *name;
	enum kind kind;
	size_t offset;
	const char *preset;
	size_t least, most;
	const char *help;
};

#define FIELD(name) offsetof(struct keel_params, name)

static const struct param table[] = {
	{"DEVICE", TEXT, FIELD(device), "", 0, 0,
	 "Ports to use, in order of preference: adapter names or GUIDs, each with an optional "
	 ":port, "
	 "separated by commas. A leading ^ excludes them instead. Unset: ranks spread over the "
	 "best"},
	{"DRIVER", DRIVER, FIELD(force_verbs), "auto", 0, 0,
	 "auto drives mlx5 adapters, and the receive side of mlx4, directly; verbs goes through "
	 "libibverbs on every adapter"},
	{"SHM", SWITCH, FIELD(shared_memory), "1", 0, 0,
	 "0 sends same-node traffic through the adapter"},
	{"STATS", SWITCH, FIELD(stats), "0", 0, 0, "1 prints each endpoint's counters at close"},
	{"BACKGROUND_PROGRESS", SWITCH, FIELD(background_progress), "1", 0, 0,
	 "0 leaves transfers to the application's calls; 1 has a thread go on while it computes"},
	{"PEER_TIMEOUT", SECONDS, FIELD(peer_timeout), "120", 1, 31536000,
	 "Seconds without any answer before a peer is given up"},
	{"SRQ_SIZE", POWER_OF_TWO, FIELD(srq_size), "auto", 4, KEEL_MAX_SRQ_SIZE,
	 "Receive buffers for each endpoint and adapter, rounded up to a power of two; auto starts "
	 "with 192, and adds more for further peers"},
	{"SEND_WINDOW", POWER_OF_TWO, FIELD(send_window), "128", 4, 4096,
	 "Unacknowledged packets to one peer on the fabric, rounded up to a power of two"},
	{"EAGER_LIMIT", BYTES, FIELD(eager_limit), "auto", 0, KEEL_MAX_EAGER_LIMIT,
	 "Largest message that is sent without waiting for its receive; auto is 32 KiB, or 64 KiB "
	 "to a same-node peer with a large ring"},
	{"CACHE_ENTRIES", NUMBER, FIELD(cache_entries), "4096", 0, 1 << 24,
	 "Most registrations that a domain keeps for reuse; 0 keeps none"},
	{"CACHE_SIZE", BYTES, FIELD(cache_size), "4GiB", 0, (size_t)1 << 46,
	 "Most memory that a domain keeps registered for reuse"},
	{"UNEXPECTED_LIMIT", BYTES, FIELD(unexpected_limit), "64MiB", 0, (size_t)1 << 40,
	 "Memory for messages that come before their receives, past which senders are held back"},
	{"MAX_CONNECTIONS", NUMBER, FIELD(max_connections), "auto", 4, 1 << 24,
	 "Most RC queue pairs for each endpoint. Further peers use DC, or else idle queue pairs "
	 "are "
	 "closed; auto follows ulimit -l and the rank's share of the adapter"},
	{"DC", SWITCH_OR_AUTO, FIELD(dc), "auto", 0, 0,
	 "auto reaches all but the first and the busiest peers by DC on mlx5 adapters; always or 1 "
	 "reaches all of them so, and never or 0 none"},
	{"RC_PEERS", NUMBER, FIELD(rc_peers), "8", 0, 1 << 24,
	 "The first peers, which get an RC queue pair at once though DC could reach them"},
	{"RC_THRESHOLD", NUMBER, FIELD(rc_threshold), "512", 1, 1 << 15,
	 "Packets after which a peer on DC counts as busy, and moves to RC if there is room"},
	{"BULK_LANES", NUMBER, FIELD(bulk_lanes), "8", 0, KEEL_MAX_BULK_LANES,
	 "Most queue pairs to one peer for long transfers, beside the one for packets"},
	{"STRIPE_SIZE", BYTES, FIELD(stripe_size), "32KiB", 4096, 1 << 30,
	 "Shortest piece of a transfer that is striped over several queue pairs"},
	{"RELAXED_ORDERING", SWITCH_OR_AUTO, FIELD(relaxed_ordering), "auto", 0, 0,
	 "1 lets PCIe reorder accesses to buffers, but not to regions; auto does on AMD "
	 "processors"},
	{"SERVICE_LEVEL", NUMBER, FIELD(service_level), "0", 0, 15, "Service level of all traffic"},
	{"TRAFFIC_CLASS", NUMBER, FIELD(traffic_class), "auto", 0, 255,
	 "Traffic class in routing headers; on RoCE v2, four times the DSCP plus the ECN bits. "
	 "auto is 0 on InfiniBand, and on RoCE the port's configured class or else 106"},
	{"GID_INDEX", NUMBER, FIELD(gid_index), "auto", 0, 255,
	 "Index of the GID to send from; auto chooses by type and subnet"},
	{"PKEY", NUMBER, FIELD(pkey), "auto", 1, 0xffff,
	 "InfiniBand partition key, such as 0x8001; auto prefers full membership, then the "
	 "highest"},
	{"MTU", BYTES, FIELD(mtu), "auto", 256, 4096,
	 "Largest MTU to use, for a switch that is narrower than the ports; auto is 2048 on "
	 "ConnectX-3"},
	{"ACK_TIMEOUT", NUMBER, FIELD(ack_timeout), "auto", 1, 31,
	 "The adapter sends a packet again after 4.096 microseconds times 2 to this power; auto "
	 "is 18 on InfiniBand, and 16 on RoCE or after a timeout"},
	{"RETRY_COUNT", NUMBER, FIELD(retry_count), "auto", 0, 7,
	 "How often the adapter does that before keel reconnects; auto is 7 on InfiniBand, "
	 "and 6 on RoCE or after a timeout"},
	{"RNR_TIMER", NUMBER, FIELD(rnr_timer), "8", 0, 31,
	 "InfiniBand's code for a sender's pause while receive buffers are out; 8 is 0.16 ms"},
};

void keel_params_define(void)
{
	/* All are strings: libfabric's own number parser takes "64k" for 64. */
	for (size_t i = 0; i < count_of(table); i++)
		fi_param_define(&keel_provider, table[i].name, FI_PARAM_STRING, "%s (default: %s)",
				table[i].help, *table[i].preset ? table[i].preset : "unset");
}

static bool is_one_of(const char *text, const char *const *words)
{
	for (; *words; words++)
		if (!strcasecmp(text, *words))
			return true;
	return false;
}

#define IS_ONE_OF(text, ...) is_one_of(text, (const char *const[]){__VA_ARGS__, NULL})

/* Returns 0 for a unit that this kind of number does not have. */
static size_t unit_factor(enum kind kind, const char *unit)
{
	if (!*unit)
		return 1;
	if (kind == SECONDS) {
		if (IS_ONE_OF(unit, "s", "sec", "second", "seconds"))
			return 1;
		if (IS_ONE_OF(unit, "m", "min", "minute", "minutes"))
			return 60;
		return IS_ONE_OF(unit, "h", "hour", "hours") ? 3600 : 0;
	}
	if (kind != BYTES)
		return IS_ONE_OF(unit, "k") ? 1 << 10 : 0;
	if (IS_ONE_OF(unit, "b", "byte", "bytes"))
		return 1;
	if (IS_ONE_OF(unit, "k", "kb", "ki", "kib"))
		return 1 << 10;
	if (IS_ONE_OF(unit, "m", "mb", "mi", "mib"))
		return 1 << 20;
	return IS_ONE_OF(unit, "g", "gb", "gi", "gib") ? 1 << 30 : 0;
}

static bool parse_number(const struct param *param, const char *text, size_t *value)
{
	size_t factor;
	char *unit;

	*value = KEEL_AUTO;
	if (!isdigit((unsigned char)*text))
		return IS_ONE_OF(param->preset, "auto") && IS_ONE_OF(text, "auto");
	*value = strtoull(text, &unit,
			  param->kind == NUMBER && !strncasecmp(text, "0x", 2) ? 16 : 10);
	factor = unit_factor(param->kind, unit + strspn(unit, " \t"));
	if (!factor || *value > param->most / factor || *value * factor < param->least)
		return false;
	*value *= factor;
	while (param->kind == POWER_OF_TWO && !powerof2(*value))
		*value += *value & -*value;
	return true;
}

static bool parse_switch(const char *text, bool *flag)
{
	*flag = IS_ONE_OF(text, "1", "yes", "y", "on", "true", "always");
	return *flag || IS_ONE_OF(text, "0", "no", "n", "off", "false", "never");
}

bool keel_switch_is_on(const char *text)
{
	bool on;

	return text && parse_switch(text, &on) && on;
}

static bool parse(const struct param *param, const char *text, void *field)
{
	bool *flag = field, valid, on;

	switch (param->kind) {
	case TEXT:
		memcpy(field, text, strlen(text) + 1);
		return true;
	case DRIVER:
		*flag = IS_ONE_OF(text, "verbs");
		return *flag || IS_ONE_OF(text, "auto");
	case SWITCH:
		return parse_switch(text, flag);
	case SWITCH_OR_AUTO:
		valid = parse_switch(text, &on);
		*(size_t *)field = valid ? on : KEEL_AUTO;
		return valid || IS_ONE_OF(text, "auto");
	default:
		return parse_number(param, text, field);
	}
}

static void refuse(const struct param *param, const char *text)
{
	static const char *const expected[] = {
		[DRIVER] = "auto or verbs",
		[SWITCH] = "0 or 1",
		[SWITCH_OR_AUTO] = "0, 1 or auto",
		[SECONDS] = "a whole number of seconds",
		[BYTES] = "a size in bytes (such as 64k)",
		[NUMBER] = "a whole number",
		[POWER_OF_TWO] = "a whole number",
	};
	char range[64] = "";

	if (param->most)
		keel_append(range, sizeof(range), " from %zu to %zu", param->least, param->most);
	keel_report("FI_KEEL_%s=\"%s\" is not valid: expected %s%s", param->name, text,
		    expected[param->kind], range);
}

static bool read_one(const struct param *param, struct keel_params *params)
{
	char text[KEEL_DEVICE_LIST_SIZE];
	char *raw = "";
	size_t length;

	fi_param_get_str(&keel_provider, param->name, &raw);
	while (isspace((unsigned char)*raw))
		raw++;
	for (length = strlen(raw); length && isspace((unsigned char)raw[length - 1]);)
		length--;
	if (length >= sizeof(text)) {
		keel_report("FI_KEEL_%s=\"%.32s...\" is too long: the limit is %zu characters",
			    param->name, raw, sizeof(text) - 1);
		return false;
	}
	memcpy(text, raw, length);
	text[length] = '\0';
	if (parse(param, length ? text : param->preset, (char *)params + param->offset))
		return true;
	refuse(param, text);
	return false;
}

/* The share of their letters that two names have in the same order, from 0 to 1. */
static double likeness(const char *typed, const char *name)
{
	size_t common[NAME_SIZE] = {0}, length = strlen(typed);

	for (const char *letter = name; *letter; letter++) {
		size_t diagonal = 0;

		for (size_t i = 1; i <= length; i++) {
			size_t above = common[i];

			if (toupper((unsigned char)typed[i - 1]) == *letter)
				common[i] = diagonal + 1;
			else
				common[i] = MAX(above, common[i - 1]);
			diagonal = above;
		}
	}
	return 2.0 * common[length] / (length + strlen(name));
}

static void check_name(const char *variable)
{
	const char *typed = variable + strlen(PREFIX), *nearest = table[0].name;

	for (size_t i = 0; i < count_of(table); i++)
		if (likeness(typed, table[i].name) > likeness(typed, nearest))
			nearest = table[i].name;
	if (strncmp(variable, PREFIX, strlen(PREFIX)) != 0 || strcmp(typed, nearest) != 0)
		keel_report("%s is not a parameter, and is ignored; the nearest is " PREFIX "%s",
			    variable, nearest);
}

static void warn_of_unknown_names(void)
{
	static atomic_bool done;

	if (atomic_exchange(&done, true))
		return;
	for (char **entry = environ; entry && *entry; entry++) {
		char variable[NAME_SIZE] = "";

		if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
			continue;
		memcpy(variable, *entry, MIN(strcspn(*entry, "="), sizeof(variable) - 1));
		check_name(variable);
	}
}

int keel_params_read(struct keel_params *params)
{
	int result = 0;

	warn_of_unknown_names();
	memset(params, 0, sizeof(*params));
	for (size_t i = 0; i < count_of(table); i++)
		if (!read_one(&table[i], params))
			result = -FI_EINVAL;
	return result;
}
