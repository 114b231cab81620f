/* Records a fork of this process as `record -p` would, and compares with what the fork did. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <sys/wait.h>

#include "cli/doctor/doctor.h"
#include "cli/doctor/workload.h"
#include "common/clock.h"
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
};

struct trial {
	const char *topic;
	const char *events;
	uint64_t period; /* 0 for a frequency */
	bool with_chase;
	void (*judge)(struct doctor *, const struct trial *, const struct measurement *);
	double tolerance;
	uint64_t instructions;
};

static struct error *measure_event(struct sink *sink, struct event *event)
{
	struct measurement *measurement = container_of(sink, struct measurement, sink);
	const struct sample *sample = &event->sample;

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
		      !workload_run(trial->instructions, trial->with_chase));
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

struct error *doctor_self_test(struct doctor *doctor)
{
	uint64_t count = workload_calibrate(DURATION);
	const struct trial trials[] = {
		{ "cpu-clock", "cpu-clock:u", 0, false, judge_split, TIMED_TOLERANCE, count },
		{ "cycles", "cycles:u", 0, false, judge_split, TIMED_TOLERANCE, count },
		{ "instructions", "instructions:u", 4 * count / SAMPLES, false, judge_split,
		  EXACT_TOLERANCE, count },
		{ "group", "{cycles,instructions}:uS", 0, false, judge_group, EXACT_TOLERANCE,
		  count },
		{ "cache-misses", "cache-misses:u", MISS_PERIOD, true, judge_misses, 0.1, count },
	};

	TRY(doctor_probe("cpu-clock"));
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
