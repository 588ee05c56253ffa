/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the hosts that differ from the rest. */
#include <string.h>

#include "cluster/survey.h"

#define OTHER_FABRICS_CAUSES \
	"missing adapter,extra adapter,fewer active ports,extra active port,stray port"

/* Values are text, and are ordered as versions are: "25 Gb/s" is less than "100 Gb/s". */
struct trait {
	const char *check;
	const char *less, *more;
	enum verdict if_less, if_more;
	const char *cure;
	bool less_is_usual;			 /* where there are as many of each */
	const char *less_follows, *more_follows; /* see follows(); NULL for nothing */
};

static const struct trait adapter_count = {
	"adapter",
	"missing adapter",
	"extra adapter",
	VERDICT_WARNING,
	VERDICT_WARNING,
	"look with lspci and in dmesg. Adapters may be numbered differently there, so leave "
	"FI_KEEL_DEVICE unset, and do not name them to other software either",
	true,
	"no adapter",
	NULL};
static const struct trait active_ports = {
	"port",		 "fewer active ports",	 "extra active port",
	VERDICT_WARNING, VERDICT_NOTE,		 "compare the cabling, with ibstat and iblinkinfo",
	false,		 "missing adapter,port", "extra adapter"};
static const struct trait fabrics = {
	"fabric",
	"other fabrics",
	"other fabrics",
	VERDICT_WARNING,
	VERDICT_WARNING,
	"compare the cabling; keel itself finds a pair of ports that works",
	true,
	OTHER_FABRICS_CAUSES,
	OTHER_FABRICS_CAUSES};
static const struct trait firmware = {
	"firmware",
	"older firmware",
	"newer firmware",
	VERDICT_WARNING,
	VERDICT_WARNING,
	"give all adapters of a model the same firmware, with mlxfwmanager or mstflint",
	false,
	NULL,
	NULL};
static const struct trait mtu = {
	"mtu",
	"smaller MTU",
	"larger MTU",
	VERDICT_WARNING,
	VERDICT_WARNING,
	"keel uses the smaller of two ports' MTUs, which costs bandwidth. On RoCE set the "
	"interface's MTU with ip link; on InfiniBand, the switch port's",
	false,
	NULL,
	NULL};
static const struct trait rate = {
	"link-rate",
	"slow link",
	"faster link",
	VERDICT_WARNING,
	VERDICT_NOTE,
	"a job runs at the pace of its slowest link: check the cable and the switch port with "
	"iblinkinfo or mlxlink",
	false,
	"single lane",
	NULL};
static const struct trait locked_memory = {
	"locked-memory",
	"lower locked-memory limit",
	"higher locked-memory limit",
	VERDICT_WARNING,
	VERDICT_NOTE,
	"compare /etc/security/limits.conf, and the limits of whatever starts jobs",
	false,
	"memory limit",
	NULL};
static const struct trait release = {"release",
				     "older keel",
				     "newer keel",
				     VERDICT_WARNING,
				     VERDICT_WARNING,
				     "install the same release on all hosts",
				     false,
				     NULL,
				     NULL};
static const struct trait settings = {
	"settings",
	"other settings",
	"other settings",
	VERDICT_NOTE,
	VERDICT_NOTE,
	"if that is not meant, have the launcher pass the same variables to all hosts",
	true,
	NULL,
	NULL};

/* `subject` is the port or adapter, and `detail` more about the value. Either may be "". */
static void sample(json_t *samples, const struct host *host, const char *subject, json_t *value,
		   const char *detail)
{
	json_array_append_new(samples, json_pack("{ss ss so ss}", "host", host->name, "subject",
						 subject, "value", value, "detail", detail));
}

/* Returns the value that most hosts have, and how many they are. */
static const char *find_usual(const struct trait *trait, json_t *samples, size_t *most)
{
	json_t *hosts_by_value = json_object();
	const char *usual = "";

	*most = 0;
	EACH(item, samples) {
		const char *value = text_of(item, "value");
		size_t count;

		if (!json_object_get(hosts_by_value, value))
			json_object_set_new(hosts_by_value, value, json_object());
		json_object_set_new(json_object_get(hosts_by_value, value), text_of(item, "host"),
				    json_true());
		count = json_object_size(json_object_get(hosts_by_value, value));
		if (count > *most ||
		    (count == *most && (strverscmp(value, usual) < 0) == trait->less_is_usual)) {
			*most = count;
			usual = value;
		}
	}
	json_decref(hosts_by_value);
	return usual;
}

/* Empties the samples. */
static void compare(struct survey *survey, const struct trait *trait, json_t *samples)
{
	size_t most;
	const char *usual = find_usual(trait, samples, &most);

	EACH(item, samples) {
		const char *subject = text_of(item, "subject"), *detail = text_of(item, "detail");
		int order = strverscmp(text_of(item, "value"), usual);
		const char *fault = order < 0 ? trait->less : trait->more;
		const char *causes = order < 0 ? trait->less_follows : trait->more_follows;
		char own_causes[TEXT_SIZE] = "";
		json_t *finding;

		if (!order)
			continue;
		finding = find(
			survey->report, trait->check, order < 0 ? trait->if_less : trait->if_more,
			trait->cure, "%s: %s has %s%s%s%s, where %zu host%s %s", fault,
			*subject ? subject : "it", text_of(item, "value"), *detail ? " (" : "",
			detail, *detail ? ")" : "", most, most == 1 ? " has" : "s have", usual);
		/* A port's fault has the port in its name. */
		if (causes)
			keel_append(own_causes, sizeof(own_causes), "%s%s%s", causes,
				    *subject ? " " : "", subject);
		name_host(follows(is_fault(finding, fault), own_causes), text_of(item, "host"));
	}
	json_array_clear(samples);
}

