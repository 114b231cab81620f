/* The causes and remedies of shortfalls, and the summary that lists them. */
#include <inttypes.h>

#include "common/text.h"
#include "profile/quality/quality.h"

struct advice {
	const char *cause;
	const char *remedy;
};

static const struct {
	enum tally_kind tally;
	const char *kind;
	struct advice advice;
} tally_advice[] = {
	{ TALLY_LOST_IN_RING,
	  "lost",
	  { "the ring buffer was full", "raise -m, or lower the rate with -F" } },
	{ TALLY_LOST_IN_QUEUE,
	  "lost",
	  { "processing fell behind", "lower the rate with -F, or sample fewer processes" } },
	{ TALLY_LOST_UNWRITTEN,
	  "lost",
	  { "the agent could not write them", "free some disk space, or lower --max-size" } },
	{ TALLY_LOST_MALFORMED,
	  "lost",
	  { "their ring record was malformed", "report it as a bug in mixprof" } },
	{ TALLY_LOST_BYPASSED,
	  "lost",
	  { "the CPU delivered several precise samples at once, and BPF sees only the last",
	    "sample at a frequency, or use --unwind copy" } },
	{ TALLY_LOST_SIDE_BAND,
	  "lost task and mapping records",
	  { "their ring was full, so some frames may lack names", "raise -m" } },
	{ TALLY_LOST_RUNTIME,
	  "lost runtime events",
	  { "a runtime's buffer was full, so some methods or events are missing",
	    "record fewer kinds of runtime event, or free some CPU" } },
	{ TALLY_THROTTLED,
	  "throttled",
	  { "the kernel paused an event that fired too often",
	    "lower -F, raise -c, or raise kernel.perf_event_max_sample_rate" } },
};

static const struct advice truncation_advice[TRUNCATION_COUNT] = {
	[TRUNCATION_DEPTH] = { "the stack was deeper than the limit",
			       "raise --max-stack, if it is below 4096" },
	[TRUNCATION_COPY] = { "the stack was larger than the part that was copied",
			      "record with mixprof's --unwind bpf, which seldom needs a copy" },
	[TRUNCATION_NO_RULE] = { "some code has no usable unwind information",
				 "build it with -fasynchronous-unwind-tables or frame pointers" },
	[TRUNCATION_BAD_FRAME] = { "unwinding led to something that is not a caller",
				   "add CFI directives to assembly that moves or switches the "
				   "stack" },
	[TRUNCATION_STALE] = { "the code was replaced as the sample was taken",
			       "none is needed, as the frames that are shown are right" },
	[TRUNCATION_FRAME_POINTER] = { "the frame pointer chain ended early",
				       "have the runtime announce its JIT code, keep frame "
				       "pointers in that code, or leave out --unwind fp" },
	[TRUNCATION_MANAGED] = { "a runtime's own frames were changing, paged out or over 1024 "
				 "deep",
				 "none is needed, as the frames that are shown are right" },
	[TRUNCATION_ENTRY] = { "the kernel was being entered or left, so the user's registers were "
			       "not to be had",
			       "none is needed, as the frames that are shown are right" },
	[TRUNCATION_ABI] = { "32-bit processes are not unwound", "profile a 64-bit build" },
	[TRUNCATION_OVERLOAD] = { "stack copies were shortened to keep up",
				  "raise -m, or lower the rate with -F" },
};

static const struct advice unnamed_advice[UNNAMED_CAUSE_COUNT] = {
	[UNNAMED_STRIPPED] = { "the file has no symbol there",
			       "install its debug symbols, or set DEBUGINFOD_URLS" },
	[UNNAMED_FILE_MISSING] = { "the file that ran is missing, unreadable or replaced",
				   "point report --symfs at a copy" },
	[UNNAMED_NOT_READ] = { "the file could not be read in time",
			       "see the note on its process" },
	[UNNAMED_JIT] = { "no runtime announced the JIT code there",
			  "launch it under mixprof record, use -p or --attach, or see mixprof "
			  "env" },
	[UNNAMED_KERNEL_HIDDEN] = { "the kernel's symbols are hidden, or are another machine's",
				    "record as root, with kernel.kptr_restrict below 2; for perf's "
				    "files, see report --kallsyms" },
	[UNNAMED_FREED] = { "the runtime had freed the function, or had exited, before its "
			    "name was read",
			    "none is needed, as the names that are shown are right" },
	[UNNAMED_UNMAPPED] = { "no known mapping holds the address",
			       "raise -m if records were lost, and record as root to read /proc" },
};

