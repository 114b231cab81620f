/* The flags, and the handling of signals, that record, top and agent share. */
#pragma once

#include "cli/cli.h"
#include "session/session.h"

enum {
	OPTION_ATTACH = 0x100,
	OPTION_CALL_GRAPH,
	OPTION_DURATION,
	OPTION_IGNORED,
	OPTION_MAX_STACK,
	OPTION_NO_INJECT,
	OPTION_OFF_CPU,
	OPTION_UNWIND,
	OPTION_USER,
	OPTION_FIRST_FREE,
};

#define SAMPLING_SHORT_OPTIONS "aC:c:D:de:F:G:gm:p:t:"

/* clang-format off */
#define SAMPLING_LONG_OPTIONS \
	{ "all-cpus", no_argument, NULL, 'a' }, \
	{ "attach", no_argument, NULL, OPTION_ATTACH }, \
	{ "call-graph", required_argument, NULL, OPTION_CALL_GRAPH }, \
	{ "cgroup", required_argument, NULL, 'G' }, \
	{ "count", required_argument, NULL, 'c' }, \
	{ "cpu", required_argument, NULL, 'C' }, \
	{ "data", no_argument, NULL, 'd' }, \
	{ "delay", required_argument, NULL, 'D' }, \
	{ "duration", required_argument, NULL, OPTION_DURATION }, \
	{ "event", required_argument, NULL, 'e' }, \
	{ "freq", required_argument, NULL, 'F' }, \
	{ "max-stack", required_argument, NULL, OPTION_MAX_STACK }, \
	{ "mmap-pages", required_argument, NULL, 'm' }, \
	{ "no-bpf-event", no_argument, NULL, OPTION_IGNORED }, \
	{ "no-inject", no_argument, NULL, OPTION_NO_INJECT }, \
	{ "off-cpu", no_argument, NULL, OPTION_OFF_CPU }, \
	{ "pid", required_argument, NULL, 'p' }, \
	{ "tid", required_argument, NULL, 't' }, \
	{ "unwind", required_argument, NULL, OPTION_UNWIND }, \
	{ "user", required_argument, NULL, OPTION_USER }

#define SAMPLING_HELP(frequency) \
	SAMPLING_HELP_FOR_TOP(frequency) \
	"  -d, --data              also record data addresses\n" \
	"  -D, --delay MS          wait before sampling\n"

/* As in perf, top has a meaning of its own for -d and --delay. */
#define SAMPLING_HELP_FOR_TOP(frequency) \
	"What to sample (default: CMD and its descendants, or else the whole machine):\n" \
	"  -a, --all-cpus          the whole machine\n" \
	"  -C, --cpu LIST          these CPUs, such as 0-3,8\n" \
	"  -p, --pid LIST          these processes, and those that they fork\n" \
	"  -t, --tid LIST          these threads\n" \
	"  -G, --cgroup PATH       this cgroup, and those under it\n" \
	"      --attach            ask any sampled runtime for its methods, as -p and -t do\n" \
	"\n" \
	"How:\n" \
	"  -e, --event LIST        events, as in perf; see 'mixprof list' (default: cycles)\n" \
	"  -F, --freq HZ           samples a second, or 'max' (default: " frequency ")\n" \
	"  -c, --count PERIOD      one sample every PERIOD events\n" \
	"      --off-cpu           also record the time that threads spend blocked\n" \
	"      --unwind MODE       auto, bpf, copy or fp (default: auto)\n" \
	"      --max-stack N       user frames to keep, up to the default of 4096\n" \
	"  -m, --mmap-pages N      each CPU's ring, in pages or as a size such as 4M\n" \
	"      --duration SECONDS  stop after this long, and end CMD\n" \
	"      --user NAME         run CMD as this user\n" \
	"      --no-inject         leave CMD's environment alone: no hook, no runtime options\n" \
	"  -g, --call-graph MODE   accepted for perf's sake: stacks are always on\n"
/* clang-format on */

struct sampling {
	struct session_options options;
	struct buffer events;
	VECTOR(const char *) command_line;
};

void sampling_deinit(struct sampling *sampling);
/* Takes one of the shared options. Errors from both are usage errors. */
struct error *sampling_parse_option(struct sampling *sampling, int option, const char *value);
/* Takes what getopt left as the command, and checks the flags against each other. */
struct error *sampling_finish_options(struct sampling *sampling, int argc, char **argv);

/* From here on SIGINT, SIGTERM and SIGHUP only ask for a stop. Call it after session_create(). */
void sampling_catch_signals(void);
bool sampling_is_interrupted(void);
/*
 * Lets this thread keep up on an overloaded machine, if it may and the user has not chosen a
 * niceness. Call it after session_create(), or the command would inherit it.
 */
void sampling_raise_priority(void);
