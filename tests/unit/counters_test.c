#include "events/counters.h"

#include <errno.h>

#include "events/kernel_quirks.h"
#include "tests/unit/fake_sysfs.h"
#include "tests/unit/unit.h"

#define LIST(name) CLEANUP(counter_list_deinit) struct counter_list name = {}

/* Parses one event, and compares its encodings, written as "type:config:config1@cpus ...". */
static void check_encodings(struct machine *machine, const char *event, const char *expected)
{
	char actual[256] = "";

	machine->list.requests.count = 0;
	REQUIRE_OK(counter_list_parse(&machine->list, event));
	const struct counter_request *request = &machine->list.requests.items[0];

	for (uint32_t i = 0; i < request->encoding_count; i++) {
		const struct counter_encoding *encoding = &request->encodings[i];

		snprintf(actual + strlen(actual), sizeof(actual) - strlen(actual),
			 "%s%u:%lx:%lx@%s", i ? " " : "", encoding->type, encoding->config,
			 encoding->config1, encoding->cpus ? encoding->cpus : "all");
	}
	if (strcmp(actual, expected) != 0)
		fprintf(stderr, "%s: %s\n", event, actual);
	CU_ASSERT_STRING_EQUAL(actual, expected);
	CU_ASSERT_EQUAL(request->info.attr.config, request->encodings[0].config);
}

TEST(hybrid_intel_events_go_to_both_kinds_of_core)
{
	MACHINE(machine, intel_hybrid);
	check_encodings(&machine, "instructions", "0:400000001:0@0-15 0:a00000001:0@16-23");
	check_encodings(&machine, "LLC-load-misses", "3:400010002:0@0-15 3:a00010002:0@16-23");
	check_encodings(&machine, "r3c", "4:3c:0@0-15 10:3c:0@16-23");
	check_encodings(&machine, "mem-loads/ldlat=30/", "4:1cd:1e@0-15 10:5d0:1e@16-23");
	check_encodings(&machine, "cpu-clock", "1:0:0@all");
}

TEST(an_event_can_name_one_kind_of_core)
{
	MACHINE(machine, intel_hybrid);
	check_encodings(&machine, "cpu_atom/cycles/", "0:a00000000:0@16-23");
	check_encodings(&machine, "cpu_core/r20d1/u", "4:20d1:0@0-15");
	check_encodings(&machine, "cpu_core/event=0xd1, umask=32,inv/", "4:8020d1:0@0-15");
	check_encodings(&machine, "cpu_core/ldlat=50,mem-loads/", "4:1cd:32@0-15");
	check_encodings(&machine, "slots", "4:400:0@0-15");
	ASSERT_FAILS(counter_list_parse(&machine.list, "cpu/event=1/"),
		     "it has cpu_core, cpu_atom");
	ASSERT_FAILS(counter_list_parse(&machine.list, "cpu_core/slots.scale/"), "unknown term");
}

TEST(on_arm_the_kernel_routes_generic_events)
{
	MACHINE(machine, arm_big_little);
	check_encodings(&machine, "cycles", "0:0:0@all");
	check_encodings(&machine, "r11", "4:11:0@all");
	check_encodings(&machine, "L1D_CACHE_REFILL", "8:3:0@0-3 9:3:0@4-5");
	check_encodings(&machine, "armv8_cortex_a72/instructions/", "0:1:0@4-5");
}

TEST(a_term_may_span_two_ranges_of_bits)
{
	MACHINE(machine, amd);
	check_encodings(&machine, "cpu/event=0x28f,umask=3/", "4:20000038f:0@all");
	check_encodings(&machine, "cpu/open-ended,umask=7/", "4:729:0@all");
	check_encodings(&machine, "cpu/config=5,config1=0x10/", "4:5:10@all");
	check_encodings(&machine, "ibs_op//", "11:0:0@all");
	check_encodings(&machine, "ibs_op/cnt_ctl=1/", "11:80000:0@all");
}

TEST(bad_events_say_what_is_wrong_and_add_nothing)
{
	static const char *const cases[][2] = {
		{ "", "name is missing" },
		{ "cycles,,cs", "name is missing" },
		{ "{}", "name is missing" },
		{ "cs,cylces", "did you mean 'cycles'?" },
		{ "cache_misses", "did you mean 'cache-misses'?" },
		{ "LLC-load-mises:u", "did you mean 'LLC-load-misses'?" },
		{ "open-endde", "did you mean 'open-ended'?" },
		{ "iTLB-stores", "unknown event" },
		{ "mem-stores:P", "no PMU here has the event" },
		{ "xyzzy", "'mixprof list'" },
		{ "r12345678123456789", "unknown event" },
		{ "cycles:x", "unknown modifier" },
		{ "cycles:pppp", "highest precise level" },
		{ "cycles/period=5", "closing '/'" },
		{ "cycles/period=0/", "from 1 to" },
		{ "cycles/period/", "from 1 to" },
		{ "cycles/period=-1/", "takes a 64-bit number" },
		{ "cycles/10x", "takes a 64-bit number" },
		{ "cycles/period=5,freq=5/", "both a period and a frequency" },
		{ "cycles/perod=5/", "did you mean 'period'?" },
		{ "cpu/evnet=5/", "did you mean 'event'?" },
		{ "cpu/zzz=5/", "the terms are period, freq, name, config, event" },
		{ "cpu/event=0x1000/", "at most 0xfff" },
		{ "cpu/future/", "not supported" },
		{ "cpu/open-ended/", "'umask' needs a value" },
		{ "{cycles,cs", "closing '}'" },
		{ "{cycles,{cs}}", "cannot start inside" },
		{ "cycles}", "stray '}'" },
	};
	MACHINE(machine, amd);

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		ASSERT_FAILS(counter_list_parse(&machine.list, cases[i][0]), cases[i][1]);
	CU_ASSERT_EQUAL(machine.list.requests.count, 0);
}