static const char coreclr_remedy[] =
	"for Microsoft's builds of .NET, run 'dotnet-symbol --symbols' on libcoreclr.so and "
	"libclrjit.so, which puts .dbg files beside them; for other files and builds, install "
	"their debug symbols, or set DEBUGINFOD_URLS";

static const struct advice guessed_advice = {
	"part of the stack rests on frame pointers that could not be checked",
	"record with mixprof's default unwinder, and keep unwind information in the code",
};

static const struct advice ambiguous_advice = {
	"a perf map, which has no times, gave one address several names",
	"have the runtime write a jitdump",
};

static const struct advice lack_advice[LACK_COUNT] = {
	[LACK_NEW_PROCESS] = { "the process had only just been recognised", "record for longer" },
	[LACK_NO_BPF] = { "reading this runtime's stacks takes BPF, and not --unwind copy or fp",
			  "record as root with the default unwinder; see 'mixprof doctor'" },
	[LACK_UNKNOWN_BUILD] = { "this build of the runtime cannot be read; see the note on it",
				 "use a supported version, or have it write a perf map; see "
				 "'mixprof env'" },
	[LACK_NO_ACCESS] = { "the process's memory may not be read",
			     "record as root, or with CAP_SYS_PTRACE" },
	[LACK_OVERLOAD] = { "there were more processes or frames to read than the limits allow",
			    "sample fewer processes, or lower the rate with -F" },
	[LACK_WALK_FAILED] = { "the thread's frames were changing or paged out",
			       "none is needed, as the frames that are shown are right" },
	[LACK_EXITED] = { "the process exited before its runtime could be read",
			  "profile a run that lasts longer" },
	[LACK_OTHER] = { "the cause is one that a later mixprof added", "upgrade mixprof" },
};

static const struct advice multiplexed_advice = {
	"the events took turns on the counters, so periods are scaled estimates",
	"sample fewer events at once",
};

_Static_assert(ARRAY_SIZE(tally_advice) + TRUNCATION_COUNT + 2 * UNNAMED_CAUSE_COUNT + 3 +
			       RUNTIME_ID_COUNT * LACK_COUNT <=
		       MAX_SHORTFALLS,
	       "every shortfall must fit");

static const char *worst_file(const struct quality *quality, enum unnamed_cause cause,
			      bool is_caller)
{
	const char *path = NULL;
	uint64_t most = 0;

	for (size_t id = 0; id < quality->unnamed_files.count; id++) {
		const struct unnamed_module *file = &quality->unnamed_files.items[id];

		if (file->cause == cause && file->samples[is_caller] > most) {
			most = file->samples[is_caller];
			path = intern_get(&quality->unnamed_modules, id);
		}
	}
	return path;
}

static struct advice advice_on_unnamed(const struct quality *quality, enum unnamed_cause cause,
				       bool is_caller)
{
	struct advice advice = unnamed_advice[cause];

	for (size_t id = 0; cause == UNNAMED_STRIPPED && id < quality->unnamed_files.count; id++) {
		const char *name = text_base_name(intern_get(&quality->unnamed_modules, id));

		if (quality->unnamed_files.items[id].samples[is_caller] &&
		    (strcmp(name, "libcoreclr.so") == 0 || strcmp(name, "libclrjit.so") == 0))
			advice.remedy = coreclr_remedy;
	}
	return advice;
}

static struct shortfall *add(struct shortfall *next, const char *kind, uint64_t count,
			     const struct advice *advice, const char *example)
{
	if (count)
		*next++ = (struct shortfall){ kind, count, advice->cause, advice->remedy,
					      .example = example };
	return next;
}

static struct shortfall *add_lacks(struct shortfall *next, const struct quality *quality,
				   enum runtime_id runtime)
{
	for (int i = 0; i < LACK_COUNT; i++) {
		uint64_t count = quality->lacking_managed[runtime][i];

		if (count)
			*next++ = (struct shortfall){ "without their runtime's frames", count,
						      lack_advice[i].cause, lack_advice[i].remedy,
						      .runtime = runtime };
	}
	return next;
}

