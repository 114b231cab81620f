#include "cli/commands.h"
#include "cli/report/report.h"

static int run(int argc, char **argv)
{
	return report_run(argc, argv, "script");
}

static const struct command script_command = {
	.name = "script",
	.summary = "print every sample with its stack, as perf script does",
	.help = "usage: mixprof script [-i FILE] [-o FILE] [FLAGS]\n"
		"\n"
		"  -i, --input PATH       a recording, a folder of them, or - (default: "
		"perf.data)\n"
		"  -o, --output FILE\n"
		"  -e, --event EVENTS     print only these\n"
		"  -F, --fields FIELDS    comm, pid, tid, cpu, time, period, event, addr, cgroup, "
		"ip,\n"
		"                         sym, symoff, dso and srcline; + and - change the "
		"defaults\n"
		"  -G, --hide-call-graph  print only the sampled function\n"
		"      --header           start with where and how it was recorded\n"
		"      --ns               times in nanoseconds\n"
		"      --reltime          times from the first sample\n"
		"      --full-source-path   show the folders of source files too\n"
		"      --inline           show inlined calls as frames\n"
		"      --tiers            show a method's JIT tier\n"
		"      --max-stack N      cut stacks to N frames\n"
		"      --symfs DIR        look for binaries and debug files under DIR\n"
		"      --kallsyms FILE    the /proc/kallsyms of the machine that perf recorded\n"
		"  -q, --quiet            leave out the quality summary\n"
		"\n" REPORT_FILTER_HELP,
	.run = run,
};

COMMAND(script_command);
