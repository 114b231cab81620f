/* What the two halves of the parser of report's flags share. */
#pragma once

#include "cli/report/report.h"

enum report_flag {
	FLAG_FORMAT = 256,
	FLAG_WEIGHT,
	FLAG_PID,
	FLAG_TID,
	FLAG_CGROUP,
	FLAG_CONTAINER,
	FLAG_TIME,
	FLAG_SINCE,
	FLAG_UNTIL,
	FLAG_BASELINE_SINCE,
	FLAG_BASELINE_UNTIL,
	FLAG_MAX_STACK,
	FLAG_SYMFS,
	FLAG_KALLSYMS,
	FLAG_FULL_PATHS,
	FLAG_RELATIVE_TIME,
	FLAG_INLINE,
	FLAG_NO_INLINE,
	FLAG_TIERS,
	FLAG_FIRST,
	FLAG_COVER,
	FLAG_ON_CPU,
	FLAG_OFF_CPU,
	FLAG_WALL,
	FLAG_PERCENTAGE,
	FLAG_CHILDREN,
	FLAG_NO_CHILDREN,
	FLAG_PERCENT_LIMIT,
	FLAG_PERIOD,
	FLAG_CALLERS,
	FLAG_CALLEES,
	FLAG_LINES,
	FLAG_STACKS,
	FLAG_COLOR,
	FLAG_NANOSECONDS,
	FLAG_HEADER,
	FLAG_HEADER_ONLY,
	FLAG_BUILD_ID_CACHE,
	FLAG_HIDE_STACKS,
	FLAG_IGNORED,
};

/* What the flags say, where the defaults depend on other flags. */
struct report_parser {
	struct report_request *request;
	uint64_t now;
	int color; /* an index into "auto", "always" and "never" */
	const char *fields;
	bool has_stack_count;
	bool has_short_g; /* -G means one thing for a report and another for a script */
	uint32_t refused_detail;
};

struct error *report_parse_count(const char *flag, const char *text, uint64_t lowest,
				 uint32_t *out);
struct error *report_parse_percent(const char *flag, const char *text, double *out);
/* Ignores a flag that is not about the text format. */
struct error *report_parse_text_flag(struct report_parser *parser, int flag, const char *value);
/* Call once all flags are read. */
struct error *report_settle_text(struct report_parser *parser);
