/* SPDX-License-Identifier: BSD-2-Clause */
/* The statements of a topology file; docs/simulator.md describes them. */
#include "topology/line.h"
#include "topology/topology.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <endian.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define HEADER "keel-sim-topology"

/* A statement belongs to the nearest host, adapter or port above it. */
struct parser {
	struct line line;
	struct host *host;
	struct adapter *adapter;
	struct port *port;
	unsigned int next_gid;
};

static const struct choice mtus[] = {{"256", 256},   {"512", 512},   {"1024", 1024},
				     {"2048", 2048}, {"4096", 4096}, {0}};

static const char *take_name(const struct line *line)
{
	const char *name = line->name;

	if (!name)
		line_fail(line, "%s needs a name", line->keyword);
	if (strlen(name) >= MAX_NAME)
		line_fail(line, "the name is longer than %d characters", MAX_NAME - 1);
	for (const char *letter = name; *letter; letter++)
		if (!isalpha((unsigned char)*name) ||
		    (!isalnum((unsigned char)*letter) && !strchr("-_.", *letter)))
			line_fail(line,
				  "the name '%s' must start with a letter and hold only letters, "
				  "digits, '-', '_' and '.'",
				  name);
	return name;
}

static void parse_fabric(struct parser *parser)
{
	struct line *line = &parser->line;
	const char *name = take_name(line), *prefix = line_take(line, "subnet_prefix");
	struct fabric *fabric;
	struct in6_addr address;

	if (topology_find_fabric(name))
		line_fail(line, "there is already a fabric '%s'", name);
	if (topology.fabric_count == MAX_FABRICS)
		line_fail(line, "more than %d fabrics", MAX_FABRICS);
	fabric = topology_add_fabric(name);
	line_take_choice(line, "mtu", mtus, &fabric->mtu);
	line_take_duration(line, "latency", &fabric->latency);
	line_take_duration(line, "interleave", &fabric->interleave);
	if (!prefix || parse_number(prefix, &fabric->subnet_prefix))
		return;
	if (inet_pton(AF_INET6, prefix, &address) != 1)
		line_fail(line, "subnet_prefix is '%s'; write it like fe80::", prefix);
	memcpy(&fabric->subnet_prefix, &address, sizeof(fabric->subnet_prefix));
	fabric->subnet_prefix = be64toh(fabric->subnet_prefix);
}

static void plug_in(struct port *port, struct fabric *fabric)
{
	if (!fabric)
		fabric = topology.fabric_count ? topology.fabrics[0]
					       : topology_add_fabric("default");
	port->fabric = fabric;
	table_add(&fabric->ports, port);
}

static void finish_adapter(struct parser *parser)
{
	if (parser->adapter && !parser->adapter->port_count) {
		struct port *port = topology_add_port(parser->adapter);

		port_set_rate(port);
		plug_in(port, NULL);
	}
	parser->adapter = NULL;
	parser->port = NULL;
}

static void parse_host(struct parser *parser)
{
	struct line *line = &parser->line;
	const char *name = take_name(line);

	finish_adapter(parser);
	if (topology_find_host(name))
		line_fail(line, "there is already a host '%s'", name);
	if (topology.host_count == MAX_HOSTS)
		line_fail(line, "more than %d hosts", MAX_HOSTS);
	parser->host = topology_add_host(name);
	line_take_number(line, "locked_memory", 1, INT64_MAX, &parser->host->locked_memory);
	line_take_number(line, "peer_memory", 0, 1, &parser->host->peer_memory);
}

/* A list of processors as sysfs has it: numbers and ranges, separated by commas. */
static void take_cpus(struct line *line, struct numa_node *node)
{
	char *list = line_take(line, "cpus"), *word;
	size_t used = 0;

	while (list && (word = strtok_r(list, ", ", &list))) {
		char *dash = strchr(word, '-');
		uint64_t first, last;

		if (dash)
			*dash = '\0';
		if (!parse_number(word, &first) || !parse_number(dash ? dash + 1 : word, &last) ||
		    first > last || last >= CPU_SETSIZE)
			line_fail(line, "cpus must be a list like 0-3,8, of numbers below %d",
				  CPU_SETSIZE);
		used += snprintf(node->cpus + used, sizeof(node->cpus) - used,
				 dash ? "%s%d-%d" : "%s%d", used ? "," : "", (int)first, (int)last);
		if (used >= sizeof(node->cpus))
			line_fail(line, "cpus is longer than %d characters", MAX_NAME - 1);
	}
}

