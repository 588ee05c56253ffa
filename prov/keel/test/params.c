/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_KEEL_* variables, as people type them. */
#include "base/params.h"

#include <string.h>

#include "base/log.h"
#include "support.h"

struct spelling {
	const char *text;
	size_t value;
};

static struct keel_params params;

static void start(void)
{
	reset_params();
	capture_reports();
}

TestSuite(params, .init = start, .timeout = TIME_LIMIT);

static int read_with(const char *name, const char *text)
{
	int result;

	setenv(name, text, 1);
	result = keel_params_read(&params);
	unsetenv(name);
	return result;
}

#define expect_values(name, field, ...)                                                       \
	do {                                                                                  \
		static const struct spelling cases[] = {__VA_ARGS__};                         \
                                                                                              \
		for (size_t i = 0; i < count_of(cases); i++) {                                \
			cr_expect_eq(read_with(name, cases[i].text), 0, "\"%s\" was refused", \
				     cases[i].text);                                          \
			cr_expect_eq(params.field, cases[i].value, "\"%s\" gave %zu",         \
				     cases[i].text, (size_t)params.field);                    \
		}                                                                             \
		cr_expect_str_empty(new_reports());                                           \
	} while (0)

/* Few enough in each test that the limit on reports holds none back. */
static void check_refused(const char *name, const char *expected, const char *const *texts)
{
	for (; *texts; texts++) {
		char line[256];

		snprintf(line, sizeof(line), "keel: %s=\"%s\" is not valid: expected %s\n", name,
			 *texts, expected);
		cr_expect_eq(read_with(name, *texts), -FI_EINVAL, "\"%s\" was accepted", *texts);
		cr_expect_str_eq(new_reports(), line);
	}
}

#define expect_refused(name, expected, ...) \
	check_refused(name, expected, (const char *const[]){__VA_ARGS__, NULL})

Test(params, defaults)
{
	cr_assert_eq(keel_params_read(&params), 0);
	cr_expect_str_empty(params.device);
	cr_expect(!params.force_verbs && params.shared_memory && !params.stats);
	cr_expect_eq(params.peer_timeout, 120);
	cr_expect_eq(params.srq_size, KEEL_AUTO);
	cr_expect_eq(params.send_window, 128);
	cr_expect_eq(params.eager_limit, KEEL_AUTO);
}

Test(params, switches)
{
	expect_values("FI_KEEL_SHM", shared_memory, {"0", 0}, {"No", 0}, {"OFF", 0},
		      {" false\r\n", 0}, {"n", 0}, {"", 1}, {" \r", 1});
	expect_values("FI_KEEL_STATS", stats, {"1", 1}, {"YES", 1}, {"On", 1}, {"\ttrue ", 1},
		      {"y", 1}, {"", 0});
	expect_values("FI_KEEL_RELAXED_ORDERING", relaxed_ordering, {"On", 1}, {" 0\r\n", 0},
		      {"AUTO", KEEL_AUTO}, {"", KEEL_AUTO});
	expect_refused("FI_KEEL_RELAXED_ORDERING", "0, 1 or auto", "2", "amd");
	expect_refused("FI_KEEL_SHM", "0 or 1", "2", "-1", "maybe", "0 1", "of");
}

Test(params, driver)
{
	expect_values("FI_KEEL_DRIVER", force_verbs, {"verbs", 1}, {" Verbs\r\n", 1}, {"AUTO", 0},
		      {"", 0});
	expect_refused("FI_KEEL_DRIVER", "auto or verbs", "verb", "verbs,auto", "1");
}

Test(params, sizes)
{
	expect_values("FI_KEEL_EAGER_LIMIT", eager_limit, {"0", 0}, {"65536", 65536},
		      {"64k", 65536}, {"64K", 65536}, {"64KB", 65536}, {"64KiB", 65536},
		      {" 64 kib\r\n", 65536}, {"010", 10}, {"100 bytes", 100}, {"2M", 2 << 20},
		      {"1GiB", 1 << 30}, {"1073741824", 1 << 30});
	expect_refused("FI_KEEL_EAGER_LIMIT", "a size in bytes (such as 64k) from 0 to 1073741824",
		       "-1", "k", "64q", "64kk", "1.5M", "64,000", "0x100", "1073741825", "1025M",
		       "17179869184G", "18446744073709551616", "64s");
}

Test(params, seconds)
{
	expect_values("FI_KEEL_PEER_TIMEOUT", peer_timeout, {"1", 1}, {"30s", 30},
		      {"30 Seconds\r", 30}, {"2m", 120}, {"5 min", 300}, {"1H", 3600},
		      {"31536000", 31536000});
	expect_refused("FI_KEEL_PEER_TIMEOUT", "a whole number of seconds from 1 to 31536000", "0",
		       "-5", "0.5", "500ms", "1k", "31536001", "8761h", "never");
}

Test(params, counts_round_up_to_a_power_of_two)
{
	expect_values("FI_KEEL_SRQ_SIZE", srq_size, {"4", 4}, {"5", 8}, {"1000", 1024},
		      {"1k", 1024}, {"3K", 4096}, {"16383", 16384}, {"16384", 16384},
		      {"Auto", KEEL_AUTO});
	expect_values("FI_KEEL_SEND_WINDOW", send_window, {"4", 4}, {"129", 256}, {"4k", 4096});
	expect_refused("FI_KEEL_SRQ_SIZE", "a whole number from 4 to 16384", "0", "3", "16385",
		       "17k", "1KiB");
	expect_refused("FI_KEEL_SEND_WINDOW", "a whole number from 4 to 4096", "3", "4097");
}