size_t quality_shortfalls(const struct quality *quality, struct shortfall out[MAX_SHORTFALLS])
{
	struct unnamed_counts unnamed = quality_unnamed_counts(quality);
	struct shortfall *next = out;

	for (size_t i = 0; i < ARRAY_SIZE(tally_advice); i++)
		next = add(next, tally_advice[i].kind, quality->tallies[tally_advice[i].tally],
			   &tally_advice[i].advice, NULL);
	for (int i = TRUNCATION_NONE + 1; i < TRUNCATION_COUNT; i++)
		next = add(next, "truncated", quality->truncated[i], &truncation_advice[i], NULL);
	for (int is_caller = 0; is_caller < 2; is_caller++) {
		for (int i = 0; i < UNNAMED_CAUSE_COUNT; i++) {
			struct advice advice = advice_on_unnamed(quality, i, is_caller);

			next = add(next, is_caller ? "with an unnamed caller" : "unnamed",
				   is_caller ? unnamed.caller[i] : unnamed.leaf[i], &advice,
				   worst_file(quality, i, is_caller));
		}
	}
	next = add(next, "guessed", quality->guessed, &guessed_advice, NULL);
	next = add(next, "ambiguous", quality->ambiguous, &ambiguous_advice, NULL);
	for (enum runtime_id runtime = 0; runtime < RUNTIME_ID_COUNT; runtime++)
		next = add_lacks(next, quality, runtime);
	if (quality_running_share(quality) < 1)
		next = add(next, "multiplexed", quality->samples, &multiplexed_advice, NULL);
	return next - out;
}

static void describe_count(struct buffer *out, uint64_t count, const char *kind, uint64_t total)
{
	buffer_printf(out, ", %" PRIu64 " %s", count, kind);
	if (count && total)
		buffer_printf(out, " (%.2f%%)", 100 * (double)count / (double)total);
}

void quality_describe(const struct quality *quality, struct buffer *out)
{
	struct shortfall shortfalls[MAX_SHORTFALLS];
	size_t count = quality_shortfalls(quality, shortfalls);
	uint64_t samples = quality->samples;

	buffer_printf(out, "mixprof: %" PRIu64 " sample%s", samples, samples == 1 ? "" : "s");
	describe_count(out, quality_lost(quality), "lost", samples + quality_lost(quality));
	describe_count(out, quality->tallies[TALLY_THROTTLED], "throttled", 0);
	describe_count(out, quality_truncated(quality), "truncated", samples);
	describe_count(out, quality_unnamed(quality), "unnamed", samples);
	if (samples && (quality->unwound_in_kernel || quality->tallies[TALLY_SELECTED]))
		buffer_printf(out, "; %.1f%% unwound in the kernel",
			      100 * (double)quality->unwound_in_kernel / (double)samples);
	if (quality_running_share(quality) < 1)
		buffer_printf(out, "; counters ran %.1f%% of the time",
			      100 * quality_running_share(quality));
	buffer_printf(out, "\n");

	for (const struct shortfall *item = shortfalls; item < shortfalls + count; item++) {
		buffer_printf(out, "  %" PRIu64 " %s", item->count, item->kind);
		if (item->runtime)
			buffer_printf(out, " (%.2f%% of %s's samples)",
				      100 * (double)item->count /
					      (double)quality->runtime_samples[item->runtime],
				      runtime_id_name(item->runtime));
		buffer_printf(out, ": %s", item->cause);
		if (item->example) {
			buffer_printf(out, " (most often ");
			text_append_printable(out, item->example);
			buffer_printf(out, ")");
		}
		buffer_printf(out, "\n      remedy: %s\n", item->remedy);
	}
	vector_for_each(notice, &quality->notices.values) {
		buffer_printf(out, "  note: ");
		text_append_printable(out, notice->data);
		buffer_printf(out, "\n");
	}
	if (quality->omitted_notices)
		buffer_printf(out, "  and %" PRIu64 " more notes\n", quality->omitted_notices);
}
