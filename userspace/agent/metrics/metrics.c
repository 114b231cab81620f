#include "agent/metrics/metrics.h"

#include <inttypes.h>

#include "agent/metrics/usage.h"
#include "common/clock.h"
#include "common/text.h"

/* A row with no help shares its name with the one above. Counters end in "_total". */
static const struct row {
	const char *name;
	const char *help;
	const char *labels;
} rows[METRIC_COUNT] = {
	[METRIC_TAKEN] = { "mixprof_samples_taken_total",
			   "Samples taken. Each is soon either written or lost." },
	[METRIC_WRITTEN] = { "mixprof_samples_written_total", "Samples in recordings." },
	[METRIC_LOST_IN_RING] = { "mixprof_samples_lost_total", "Samples in no recording.",
				  "{cause=\"ring\"}" },
	[METRIC_LOST_IN_QUEUE] = { "mixprof_samples_lost_total", .labels = "{cause=\"queue\"}" },
	[METRIC_LOST_UNWRITTEN] = { "mixprof_samples_lost_total", .labels = "{cause=\"disk\"}" },
	[METRIC_LEFT_OUT] = { "mixprof_samples_left_out_total",
			      "Samples that the configuration had the agent drop." },
	[METRIC_TRUNCATED] = { "mixprof_samples_truncated_total",
			       "Samples whose stack stops short of its root." },
	[METRIC_UNNAMED] = { "mixprof_samples_unnamed_total",
			     "Samples whose function had no name when they were written." },
	[METRIC_CACHE_HITS] = { "mixprof_rule_cache_hits_total",
				"User stacks unwound wholly in the kernel." },
	[METRIC_CACHE_MISSES] = { "mixprof_rule_cache_misses_total",
				  "User stacks finished from a copy." },
	[METRIC_LOST_SIDE_BAND] = { "mixprof_records_lost_total",
				    "Lost records other than samples.", "{kind=\"task\"}" },
	[METRIC_LOST_RUNTIME] = { "mixprof_records_lost_total", .labels = "{kind=\"runtime\"}" },
	[METRIC_QUEUE_BYTES] = { "mixprof_queue_bytes", "Records waiting to be processed." },
	[METRIC_STREAM_LAG] = { "mixprof_lag_seconds", "How far processing is behind." },
	[METRIC_FILES_STARTED] = { "mixprof_recordings_started_total", "Recordings started." },
	[METRIC_FILES_DELETED] = { "mixprof_recordings_deleted_total",
				   "Recordings deleted for their age or size." },
	[METRIC_WRITE_FAILURES] = { "mixprof_write_failures_total",
				    "Recordings cut short by a failed write." },
	[METRIC_FOLDER_BYTES] = { "mixprof_recordings_bytes", "The size of all recordings." },
	[METRIC_PUSHES_ACCEPTED] = { "mixprof_pushes_total", "Profiles that have left the spool.",
				     "{result=\"accepted\"}" },
	[METRIC_PUSHES_REFUSED] = { "mixprof_pushes_total", .labels = "{result=\"refused\"}" },
	[METRIC_PUSHES_DROPPED] = { "mixprof_pushes_total", .labels = "{result=\"dropped\"}" },
	[METRIC_PUSH_RETRIES] = { "mixprof_push_retries_total",
				  "Pushes that failed and will be tried again." },
	[METRIC_PUSH_CAPPED_SERIES] = { "mixprof_push_capped_samples_total",
					"Samples that were pushed without some of their labels.",
					"{cap=\"series\"}" },
	[METRIC_PUSH_CAPPED_VALUES] = { "mixprof_push_capped_samples_total",
					.labels = "{cap=\"values\"}" },
	[METRIC_PUSH_CAPPED_SIZE] = { "mixprof_push_capped_samples_total",
				      .labels = "{cap=\"size\"}" },
	[METRIC_SPOOL_BYTES] = { "mixprof_spool_bytes", "The size of the profiles to be pushed." },
	[METRIC_SPOOL_PROFILES] = { "mixprof_spool_profiles", "Profiles to be pushed." },
	[METRIC_RELOADS_ACCEPTED] = { "mixprof_reloads_total",
				      "Times that the configuration was read again.",
				      "{result=\"accepted\"}" },
	[METRIC_RELOADS_REFUSED] = { "mixprof_reloads_total", .labels = "{result=\"refused\"}" },
	[METRIC_RATE_DIVISOR] = { "mixprof_rate_divisor",
				  "What the sampling rate is divided by to keep within a cap." },
	[METRIC_EVICTIONS] = { "mixprof_evictions_total",
			       "Times that tables or names were freed to keep within the cap." },
	[METRIC_JIT_BYTES] = { "mixprof_jit_names_bytes", "Memory that holds JIT methods." },
	[METRIC_MEMORY_LIMIT] = { "mixprof_memory_limit_bytes", "The cap on resident memory." },
	[METRIC_BPF_BYTES] = { "mixprof_bpf_maps_bytes", "Kernel memory in BPF maps." },
	[METRIC_RESIDENT_BYTES] = { "process_resident_memory_bytes", "Resident memory." },
	[METRIC_CPU_TIME] = { "process_cpu_seconds_total", "User and system CPU time." },
	[METRIC_DESCRIPTORS] = { "process_open_fds", "Open file descriptors." },
	[METRIC_START_TIME] = { "process_start_time_seconds", "The start, in seconds since 1970." },
};

