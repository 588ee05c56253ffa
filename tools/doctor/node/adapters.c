/* SPDX-License-Identifier: BSD-2-Clause */
/* Lists the adapters and their ports, and says why there are none. */
#include <arpa/inet.h>
#include <dirent.h>
#include <endian.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "hca/selection.h"
#include "node/steps.h"
#include "support/child.h"

#define MELLANOX "0x15b3"
#define NETWORK_CLASS "0x02"
#define INFINIBAND_CLASS "0x0c06"
#define MOST_TABLE_ENTRIES 256
#define UNLISTED_CURE                                                                             \
	"install libibverbs' drivers (ibverbs-providers on Debian), run modprobe ib_uverbs, and " \
	"give any container /dev/infiniband"

static const char *state_name(enum ibv_port_state state)
{
	static const char *const names[] = {[IBV_PORT_INIT] = "initializing",
					    [IBV_PORT_ARMED] = "armed",
					    [IBV_PORT_ACTIVE] = "active"};

	return state < count_of(names) && names[state] ? names[state] : "down";
}

static json_t *list_gids(const struct keel_port *port, const struct ibv_port_attr *attributes)
{
	json_t *gids = json_array();

	for (int index = 0; index < MIN(attributes->gid_tbl_len, MOST_TABLE_ENTRIES); index++) {
		char address[INET6_ADDRSTRLEN];
		struct ibv_gid_entry entry;
		const char *type = "InfiniBand";

		if (ibv_query_gid_ex(port->adapter->context, port->number, index, &entry, 0) ||
		    !entry.gid.global.interface_id)
			continue;
		if (attributes->link_layer == IBV_LINK_LAYER_ETHERNET)
			type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "RoCE v1";
		inet_ntop(AF_INET6, entry.gid.raw, address, sizeof(address));
		json_array_append_new(gids, json_pack("{si ss ss}", "index", index, "type", type,
						      "address", address));
	}
	return gids;
}

static json_t *list_pkeys(const struct keel_port *port, const struct ibv_port_attr *attributes)
{
	json_t *pkeys = json_array();

	for (int index = 0; index < MIN(attributes->pkey_tbl_len, MOST_TABLE_ENTRIES); index++) {
		__be16 pkey;

		/* Without its membership bit, an empty entry is 0. */
		if (!ibv_query_pkey(port->adapter->context, port->number, index, &pkey) &&
		    (uint16_t)(be16toh(pkey) << 1))
			json_array_append_new(pkeys, text("0x%04x", be16toh(pkey)));
	}
	return pkeys;
}

/* What two ports must have in common to reach each other. */
static json_t *describe_network(const struct keel_port_address *location)
{
	if (keel_port_address_is_infiniband(location))
		return text("InfiniBand partition 0x%04x", location->pkey);
	if (location->kind == KEEL_PORT_ROCE_V1)
		return text("RoCE v1");
	return text("RoCE v2 over %s", location->kind == KEEL_PORT_ROCE_V2_IPV4 ? "IPv4" : "IPv6");
}

static void add_provider_view(json_t *entry, const struct keel_port *port)
{
	struct keel_port variants[KEEL_MAX_PORTS];
	const char *condition = "without SRQ support";
	char location[KEEL_PORT_ADDRESS_TEXT_SIZE];
	bool usable =
		port->adapter->limits.max_srq && keel_port_variants(*port, variants, &condition);

	json_object_update_new(entry,
			       json_pack("{sb ss}", "usable", usable, "condition", condition));
	if (usable)
		json_object_update_new(
			entry,
			json_pack("{sf ss so si sb}", "rate_gbps",
				  (double)variants->bits_per_second / 1e9, "location",
				  keel_port_address_text(&variants->port_address, location),
				  "network", describe_network(&variants->port_address), "gid_index",
				  variants->gid_index, "limited_member",
				  keel_port_address_is_infiniband(&variants->port_address) &&
					  !keel_port_may_reach(variants, &variants->port_address)));
}

static json_t *describe_port(const struct keel_port *port, struct keel_selection *selection)
{
	const struct keel_adapter *adapter = port->adapter;
	const char *path = adapter->context->device->ibdev_path;
	struct ibv_port_attr attributes = {0};
	char physical[TEXT_SIZE];
	json_t *entry;

	if (ibv_query_port(adapter->context, port->number, &attributes))
		attributes = (struct ibv_port_attr){.state = IBV_PORT_DOWN};
	/* Such as "2: Polling". */
	read_line(physical, "%s/ports/%u/phys_state", path, port->number);
	entry = json_pack(
		"{so so si ss so ss sb si so so sb}", "name",
		text("%s:%u", adapter->name, port->number), "adapter", text("%s", adapter->name),
		"number", port->number, "state", state_name(attributes.state), "physical_state",
		text("%s", physical + strspn(physical, "0123456789: ")), "link_layer",
		attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand",
		"single_lane", attributes.active_width == 1, "mtu",
		attributes.active_mtu ? (int)keel_mtu_bytes(attributes.active_mtu) : 0, "gids",
		list_gids(port, &attributes), "pkeys", list_pkeys(port, &attributes), "allowed",
		keel_selection_allows(selection, adapter->name, be64toh(adapter->limits.node_guid),
				      port->number));
	add_provider_view(entry, port);
	read_error_counters(entry, path);
	return entry;
}

