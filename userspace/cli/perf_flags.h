/* The flags of perf 6.1 that mixprof has no use for. Each is accepted, or refused with advice. */
#pragma once

#include "cli/flags.h"

/* Those of one command. */
extern const struct flag perf_record_flags[], perf_report_flags[], perf_script_flags[],
	perf_diff_flags[], perf_top_flags[], perf_stat_flags[], perf_annotate_flags[];
/* Those that several share. */
extern const struct flag perf_sampling_flags[], perf_reading_flags[], perf_browser_flags[];