static void count_sample(struct metrics *metrics, const struct sample *sample)
{
	metrics_add(metrics, METRIC_TAKEN, 1);
	if (sample->truncation)
		metrics_add(metrics, METRIC_TRUNCATED, 1);
	if (!sample_leaf(sample)->symbol)
		metrics_add(metrics, METRIC_UNNAMED, 1);
	if (sample->depth > sample->kernel_depth)
		metrics_add(metrics,
			    sample->flags & SAMPLE_UNWOUND_IN_KERNEL ? METRIC_CACHE_HITS
								     : METRIC_CACHE_MISSES,
			    1);
}

static void count_tally(struct metrics *metrics, const struct tally *tally)
{
	switch (tally->kind) {
	case TALLY_LOST_IN_RING:
	case TALLY_LOST_MALFORMED:
	case TALLY_LOST_BYPASSED:
		metrics_add(metrics, METRIC_TAKEN, tally->amount);
		metrics_add(metrics, METRIC_LOST_IN_RING, tally->amount);
		break;
	case TALLY_LOST_IN_QUEUE:
		metrics_add(metrics, METRIC_TAKEN, tally->amount);
		metrics_add(metrics, METRIC_LOST_IN_QUEUE, tally->amount);
		break;
	case TALLY_LEFT_OUT:
		metrics_add(metrics, METRIC_LEFT_OUT, tally->amount);
		break;
	case TALLY_LOST_SIDE_BAND:
		metrics_add(metrics, METRIC_LOST_SIDE_BAND, tally->amount);
		break;
	case TALLY_LOST_RUNTIME:
		metrics_add(metrics, METRIC_LOST_RUNTIME, tally->amount);
		break;
	default:
		break;
	}
}

void metrics_count(struct metrics *metrics, const struct event *event)
{
	if (event->kind == EVENT_SAMPLE)
		count_sample(metrics, &event->sample);
	else if (event->kind == EVENT_TALLY)
		count_tally(metrics, &event->tally);
	else if (event->kind == EVENT_ROUND)
		metrics_set(metrics, METRIC_STREAM_LAG, clock_now() - event->time);
}

static void print_row(const struct row *row, uint64_t value, struct buffer *out)
{
	if (row->help)
		buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", row->name, row->help, row->name,
			      text_ends_with(row->name, "_total") ? "counter" : "gauge");
	buffer_printf(out, "%s%s ", row->name, row->labels ?: "");
	if (strstr(row->name, "_seconds"))
		buffer_printf(out, "%" PRIu64 ".%09" PRIu64 "\n", value / SECOND, value % SECOND);
	else
		buffer_printf(out, "%" PRIu64 "\n", value);
}

void metrics_print(struct metrics *metrics, struct buffer *out)
{
	metrics_set(metrics, METRIC_RESIDENT_BYTES, usage_resident_bytes());
	metrics_set(metrics, METRIC_CPU_TIME, clock_read(CLOCK_PROCESS_CPUTIME_ID));
	metrics_set(metrics, METRIC_DESCRIPTORS, usage_descriptors());
	for (size_t i = 0; i < METRIC_COUNT; i++)
		print_row(&rows[i], metrics->values[i], out);
}