static void parse_numa(struct parser *parser)
{
	struct line *line = &parser->line;
	char *list = line_take(line, "distances"), *word;
	struct host *host = parser->host;
	struct numa_node *node;
	uint64_t number;

	if (!host)
		line_fail(line, "a NUMA node needs a host line above it");
	if (host->numa_count == MAX_NUMA_NODES)
		line_fail(line, "more than %d NUMA nodes on one host", MAX_NUMA_NODES);
	if (line->name && (!parse_number(line->name, &number) || number != host->numa_count))
		line_fail(line, "this is NUMA node %u, not '%s': nodes count up from 0",
			  host->numa_count, line->name);
	node = &host->numa_nodes[host->numa_count++];
	take_cpus(line, node);
	for (size_t i = 0; list && (word = strtok_r(list, ", ", &list)); i++)
		if (i == MAX_NUMA_NODES || !parse_number(word, &node->distances[i]) ||
		    node->distances[i] < 10 || node->distances[i] > UINT8_MAX)
			line_fail(line, "distances must be up to %d numbers from 10 to 255",
				  MAX_NUMA_NODES);
}

static void take_firmware(struct line *line, struct adapter *adapter)
{
	const char *typed = line_take(line, "firmware");
	const char *text = typed ? typed : adapter->firmware, *part = text;

	for (int i = 0; i < 3; i++) {
		char *end;
		unsigned long value = strtoul(part, &end, 10);

		if (!isdigit((unsigned char)*part) || value > UINT16_MAX ||
		    *end != (i < 2 ? '.' : '\0'))
			line_fail(line, "firmware is '%s'; write it like 16.35.2000", text);
		adapter->firmware_code = adapter->firmware_code << 16 | value;
		part = end + 1;
	}
	if (typed)
		snprintf(adapter->firmware, sizeof(adapter->firmware), "%s", typed);
}

/* As in sysfs, where a domain of 0000 may be left out here. */
static void take_pci_path(struct line *line, char *path)
{
	char *list = line_take(line, "pci"), *word;
	size_t used = 0;

	while (list && (word = strtok_r(list, "/", &list))) {
		unsigned long fields[4] = {0};
		char *end = word;

		for (int i = strchr(word, ':') == strrchr(word, ':'); i < 4; i++, end++) {
			static const unsigned long most[] = {0xffff, 0xff, 0x1f, 7};
			bool is_number = isxdigit((unsigned char)*end);

			fields[i] = strtoul(end, &end, 16);
			if (!is_number || fields[i] > most[i] || *end != "::."[i])
				line_fail(line, "'%s' is not a PCI address like 0000:17:00.0",
					  word);
		}
		used += snprintf(path + used, MAX_PCI_PATH - used, "%s%04lx:%02lx:%02lx.%lx",
				 used ? "/" : "", fields[0], fields[1], fields[2], fields[3]);
		if (used >= MAX_PCI_PATH)
			line_fail(line, "pci has more than 9 addresses");
	}
}

static void take_numa_node(struct line *line, const struct host *host, uint64_t *node)
{
	line_take_number(line, "numa", 0, MAX_NUMA_NODES - 1, node);
	if (*node != NO_VALUE && *node >= host->numa_count)
		line_fail(line, "there is no line 'numa %d' above", (int)*node);
}

static void place_adapter(struct line *line, struct adapter *adapter)
{
	take_pci_path(line, adapter->pci);
	for (unsigned int i = 0; i < adapter->index; i++) {
		const struct adapter *other = adapter->host->adapters[i];

		if (!strcmp(other->pci, adapter->pci))
			line_fail(line, "%s has the same PCI path", other->name);
		if (strlen(other->pci) == strlen(adapter->pci) &&
		    !strncmp(other->pci, adapter->pci, strlen(adapter->pci) - 1))
			adapter->card_guid = other->card_guid;
	}
}

