#include "events/trace/filter.h"

#include "tests/unit/unit.h"

static const char format[] = "name: open\nID: 9\nformat:\n"
			     "\tfield:int result;\toffset:8;\tsize:4;\tsigned:1;\n"
			     "\tfield:__data_loc char[] path;\toffset:12;\tsize:4;\tsigned:0;\n"
			     "\tfield:char comm[4];\toffset:16;\tsize:4;\tsigned:0;\n"
			     "\tfield:u64 beyond;\toffset:800;\tsize:8;\tsigned:0;\n";
static const char raw[] = "........\xfe\xff\xff\xff\x14\0\7\0bash/etc/x";

TEST(a_filter_means_what_it_does_to_the_kernel)
{
	static const struct {
		const char *text;
		bool matches;
	} cases[] = {
		{ "result == -2", true },
		{ "result<0&&result>=-2", true },
		{ "result > 0", false },
		{ "result & 1", false },
		{ "result & 0x2 && comm == bash", true },
		{ "path ~ \"/etc/*\"", true },
		{ "path != '/etc/x'", false },
		{ "comm == \"bas\"", false },
		{ "!(result == 1) && !beyond != 0", true },
		{ "result == -2 || result == 1 && result == 2", true },
		{ "(result == -2 || result == 1) && result == 2", false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		OWNED(trace_filter) filter = NULL;

		REQUIRE_OK(trace_filter_create("open", format, cases[i].text, &filter));
		CU_ASSERT_EQUAL(trace_filter_matches(filter, raw, sizeof(raw)), cases[i].matches);
	}
}

TEST(a_mistake_in_a_filter_is_named)
{
	static const char *const cases[][2] = {
		{ "", "no field ''" },
		{ "path < 1", "==, != or ~" },
		{ "result ==", "a value is missing" },
		{ "(result == 1", "')' is missing" },
		{ "comm == \"a", "not closed" },
		{ "result == 1 comm", "must follow" },
	};
	struct trace_filter *filter;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		ASSERT_FAILS(trace_filter_create("open", format, cases[i][0], &filter),
			     cases[i][1]);
}
