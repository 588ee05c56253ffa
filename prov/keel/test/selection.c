/* SPDX-License-Identifier: BSD-2-Clause */
/* Which ports FI_KEEL_DEVICE allows. */
#include "hca/selection.h"

#include <string.h>

#include "base/log.h"
#include "support.h"

static const struct {
	const char *name;
	uint64_t guid;
	unsigned int number;
} ports[] = {
	{"mlx5_0", 0x0002c90300a1b2c3, 1},
	{"mlx5_10", 0x0002c90300a1b2c4, 1},
	{"mlx4_0", 0xf452140300000001, 1},
	{"mlx4_0", 0xf452140300000001, 2},
};

static struct keel_selection selection;

TestSuite(selection, .init = capture_reports, .timeout = TIME_LIMIT);

/* `expected` has a + or a - for each port. */
static void expect_allowed(const char *text, const char *expected)
{
	char allowed[count_of(ports) + 1] = "";

	cr_assert_eq(keel_selection_parse(&selection, text), 0, "\"%s\" was refused", text);
	for (size_t i = 0; i < count_of(ports); i++)
		allowed[i] = "-+"[keel_selection_allows(&selection, ports[i].name, ports[i].guid,
							ports[i].number)];
	cr_expect_str_eq(allowed, expected, "\"%s\" allows %s, not %s", text, allowed, expected);
}

Test(selection, names_and_ports)
{
	expect_allowed("", "++++");
	expect_allowed("mlx5_0", "+---");
	expect_allowed("MLX5_0", "+---");
	expect_allowed("mlx5_1", "----");
	expect_allowed("mlx4_0", "--++");
	expect_allowed("mlx4_0:2", "---+");
	expect_allowed("mlx5_0:2", "----");
}

Test(selection, lists)
{
	expect_allowed("mlx5_0,mlx4_0:1", "+-+-");
	expect_allowed("mlx5_0, mlx4_0:1,\r\n", "+-+-");
	expect_allowed("mlx5_10 mlx4_0:2", "-+-+");
	expect_allowed("mlx5_0,,mlx5_0", "+---");
}

Test(selection, exclusions)
{
	expect_allowed("^mlx5_0", "-+++");
	expect_allowed("^ mlx5_0, mlx4_0:2", "-++-");
	expect_allowed("^mlx5_0,^mlx4_0", "-+--");
	expect_allowed("^absent", "++++");
}

Test(selection, guids_as_the_tools_print_them)
{
	expect_allowed("0x0002c90300a1b2c3", "+---");
	expect_allowed("0X0002C90300A1B2C4", "-+--");
	expect_allowed("0002c90300a1b2c3", "+---");
	expect_allowed("f452:1403:0000:0001", "--++");
	expect_allowed("f452:1403:0000:0001:2", "---+");
	expect_allowed("0xf452140300000001:1", "--+-");
	expect_allowed("^0002:c903:00a1:b2c3", "-+++");
}

Test(selection, entries_that_name_nothing_are_known)
{
	expect_allowed("mlx5_0,mlx5_7,mlx4_0:3", "+---");
	cr_expect(selection.choices[0].found);
	cr_expect(!selection.choices[1].found && !selection.choices[2].found);
}

Test(selection, mistakes_are_quoted)
{
	static const char *const mistakes[] = {"mlx5_0:",    "mlx5_0:0",  "mlx5_0:256", "mlx5_0:x",
					       "mlx5_0:1st", "mlx5_0:-1", ":1",		"^mlx5_0"};

	for (size_t i = 0; i < count_of(mistakes); i++) {
		char text[64], quoted[64];

		snprintf(text, sizeof(text), "mlx4_0,%s", mistakes[i]);
		snprintf(quoted, sizeof(quoted), "is not valid at \"%s\"", mistakes[i]);
		cr_expect_eq(keel_selection_parse(&selection, text), -FI_EINVAL, "%s", text);
		cr_expect(strstr(new_reports(), quoted), "%s", text);
	}
}

Test(selection, the_list_is_bounded)
{
	char text[KEEL_DEVICE_LIST_SIZE] = "";

	for (int i = 0; i < KEEL_MAX_CHOICES; i++)
		keel_append(text, sizeof(text), "mlx5_%d,", i);
	expect_allowed(text, "++--");
	keel_append(text, sizeof(text), "mlx4_0");
	cr_expect_eq(keel_selection_parse(&selection, text), -FI_EINVAL);
	cr_expect(strstr(new_reports(), "more than 16 entries"));
}