static void parse_adapter(struct parser *parser)
{
	static const struct choice models[] = {{"mlx5", FAMILY_MLX5}, {"mlx4", FAMILY_MLX4}, {0}};
	static const struct choice blueflame_sizes[] = {{"0", 0}, {"256", BLUEFLAME_SIZE}, {0}};
	static const struct choice cqe_sizes[] = {{"32", 32}, {"64", 64}, {0}};
	struct line *line = &parser->line;
	const char *name = take_name(line);
	uint64_t family = UINT64_MAX;
	struct adapter *adapter;

	finish_adapter(parser);
	if (!parser->host)
		line_fail(line, "an adapter needs a host line above it");
	if (host_find_adapter(parser->host, name))
		line_fail(line, "%s already has an adapter '%s'", parser->host->name, name);
	if (parser->host->adapter_count == MAX_ADAPTERS)
		line_fail(line, "more than %d adapters on one host", MAX_ADAPTERS);
	for (const struct choice *model = models; model->word; model++)
		if (!strncasecmp(name, model->word, strlen(model->word)))
			family = model->value;
	line_take_choice(line, "model", models, &family);
	if (family == UINT64_MAX)
		line_fail(line, "adapter %s needs model=mlx5 or model=mlx4", name);

	/* The model's own limits are the most that a file may ask for. */
	adapter = parser->adapter = topology_add_adapter(parser->host, family, name);
	line_take_number(line, "max_cqe", 1, adapter->max_cqe, &adapter->max_cqe);
	line_take_number(line, "max_qp", 1, adapter->max_qp, &adapter->max_qp);
	line_take_number(line, "max_qp_wr", 1, adapter->max_qp_wr, &adapter->max_qp_wr);
	line_take_number(line, "max_srq_wr", 1, adapter->max_srq_wr, &adapter->max_srq_wr);
	line_take_number(line, "max_mr", 1, adapter->max_mr, &adapter->max_mr);
	line_take_number(line, "max_msg_sz", 4096, adapter->max_msg_sz, &adapter->max_msg_sz);
	line_take_number(line, "max_rd_atomic", 1, adapter->max_rd_atomic, &adapter->max_rd_atomic);
	line_take_number(line, "part_id", 1, UINT16_MAX, &adapter->part_id);
	line_take_number(line, "reports_psn", 0, 1, &adapter->reports_psn);
	take_numa_node(line, parser->host, &adapter->numa);
	line_take_choice(line, "blueflame", blueflame_sizes, &adapter->blueflame);
	if (family == FAMILY_MLX5) {
		line_take_number(line, "register_pages", 1, UINT32_MAX, &adapter->register_pages);
		line_take_number(line, "dc", 0, 1, &adapter->dc);
		line_take_number(line, "dc_short_address", 0, 1, &adapter->dc_short_address);
	}
	line_take_choice(line, "cqe_size", cqe_sizes, &adapter->cqe_size);
	if (family == FAMILY_MLX5 && adapter->cqe_size != 64)
		line_fail(line, "only mlx4 has 32-byte CQEs; on mlx5 the program picks 64 or 128");
	take_firmware(line, adapter);
	place_adapter(line, adapter);
}

static void parse_gpu(struct parser *parser)
{
	struct line *line = &parser->line;
	struct host *host = parser->host;
	struct gpu *gpu;
	uint64_t number;

	if (!host)
		line_fail(line, "a GPU needs a host line above it");
	if (host->gpu_count == MAX_GPUS)
		line_fail(line, "more than %d GPUs on one host", MAX_GPUS);
	if (line->name && (!parse_number(line->name, &number) || number != host->gpu_count))
		line_fail(line, "this is GPU %u, not '%s': GPUs count up from 0", host->gpu_count,
			  line->name);
	gpu = topology_add_gpu(host);
	line_take_number(line, "needs_flush", 0, 1, &gpu->needs_flush);
	take_numa_node(line, host, &gpu->numa);
	take_pci_path(line, gpu->pci);
	for (const struct gpu *other = host->gpus; other < gpu; other++)
		if (!strcmp(pci_address(other->pci), pci_address(gpu->pci)))
			line_fail(line, "GPU %d has the same PCI address",
				  (int)(other - host->gpus));
}

