/* Records a fork of this process as `record -p` would, and compares with what the fork did. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "cli/doctor/doctor.h"
#include "cli/doctor/workload.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/version.h"
#include "events/pmu.h"
#include "sampler/sampler.h"
#include "session/session.h"

#define DURATION (500 * MILLISECOND)
#define SAMPLES 1000
#define FREQUENCY 1999
#define MISS_PERIOD 2003
#define GROUP_SIZE 2

/* Events are exact, but a core's speed varies with its frequency and with its neighbours. */
#define EXACT_TOLERANCE 0.02
#define TIMED_TOLERANCE 0.07

struct measurement {
	struct sink sink;
	uint64_t counts[GROUP_SIZE][PART_COUNT + 1];
	uint64_t samples; /* in the workload */
	uint64_t truncated;
	uint64_t in_calls; /* samples in the kernel, under one of the two system calls */
	uint64_t in_entry;
	uint64_t with_wrong_caller;
};

struct trial {
	const char *topic;
	const char *events;
	uint64_t period; /* 0 for a frequency */
	enum workload_kind kind;
	void (*judge)(struct doctor *, const struct trial *, const struct measurement *);
	double tolerance;
	uint64_t instructions;
};

/* Half-saved registers give one call's pc with the other's stack. */
static void measure_call(struct measurement *measurement, const struct sample *sample)
{
	const uint64_t *user = sample->addresses + sample->kernel_depth;
	uint32_t depth = sample->depth - sample->kernel_depth;
	enum workload_part part = depth ? workload_part_at(user[0]) : PART_COUNT;

	measurement->in_entry += sample->truncation == TRUNCATION_ENTRY;
	if (!sample->kernel_depth || (part != PART_NEAR_CALL && part != PART_FAR_CALL))
		return;
	measurement->in_calls++;
	measurement->with_wrong_caller += depth < 2 || workload_part_at(user[1]) != part + 1;
}

static struct error *measure_event(struct sink *sink, struct event *event)
{
	struct measurement *measurement = container_of(sink, struct measurement, sink);
	const struct sample *sample = &event->sample;

	if (event->kind == EVENT_SAMPLE)
		measure_call(measurement, sample);
	if (event->kind != EVENT_SAMPLE || sample->depth == sample->kernel_depth)
		return NULL;
	enum workload_part part = workload_part_at(sample->addresses[sample->kernel_depth]);

	measurement->counts[0][part] += sample->period;
	if (sample->group_size == GROUP_SIZE)
		measurement->counts[1][part] += sample->group_periods[1];
	measurement->samples += part != PART_COUNT;
	measurement->truncated += part != PART_COUNT && sample->truncation;
	return NULL;
}

/* Writing to `gate` lets the workload go. */
static struct error *record(const struct trial *trial, int pid, int gate, struct sink *sink)
{
	struct session_options options = {
		.sampler = {
			.selection.pids = { .items = &pid, .count = 1 },
			.events = trial->events,
			.period = trial->period,
			.frequency = trial->period ? 0 : FREQUENCY,
		},
	};
	OWNED(session) session = NULL;

	TRY(session_create(&options, &session));
	TRY(session_start(session, sink));
	int code = file_write_all(gate, "", 1);

	if (code)
		return error_from_errno(code, "cannot start the workload");
	while (!session_is_over(session))
		TRY(session_poll(session));
	return session_finish(session);
}

static struct error *measure(const struct trial *trial, struct measurement *measurement)
{
	static const struct sink_operations operations = { .consume = measure_event };
	int gate[2];
	int status = 0;
	char go;

	if (pipe2(gate, O_CLOEXEC) != 0)
		return error_from_errno(errno, "cannot make a pipe");
	int pid = fork();

	if (pid == 0) {
		close(gate[1]);
		_exit(read(gate[0], &go, 1) != 1 ||
		      !workload_run(trial->instructions, trial->kind));
	}
	measurement->sink.operations = &operations;
	struct error *error = pid < 0 ? error_from_errno(errno, "cannot fork the workload")
				      : record(trial, pid, gate[1], &measurement->sink);

	close(gate[0]);
	close(gate[1]);
	if (pid > 0)
		TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (!error && status)
		return error_create("the workload failed; it needs 256 MiB of memory");
	return error;
}

static double ratio(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}

static enum verdict verdict_of(bool is_right)
{
	return is_right ? VERDICT_OK : VERDICT_FAILED;
}

static void judge_split(struct doctor *doctor, const struct trial *trial,
			const struct measurement *found)
{
	const uint64_t *counts = found->counts[0];
	double share = ratio(counts[PART_LONG], counts[PART_LONG] + counts[PART_SHORT]);
	double whole = ratio(found->samples - found->truncated, found->samples);

	doctor_say(doctor, verdict_of(fabs(share - 0.75) <= trial->tolerance && whole >= 0.99),
		   trial->topic,
		   "%.1f%% in the longer loop, for 75%%; %.1f%% of %" PRIu64 " stacks whole",
		   100 * share, 100 * whole, found->samples);
}

static void judge_group(struct doctor *doctor, const struct trial *trial,
			const struct measurement *found)
{
	uint64_t cycles = found->counts[0][PART_LONG];
	uint64_t instructions = found->counts[1][PART_LONG];
	uint64_t expected = 3 * trial->instructions;

	doctor_say(doctor, verdict_of(fabs(ratio(instructions, expected) - 1) <= trial->tolerance),
		   trial->topic,
		   "%" PRIu64 " instructions in the longer loop, for %" PRIu64 "; IPC %.2f",
		   instructions, expected, ratio(instructions, cycles));
}