TEST(limits_are_stated)
{
	LIST(list);
	char long_name[2000] = {};

	for (int i = 0; i < MAX_COUNTERS; i++)
		REQUIRE_OK(counter_list_parse(&list, "cs"));
	ASSERT_FAILS(counter_list_parse(&list, "cs"), "at most 64 events");
	memset(long_name, 'x', sizeof(long_name) - 1);
	ASSERT_FAILS(counter_list_parse(&list, long_name), "at most 1000 characters");
}

TEST(groups_share_a_leader_and_their_modifiers)
{
	LIST(list);
	REQUIRE_OK(counter_list_parse(&list, "cs"));
	REQUIRE_OK(counter_list_parse(
		&list, "{cycles/period=9,name=c/, instructions:k}:SuD, {faults,cs},branches:S"));
	REQUIRE(list.requests.count == 6);
	const struct counter_request *all = list.requests.items;

	for (size_t i = 0; i < 6; i++) {
		CU_ASSERT_EQUAL(all[i].info.leader, ((uint32_t[]){ 0, 1, 1, 3, 3, 5 })[i]);
		CU_ASSERT_EQUAL(all[i].info.is_read, i == 1 || i == 2);
		CU_ASSERT_EQUAL(all[i].has_privilege_modifier, i == 1 || i == 2);
		CU_ASSERT_EQUAL(all[i].info.attr.pinned, i == 1);
		CU_ASSERT_EQUAL(all[i].info.attr.exclude_kernel, i == 1);
		CU_ASSERT_EQUAL(all[i].info.attr.sample_period, i == 1 ? 9 : 0);
	}
	CU_ASSERT_STRING_EQUAL(all[1].info.name, "c");
	CU_ASSERT_STRING_EQUAL(all[2].info.name, "instructions:k");
}

TEST(mono_spellings_become_perfs)
{
	static const char *const names[] = { "cycles",         "instructions", "cache-references",
					     "cache-misses:u", "branches",     "branch-misses" };
	LIST(list);
	REQUIRE_OK(counter_list_parse(
		&list, "cycles/1000,instr/20,cacherefs,cachemiss/5:u,branches/7,branchmiss"));
	REQUIRE(list.requests.count == ARRAY_SIZE(names));

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const struct counter_info *info = &list.requests.items[i].info;

		CU_ASSERT_STRING_EQUAL(info->name, names[i]);
		CU_ASSERT_EQUAL((uint32_t)info->attr.config, i);
		CU_ASSERT_EQUAL(info->attr.sample_freq, ((uint64_t[]){ 1000, 20, 0, 5, 7, 0 })[i]);
		CU_ASSERT_EQUAL(info->attr.freq, info->attr.sample_freq != 0);
	}
}

TEST(an_open_error_names_the_event_and_keeps_the_code)
{
	LIST(list);
	REQUIRE_OK(counter_list_parse(&list, "cpu-clock/freq=4000000000/"));
	const struct counter_request *request = &list.requests.items[0];
	OWNED(error) error = counter_open_error(request, EMFILE, false);

	CU_ASSERT_EQUAL(error->code, EMFILE);
	ASSERT_FAILS(take(error), "cannot sample cpu-clock/freq=4000000000/: too many open files");
	ASSERT_FAILS(counter_open_error(request, EINVAL, false), "perf_event_max_sample_rate");
}

TEST(kernels_that_deadlock_are_known_by_their_true_version)
{
	static const struct {
		const char *release;
		const char *version;
		bool is_unsafe;
	} cases[] = {
		{ "5.15.0-91-generic", "#101-Ubuntu SMP Tue Nov 14 13:30:08 UTC 2023", false },
		{ "5.18.19", "#1 SMP", false },
		{ "5.19.0-46-generic", "#47~22.04.1-Ubuntu SMP", true },
		{ "6.0.12", "", true },
		{ "6.1.25-37.47.amzn2023.x86_64", "#1 SMP", true },
		{ "6.1.35", "#1 SMP", true },
		{ "6.1.36", "#1 SMP", false },
		{ "6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", true },
		{ "6.1.0-10-arm64", "#1 SMP Debian 6.1.37-1 (2023-07-03)", false },
		{ "6.1.0-rpi7-rpi-v8", "#1 SMP Debian 1:6.1.63-1+rpt1 (2023-11-24)", false },
		{ "6.2.16-3-pve", "#1 SMP PREEMPT_DYNAMIC PVE 6.2.16-3", true },
		{ "6.3.9", "#1 built by gcc 12.2.0", true },
		{ "6.3.10", "", false },
		{ "6.4-rc1", "", false },
		{ "6.12.48+deb13-amd64", "#1 SMP Debian 6.12.48-1", false },
		{ "", "", false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		CU_ASSERT_EQUAL(kernel_bpf_hazard(cases[i].release, cases[i].version) != NULL,
				cases[i].is_unsafe);
}