static void take_pkeys(struct line *line, struct port *port)
{
	char *list = line_take(line, "pkeys"), *word;
	unsigned int count = 0;
	uint64_t value;

	line_take_number(line, "pkey_table", 1, MAX_PKEYS, &port->pkey_table);
	while (list && (word = strtok_r(list, ", ", &list))) {
		if (count == port->pkey_table)
			line_fail(line, "more than %u partition keys", count);
		if (!parse_number(word, &value) || value > UINT16_MAX)
			line_fail(line, "partition key '%s' must be from 0x0000 to 0xffff", word);
		port->pkeys[count++] = value;
	}
}

static void take_rate(struct line *line, struct port *port)
{
	static const char *const units[] = {"", "G", "Gb", "Gb/s", "Gb/sec", "Gbps", "Gbit/s"};
	char *text = line_take(line, "rate"), *unit;
	bool known_unit = !text;

	line_take_number(line, "width", 1, UINT8_MAX, &port->width);
	line_take_number(line, "speed", 1, UINT8_MAX, &port->speed);
	if (text) {
		port->rate = strtoull(text, &unit, 10);
		for (size_t i = 0; i < ARRAY_LENGTH(units); i++)
			known_unit |= same_word(unit + strspn(unit, " "), units[i]);
	}
	if (!known_unit || !port_set_rate(port))
		line_fail(line,
			  "rate is '%s'; it must be 10, 20, 25, 40, 50, 56, 100, 200 or 400 Gb/s",
			  text ? text : "");
}

static void parse_port(struct parser *parser)
{
	static const struct choice link_layers[] = {
		{"ib", IBV_LINK_LAYER_INFINIBAND},
		{"infiniband", IBV_LINK_LAYER_INFINIBAND},
		{"roce", IBV_LINK_LAYER_ETHERNET},
		{"ethernet", IBV_LINK_LAYER_ETHERNET},
		{"unspecified", IBV_LINK_LAYER_UNSPECIFIED},
		{"0", IBV_LINK_LAYER_UNSPECIFIED},
		{0},
	};
	static const struct choice states[] = {
		{"active", IBV_PORT_ACTIVE}, {"up", IBV_PORT_ACTIVE},	{"down", IBV_PORT_DOWN},
		{"init", IBV_PORT_INIT},     {"armed", IBV_PORT_ARMED}, {0},
	};
	struct line *line = &parser->line;
	const char *fabric_name = line_take(line, "fabric");
	struct fabric *fabric = fabric_name ? topology_find_fabric(fabric_name) : NULL;
	uint64_t number, lid = 0;
	struct port *port, *holder;

	if (!parser->adapter)
		line_fail(line, "a port needs an adapter line above it");
	if (parser->adapter->port_count == MAX_PORTS)
		line_fail(line, "more than %d ports on one adapter", MAX_PORTS);
	if (fabric_name && !fabric)
		line_fail(line, "there is no line 'fabric %s' above", fabric_name);
	port = parser->port = topology_add_port(parser->adapter);
	port->line = line->number;
	parser->next_gid = 0;
	if (line->name && (!parse_number(line->name, &number) || number != port->number))
		line_fail(line, "this is port %u, not '%s': ports count up from 1", port->number,
			  line->name);
	plug_in(port, fabric);
	line_take_choice(line, "link_layer", link_layers, &port->link_layer);
	line_take_choice(line, "state", states, &port->state);
	line_take_choice(line, "mtu", mtus, &port->mtu);
	line_take_number(line, "lid", 1, MAX_UNICAST_LID, &lid);
	if (lid && port_is_roce(port))
		line_fail(line, "a RoCE port has no LID");
	holder = lid ? fabric_find_lid(port->fabric, lid) : NULL;
	if (holder)
		line_fail(line, "the port on line %u has the same LID on the same fabric",
			  holder->line);
	port->lid = lid;
	line_take_number(line, "routing_header", 0, 1, &port->routing_header);
	line_take_number(line, "traffic_class", 0, UINT8_MAX, &port->traffic_class);
	line_take_number(line, "bond", 2, MAX_LINKS, &port->link_count);
	if (port->number > 1 && (port_is_bond(port) || port_is_bond(port->adapter->ports)))
		line_fail(line, "a bond is the only port of its adapter");
	if (port_is_bond(port) && (!port_is_roce(port) || port->adapter->family != FAMILY_MLX5))
		line_fail(line, "a bond needs an mlx5 adapter and link_layer=roce");
	take_rate(line, port);
	take_pkeys(line, port);
}