static void sample_adapters(const struct survey *survey KEEL_UNUSED, json_t *samples,
			    const struct host *host)
{
	size_t count = json_array_size(array_of(host->node, "adapters"));
	char names[TEXT_SIZE] = "";

	EACH(adapter, array_of(host->node, "adapters"))
		list_item(names, "%s", text_of(adapter, "name"));
	sample(samples, host, "", text("%zu adapter%s", count, plural(count)), names);
}

/* A host with none has a failure already. */
static void sample_active_ports(const struct survey *survey KEEL_UNUSED, json_t *samples,
				const struct host *host)
{
	char states[TEXT_SIZE] = "";
	size_t count = 0;

	EACH(port, array_of(host->node, "ports")) {
		count += !strcmp(text_of(port, "state"), "active");
		list_item(states, "%s is %s", text_of(port, "name"), text_of(port, "state"));
	}
	if (count)
		sample(samples, host, "", text("%zu active port%s", count, plural(count)), states);
}

static void sample_fabrics(const struct survey *survey, json_t *samples, const struct host *host)
{
	char numbers[TEXT_SIZE] = "", places[TEXT_SIZE] = "";

	for (size_t fabric = 1; fabric <= survey->fabric_count; fabric++) {
		size_t count = 0;

		for (size_t i = 0; i < host->port_count; i++) {
			const struct port *port = &survey->ports[host->first_port + i];

			if (port->fabric != fabric)
				continue;
			if (!count++)
				list_item(numbers, "%zu", fabric);
			list_item(places, "%s on %zu", port->name, fabric);
		}
	}
	if (*numbers && !host->cut_off)
		sample(samples, host, "", text("ports on fabric %s", numbers), places);
}

static void sample_locked_memory(const struct survey *survey KEEL_UNUSED, json_t *samples,
				 const struct host *host)
{
	const json_t *bytes = json_object_get(host->node, "locked_memory_bytes");

	sample(samples, host, "",
	       json_is_integer(bytes) ? text("%lld KiB", json_integer_value(bytes) / 1024)
				      : text("no limit"),
	       "");
}

static void sample_release(const struct survey *survey KEEL_UNUSED, json_t *samples,
			   const struct host *host)
{
	sample(samples, host, "", text("%s", text_of(host->node, "keel_version")), "");
}

static void sample_settings(const struct survey *survey KEEL_UNUSED, json_t *samples,
			    const struct host *host)
{
	char *sorted = json_dumps(json_object_get(host->node, "settings"), JSON_SORT_KEYS);

	sample(samples, host, "", text("%s", sorted ? sorted : ""), "");
	free(sorted);
}

static void compare_hosts(struct survey *survey, json_t *samples)
{
	static const struct {
		const struct trait *trait;
		void (*take)(const struct survey *survey, json_t *samples, const struct host *host);
	} traits[] = {
		{&adapter_count, sample_adapters}, {&active_ports, sample_active_ports},
		{&fabrics, sample_fabrics},	   {&locked_memory, sample_locked_memory},
		{&release, sample_release},	   {&settings, sample_settings},
	};

	for (size_t i = 0; i < count_of(traits); i++) {
		for (size_t host = 0; host < survey->host_count; host++)
			traits[i].take(survey, samples, &survey->hosts[host]);
		compare(survey, traits[i].trait, samples);
	}
}

/* Within a fabric: a storage network may well be slower than the one for MPI. */
static void compare_ports(struct survey *survey, json_t *samples, size_t fabric)
{
	const struct port *end = survey->ports + survey->port_count;

	for (const struct port *port = survey->ports; port < end; port++)
		if (port->fabric == fabric)
			sample(samples, port->host, port->name,
			       text("MTU %lld", integer_of(port->entry, "mtu")), "");
	compare(survey, &mtu, samples);
	for (const struct port *port = survey->ports; port < end; port++)
		if (port->fabric == fabric && real_of(port->entry, "rate_gbps") > 0)
			sample(samples, port->host, port->name,
			       text("%g Gb/s", real_of(port->entry, "rate_gbps")), "");
	compare(survey, &rate, samples);
}

/* Each model has its own series of versions. */
static void compare_firmware(struct survey *survey)
{
	json_t *samples_by_model = json_object(), *samples;
	const char *model;

	for (const struct host *host = survey->hosts; host < survey->hosts + survey->host_count;
	     host++)
		EACH(adapter, array_of(host->node, "adapters"))
			sample(array_of(samples_by_model, text_of(adapter, "model")), host,
			       text_of(adapter, "name"), text("%s", text_of(adapter, "firmware")),
			       "");
	json_object_foreach(samples_by_model, model, samples)
		compare(survey, &firmware, samples);
	json_decref(samples_by_model);
}

void judge_differences(struct survey *survey)
{
	size_t earlier = json_array_size(array_of(survey->report, "findings"));
	json_t *samples = json_array();

	compare_hosts(survey, samples);
	compare_firmware(survey);
	for (size_t fabric = 1; fabric <= survey->fabric_count; fabric++)
		compare_ports(survey, samples, fabric);
	json_decref(samples);
	if (survey->host_count > 1 &&
	    json_array_size(array_of(survey->report, "findings")) == earlier)
		find(survey->report, "differences", VERDICT_OK, NULL,
		     "the hosts agree in adapters, firmware, ports, fabrics, MTU, link rate, "
		     "locked "
		     "memory, release and settings");
}