/* CPUs differ in which cache they count, and may add page walks, so the total is only a floor. */
static void judge_misses(struct doctor *doctor, const struct trial *trial,
			 const struct measurement *found)
{
	const uint64_t *counts = found->counts[0];
	uint64_t misses = counts[PART_CHASE];
	double share = ratio(misses, misses + counts[PART_LONG] + counts[PART_SHORT]);

	doctor_say(doctor,
		   verdict_of(share >= 1 - trial->tolerance && misses >= WORKLOAD_MISSES / 4),
		   trial->topic,
		   "%.1f%% in the pointer chase, for 100%%; %.2f for each load that should miss",
		   100 * share, ratio(misses, WORKLOAD_MISSES));
}

static void judge_calls(struct doctor *doctor, const struct trial *trial,
			const struct measurement *found)
{
	doctor_say(doctor,
		   !found->in_calls ? VERDICT_SKIPPED
				    : verdict_of(ratio(found->with_wrong_caller, found->in_calls) <=
						 trial->tolerance),
		   trial->topic,
		   "%" PRIu64 " of %" PRIu64 " stacks in system calls have a wrong caller; %" PRIu64
		   " more are marked as cut in the kernel's entry",
		   found->with_wrong_caller, found->in_calls, found->in_entry);
}

/* What a bug report needs beside the results. */
static void describe_machine(struct doctor *doctor)
{
	CLEANUP(pmu_table_deinit) struct pmu_table pmus = {};
	CLEANUP(buffer_deinit) struct buffer text = {};
	cleanup_file FILE *cpus = fopen("/proc/cpuinfo", "re");
	struct utsname system = {};
	char line[256];

	uname(&system);
	buffer_printf(&text, "mixprof " MIXPROF_VERSION_TEXT ", Linux %s, %s", system.release,
		      system.machine);
	while (cpus && fgets(line, sizeof(line), cpus) && *line != '\n') {
		if ((text_starts_with(line, "model name") || text_starts_with(line, "CPU part")) &&
		    strchr(line, ':'))
			buffer_printf(&text, ",%.*s", (int)strcspn(strchr(line, ':') + 1, "\n"),
				      strchr(line, ':') + 1);
	}
	buffer_printf(&text, ", %ld CPUs, nmi_watchdog %ld", sysconf(_SC_NPROCESSORS_ONLN),
		      file_read_number("/proc/sys/kernel/nmi_watchdog", 0));
	error_destroy(pmu_table_load(&pmus, NULL));
	vector_for_each(pmu, &pmus.pmus) {
		if (pmu->is_core)
			buffer_printf(&text, ", PMU %s", pmu->name);
	}
	doctor_say(doctor, VERDICT_OK, "machine", "%s", text.failed ? "" : (char *)text.data);
}

struct error *doctor_self_test(struct doctor *doctor)
{
	OWNED(error) no_cycles = doctor_probe("cycles");
	bool has_cycles = !no_cycles;
	uint64_t count = workload_calibrate(DURATION);
	const struct trial trials[] = {
		{ "cpu-clock", "cpu-clock:u", 0, WORKLOAD_LOOPS, judge_split, TIMED_TOLERANCE,
		  count },
		{ "cycles", "cycles:u", 0, WORKLOAD_LOOPS, judge_split, TIMED_TOLERANCE, count },
		{ "instructions", "instructions:u", 4 * count / SAMPLES, WORKLOAD_LOOPS,
		  judge_split, EXACT_TOLERANCE, count },
		{ "group", "{cycles,instructions}:uS", 0, WORKLOAD_LOOPS, judge_group,
		  EXACT_TOLERANCE, count },
		{ "cache-misses", "cache-misses:u", MISS_PERIOD, WORKLOAD_CHASE, judge_misses, 0.1,
		  count },
		{ "precise", "cycles:upp", 0, WORKLOAD_LOOPS, judge_split, TIMED_TOLERANCE, count },
		{ "system calls", has_cycles ? "cycles" : "cpu-clock", 0, WORKLOAD_SYSTEM_CALLS,
		  judge_calls, 0.001, count },
	};

	TRY(doctor_probe("cpu-clock"));
	describe_machine(doctor);
	for (const struct trial *trial = trials; trial < trials + ARRAY_SIZE(trials); trial++) {
		struct measurement found = {};
		OWNED(error) absent = doctor_probe(trial->events);
		OWNED(error) failure = absent ? NULL : measure(trial, &found);

		if (absent)
			doctor_say(doctor, VERDICT_SKIPPED, trial->topic, "%s", absent->message);
		else if (failure)
			doctor_say(doctor, VERDICT_FAILED, trial->topic, "%s", failure->message);
		else
			trial->judge(doctor, trial, &found);
	}
	return NULL;
}

struct error *doctor_try_bpf(struct buffer *verifier_log)
{
	int pid = getpid();
	struct sampler_options options = {
		.selection.pids = { .items = &pid, .count = 1 },
		.events = "cpu-clock",
		.unwind = UNWIND_BPF,
		.verifier_log = verifier_log,
	};
	OWNED(sampler) sampler = NULL;

	return sampler_create(&options, &sampler);
}