static void take_address(const struct line *line, struct gid_entry *entry)
{
	char text[INET6_ADDRSTRLEN + 8], *length;
	uint64_t bits = 64, skipped = 0;

	snprintf(text, sizeof(text), "%s", line->name ? line->name : "");
	length = strchr(text, '/');
	if (length)
		*length++ = '\0';
	if (inet_pton(AF_INET, text, &entry->address.s6_addr[12]) == 1) {
		entry->address.s6_addr[10] = entry->address.s6_addr[11] = 0xff;
		skipped = 96;
		bits = 24;
	} else if (inet_pton(AF_INET6, text, &entry->address) != 1 ||
		   IN6_IS_ADDR_UNSPECIFIED(&entry->address)) {
		line_fail(line, "'%s' is not an IPv4 or IPv6 address", text);
	} else if (IN6_IS_ADDR_V4MAPPED(&entry->address)) {
		bits = 96 + 24;
	}
	if (length && (!parse_number(length, &bits) || bits > 128 - skipped))
		line_fail(line, "the prefix length '%s' must be from 0 to %d", length,
			  (int)(128 - skipped));
	entry->prefix_length = skipped + bits;
}

static void parse_gid(struct parser *parser)
{
	static const struct choice types[] = {{"v1", 1}, {"v2", 2}, {"1", 1}, {"2", 2}, {0}};
	struct line *line = &parser->line;
	struct port *port = parser->port;
	uint64_t index = parser->next_gid, version;

	if (!port)
		line_fail(line, "a gid needs a port line above it");
	version = port_is_roce(port) && port->adapter->family == FAMILY_MLX5 ? 2 : 1;
	line_take_number(line, "index", 0, MAX_GIDS - 1, &index);
	line_take_choice(line, "type", types, &version);
	if (index >= MAX_GIDS)
		line_fail(line, "a GID table has only %d entries", MAX_GIDS);
	if (port->gids[index].version)
		line_fail(line, "GID index %d is already taken", (int)index);
	if (version == 2 && !port_is_roce(port))
		line_fail(line, "type=v2 needs a port with link_layer=roce");
	take_address(line, &port->gids[index]);
	port->gids[index].version = version;
	parser->next_gid = index + 1;
}

static void parse_statement(struct parser *parser)
{
	static const struct {
		const char *keyword;
		void (*parse)(struct parser *parser);
	} statements[] = {
		{"fabric", parse_fabric}, {"host", parse_host}, {"adapter", parse_adapter},
		{"port", parse_port},	  {"gid", parse_gid},	{"numa", parse_numa},
		{"gpu", parse_gpu},
	};

	for (size_t i = 0; i < ARRAY_LENGTH(statements); i++) {
		if (same_word(parser->line.keyword, statements[i].keyword)) {
			statements[i].parse(parser);
			line_finish(&parser->line);
			return;
		}
	}
	line_fail(&parser->line,
		  "a line starts with fabric, host, numa, gpu, adapter, port or gid, not '%s'",
		  parser->line.keyword);
}

void topology_read(FILE *file, const char *name)
{
	struct parser parser = {.line.file_name = name};
	struct line *line = &parser.line;

	if (!line_read(line, file) || !same_word(line->keyword, HEADER) || !line->name)
		line_fail(line, "a topology file starts with the line '" HEADER " 1'");
	if (strcmp(line->name, "1") != 0)
		line_fail(line, "this keel-sim reads version 1 of the format, not '%s'",
			  line->name);
	line_finish(line);
	while (line_read(line, file))
		parse_statement(&parser);
	finish_adapter(&parser);
	if (!topology.host_count)
		die("%s: there is no host line", name);
	topology_fill_defaults();
}