static void check_slot(json_t *report, const char *name, const char *path)
{
	char line[TEXT_SIZE];
	long lanes = strtol(read_line(line, "%s/device/current_link_width", path), NULL, 10);
	long most = strtol(read_line(line, "%s/device/max_link_width", path), NULL, 10);

	if (lanes && lanes < most)
		find(report, "adapter", VERDICT_WARNING,
		     "reseat the adapter or move it to a wider slot; lspci -vv shows LnkCap and "
		     "LnkSta",
		     "%s has only %ld of its %ld PCIe lanes", name, lanes, most);
}

static void add_adapter(json_t *report, struct ibv_device *device, const struct keel_params *params,
			struct keel_selection *selection)
{
	struct keel_adapter adapter = {.name = ibv_get_device_name(device)};
	char model[TEXT_SIZE], board[TEXT_SIZE];

	if (device->transport_type != IBV_TRANSPORT_IB) {
		find(report, "adapter", VERDICT_NOTE,
		     "none is needed if another adapter serves MPI",
		     "%s is neither InfiniBand nor RoCE, so keel ignores it", adapter.name);
		return;
	}
	adapter.context = ibv_open_device(device);
	if (!adapter.context || (errno = ibv_query_device(adapter.context, &adapter.limits))) {
		is_fault(find(report, "adapter", VERDICT_FAILURE,
			      errno == EACCES || errno == EPERM || errno == ENOENT
				      ? "let this user, and any container, read and write "
					"/dev/infiniband/uverbs*"
				      : "see dmesg, and reset the adapter or reboot",
			      "%s cannot be opened: %s", adapter.name, strerror(errno)),
			 "no adapter");
		return;
	}
	if (!*read_line(model, "%s/hca_type", device->ibdev_path))
		snprintf(model, sizeof(model), "%04x:%04x", adapter.limits.vendor_id,
			 adapter.limits.vendor_part_id);
	json_array_append_new(
		array_of(report, "adapters"),
		json_pack("{so so so so so}", "name", text("%s", adapter.name), "model",
			  text("%s", model), "board",
			  text("%s", read_line(board, "%s/board_id", device->ibdev_path)),
			  "firmware", text("%.63s", adapter.limits.fw_ver), "guid",
			  text("0x%016jx", (uintmax_t)be64toh(adapter.limits.node_guid))));
	find(report, "adapter", VERDICT_OK, NULL, "%s: %s, firmware %.63s", adapter.name, model,
	     adapter.limits.fw_ver);
	check_slot(report, adapter.name, device->ibdev_path);
	for (unsigned int number = 1; number <= adapter.limits.phys_port_cnt; number++) {
		struct keel_port port = {.adapter = &adapter, .params = params, .number = number};

		json_array_append_new(array_of(report, "ports"), describe_port(&port, selection));
	}
	ibv_close_device(adapter.context);
}

static bool is_mellanox_adapter(const char *path)
{
	char vendor[TEXT_SIZE], class[TEXT_SIZE];

	read_line(class, "%s/class", path);
	return !strcmp(read_line(vendor, "%s/vendor", path), MELLANOX) &&
	       (strstr(class, NETWORK_CLASS) == class || strstr(class, INFINIBAND_CLASS) == class);
}

static bool list_pci_adapters(char names[TEXT_SIZE])
{
	glob_t paths = {0};

	glob("/sys/bus/pci/devices/*", 0, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc; i++)
		if (is_mellanox_adapter(paths.gl_pathv[i]))
			list_item(names, "%s", basename(paths.gl_pathv[i]));
	globfree(&paths);
	return *names;
}

static bool is_listed(struct ibv_device **devices, const char *name)
{
	for (; devices && *devices; devices++)
		if (!strcmp(ibv_get_device_name(*devices), name))
			return true;
	return false;
}

/* libibverbs passes over an adapter whose library, such as libmlx4, is missing. */
static bool list_unlisted(char names[TEXT_SIZE], struct ibv_device **devices)
{
	DIR *directory = opendir("/sys/class/infiniband");

	if (!directory)
		return false;
	for (struct dirent *entry; (entry = readdir(directory));)
		if (*entry->d_name != '.' && !is_listed(devices, entry->d_name))
			list_item(names, "%s", entry->d_name);
	closedir(directory);
	return *names;
}

static void explain_absence(json_t *report)
{
	char names[TEXT_SIZE] = "";

	if (list_unlisted(names, NULL))
		is_fault(find(report, "adapter", VERDICT_FAILURE, UNLISTED_CURE,
			      "the kernel has %s, but libibverbs finds no adapter", names),
			 "no adapter");
	else if (list_pci_adapters(names))
		is_fault(find(report, "adapter", VERDICT_FAILURE,
			      "run modprobe mlx5_ib (mlx4_ib for ConnectX-3), and see dmesg",
			      "the Mellanox adapter at PCI address %s has no RDMA driver", names),
			 "no adapter");
	else
		is_fault(find(report, "adapter", VERDICT_WARNING,
			      "none is needed for jobs within this node. If it should have an "
			      "adapter, look "
			      "for it with lspci and in dmesg",
			      "there is no RDMA adapter, so keel can use shared memory only"),
			 "no adapter");
}

void list_adapters(json_t *report, const char *subject KEEL_UNUSED)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct keel_selection selection;
	char unlisted[TEXT_SIZE] = "";
	struct keel_params params;

	read_params(&params);
	keel_selection_parse(&selection, params.device);
	if (!devices || !*devices)
		explain_absence(report);
	else if (list_unlisted(unlisted, devices))
		find(report, "adapter", VERDICT_NOTE, "if jobs need it, " UNLISTED_CURE,
		     "the kernel also has %s, which libibverbs does not find", unlisted);
	for (size_t i = 0; devices && devices[i]; i++)
		add_adapter(report, devices[i], &params, &selection);
}
