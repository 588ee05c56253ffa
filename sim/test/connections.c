/* SPDX-License-Identifier: BSD-2-Clause */
/* keel-sim ctl connections shows what the RC queue pairs were given. */
#include "test/rig.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>

/* The whole output must match a shell pattern. */
__attribute__((format(printf, 2, 3))) static void expect_output(const char *command,
								const char *format, ...)
{
	char *output = run_control(command), pattern[512];
	const char *text = output ? output : "";
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(pattern, sizeof(pattern), format, arguments);
	va_end(arguments);
	cr_assert(!fnmatch(pattern, text, 0), "'%s' does not match '%s'", text, pattern);
	free(output);
}

static void connect_a_with(struct ibv_ah_attr address)
{
	a.qp = qp_create(&a, IBV_QPT_RC);
	qp_to_init(a.qp);
	qp_to_rtr(a.qp, address, b.qp->qp_num);
	expect_output("connections host/a", "%s", "");
	qp_to_rts(a.qp);
}

SIM_TEST(connections_show_their_attributes, .port_a = "pkeys=0xffff,0x8001")
{
	struct ibv_ah_attr address;

	settings.mtu = IBV_MTU_512;
	settings.pkey_index = 1;
	settings.timeout = 17;
	settings.retries = 3;
	settings.rnr_timer = 9;
	open_pair(IBV_QPT_UD);
	address = address_of(&a, &b);
	address.sl = 5;
	connect_a_with(address);
	expect_output("connections",
		      "from=host/a:1 to=host/b:1 qp=%u remote_qp=%u mtu=512 pkey_index=1 "
		      "remote_lid=%u service_level=5 gid_index=0 traffic_class=0 timeout=17 "
		      "retry_count=3 rnr_timer=9\n",
		      a.qp->qp_num, b.qp->qp_num, address.dlid);
}

SIM_TEST(connections_show_their_routing_header, .port_a = "link_layer=roce")
{
	struct ibv_ah_attr address;

	settings.gid_index = 1;
	open_pair(IBV_QPT_UD);
	address = address_of(&a, &b);
	address.grh.traffic_class = 106;
	connect_a_with(address);
	expect_output("connections", "from=host/a:1 to=host/b:1 * gid_index=1 traffic_class=106 *");
}

SIM_TEST(connections_follow_faults)
{
	open_pair(IBV_QPT_RC);
	expect_output("connections", "from=host/a:1 to=host/b:1 *\nfrom=host/b:1 to=host/a:1 *\n");
	expect_output("connections host/b", "from=host/b:1 *");
	control("set-lid host/b 0x99");
	expect_output("connections host/a", "from=host/a:1 to=nowhere *");
	control("error-qp host/a rc");
	expect_output("connections host/a", "%s", "");
}