Test(params, fabric_settings_take_hexadecimal_and_some_take_auto)
{
	expect_values("FI_KEEL_PKEY", pkey, {"0x8001", 0x8001}, {"0XFFFF\r\n", 0xffff}, {"10", 10},
		      {"Auto", KEEL_AUTO}, {"", KEEL_AUTO});
	expect_values("FI_KEEL_GID_INDEX", gid_index, {"0", 0}, {"255", 255}, {"", KEEL_AUTO});
	expect_values("FI_KEEL_MTU", mtu, {"256", 256}, {"4k", 4096}, {"", KEEL_AUTO});
	expect_refused("FI_KEEL_PKEY", "a whole number from 1 to 65535", "0", "0x", "0x10000");
	expect_refused("FI_KEEL_SERVICE_LEVEL", "a whole number from 0 to 15", "16", "auto");
}

Test(params, the_device_list_is_trimmed_and_bounded)
{
	char text[KEEL_DEVICE_LIST_SIZE + 1] = "";

	cr_expect_eq(read_with("FI_KEEL_DEVICE", " mlx5_0, mlx4_0:1\r\n"), 0);
	cr_expect_str_eq(params.device, "mlx5_0, mlx4_0:1");
	memset(text, 'a', KEEL_DEVICE_LIST_SIZE - 1);
	cr_expect_eq(read_with("FI_KEEL_DEVICE", text), 0);
	cr_expect_str_eq(params.device, text);
	text[KEEL_DEVICE_LIST_SIZE - 1] = 'a';
	cr_expect_eq(read_with("FI_KEEL_DEVICE", text), -FI_EINVAL);
	cr_expect(strstr(new_reports(), "is too long: the limit is 255 characters"));
}

Test(params, every_mistake_is_reported_at_once_and_printably)
{
	const char *reports;

	setenv("FI_KEEL_SHM", "a\033[2J\nb", 1);
	cr_expect_eq(read_with("FI_KEEL_EAGER_LIMIT", "large"), -FI_EINVAL);
	reports = new_reports();
	cr_expect(strstr(reports, "FI_KEEL_SHM=\"a?[2J?b\""), "%s", reports);
	cr_expect(strstr(reports, "FI_KEEL_EAGER_LIMIT=\"large\""), "%s", reports);
}

Test(params, an_unknown_name_gets_one_warning_with_the_nearest)
{
	static const char *const names[][2] = {
		{"FI_KEEL_STAT", "STATS"},
		{"FI_KEEL_DEVICES", "DEVICE"},
		{"FI_KEEL_DRVIER", "DRIVER"},
		{"FI_KEEL_EAGER", "EAGER_LIMIT"},
		{"FI_KEEL_PEERTIMEOUT", "PEER_TIMEOUT"},
		{"FI_KEEL_IB_GID_IDX", "GID_INDEX"},
		{"FI_KEEL_MAX-CONNECTIONS", "MAX_CONNECTIONS"},
		{"FI_KEEL_Mtu", "MTU"},
		{"fi_keel_shm", "SHM"},
		{"fi_keel_PKEY", "PKEY"},
		{"fi_keel_cash_size", "CACHE_SIZE"},
	};
	char expected[2048] = "";

	for (size_t i = 0; i < count_of(names); i++) {
		setenv(names[i][0], "0", 1);
		keel_append(
			expected, sizeof(expected),
			"keel: %s is not a parameter, and is ignored; the nearest is FI_KEEL_%s\n",
			names[i][0], names[i][1]);
	}
	cr_assert_eq(keel_params_read(&params), 0);
	cr_expect_str_eq(new_reports(), expected);
	cr_expect(params.shared_memory);
	cr_assert_eq(keel_params_read(&params), 0);
	cr_expect_str_empty(new_reports());
}

Test(params, real_names_and_those_of_others_get_no_warning)
{
	setenv("FI_KEEL_CACHE_SIZE", "1m", 1);
	setenv("FI_KEEL_CACHE_ENTRIES", "", 1);
	setenv("FI_KEELHAUL_SIZE", "1", 1);
	setenv("KEEL_SIM_HOST", "FI_KEEL_X=1", 1);
	cr_assert_eq(keel_params_read(&params), 0);
	cr_expect_str_empty(new_reports());
}

Test(params, odd_names_are_reported_briefly_and_printably)
{
	char name[4096] = "FI_KEEL_";
	const char *reports;

	setenv(name, "1", 1);
	memset(name + strlen(name), 'S', sizeof(name) - strlen(name) - 1);
	setenv(name, "1", 1);
	cr_assert_eq(read_with("FI_KEEL_\033[2J\xff%s", "1"), 0);
	reports = new_reports();
	cr_expect(strstr(reports, "keel: FI_KEEL_ is not a parameter"), "%s", reports);
	cr_expect(strstr(reports, "SSS is not a parameter"), "%s", reports);
	cr_expect(strstr(reports, "keel: FI_KEEL_?[2J?%s is not a parameter"), "%s", reports);
	cr_expect_lt(strlen(reports), 400);
}
