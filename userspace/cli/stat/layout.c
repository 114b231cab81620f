#include "cli/stat/layout.h"

#include <math.h>

#include "common/text.h"
#include "formats/json_writer.h"
#include "formats/text/page.h"
#include "sampler/plan.h"

struct metric {
	double value;
	const char *unit; /* NULL if there is none */
	int decimals;
	bool is_percent;
};

struct line {
	double seconds; /* negative outside an interval */
	const struct stat_row *row;
	const char *name;
	bool is_time;
	const char *absence; /* in place of the value, or NULL */
	double value;
	double spread; /* in percent, and negative for a single run */
	double running;
	double running_percent;
	struct metric metric;
};

void average_add(struct average *average, double value)
{
	double difference = value - average->mean;

	average->mean += difference / ++average->count;
	average->squares += difference * (value - average->mean);
}

/* The standard error of the mean, which is what perf shows. */
static double error_of(const struct average *average)
{
	return average->count > 1 ? sqrt(average->squares / (average->count - 1) / average->count)
				  : 0;
}

static double spread_of(const struct average *average)
{
	return average->mean != 0 ? 100 * error_of(average) / average->mean : 0;
}

static bool has_same_modes(const struct perf_event_attr *a, const struct perf_event_attr *b)
{
	return a->exclude_user == b->exclude_user && a->exclude_kernel == b->exclude_kernel;
}

/* The count of a generic event in the same modes as the counter at `index`, or 0. */
static double find_partner(const struct stat_result *result, const struct stat_row *row,
			   size_t index, uint32_t config)
{
	const struct perf_event_attr *own = &result->counters[index].attr;

	for (size_t i = 0; i < result->counter_count; i++) {
		const struct perf_event_attr *attr = &result->counters[i].attr;

		if (attr->type == own->type && (uint32_t)attr->config == config &&
		    has_same_modes(attr, own))
			return row->values[i].scaled.mean;
	}
	return 0;
}

static double find_nanoseconds(const struct stat_result *result, const struct stat_row *row)
{
	for (size_t i = 0; i < result->counter_count; i++) {
		if (counter_is_clock(&result->counters[i].attr))
			return row->values[i].scaled.mean;
	}
	return 0;
}

static struct metric find_ratio(const struct stat_result *result, const struct stat_row *row,
				size_t index)
{
#define CACHE(name)                                                                                \
	PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##name | PERF_COUNT_HW_CACHE_RESULT_MISS << 16,    \
		PERF_COUNT_HW_CACHE_##name
#define HARDWARE(name, whole) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name, PERF_COUNT_HW_##whole
	static const struct {
		uint32_t type;
		uint32_t config;
		uint32_t whole;
		const char *unit;
	} ratios[] = {
		{ HARDWARE(INSTRUCTIONS, CPU_CYCLES), "insn per cycle" },
		{ HARDWARE(BRANCH_MISSES, BRANCH_INSTRUCTIONS), "of all branches" },
		{ HARDWARE(CACHE_MISSES, CACHE_REFERENCES), "of all cache refs" },
		{ HARDWARE(STALLED_CYCLES_FRONTEND, CPU_CYCLES), "frontend cycles idle" },
		{ HARDWARE(STALLED_CYCLES_BACKEND, CPU_CYCLES), "backend cycles idle" },
		{ CACHE(L1D), "of all L1-dcache accesses" },
		{ CACHE(L1I), "of all L1-icache accesses" },
		{ CACHE(LL), "of all LL-cache accesses" },
		{ CACHE(DTLB), "of all dTLB cache accesses" },
		{ CACHE(ITLB), "of all iTLB cache accesses" },
	};
	const struct perf_event_attr *attr = &result->counters[index].attr;

	for (size_t i = 0; i < ARRAY_SIZE(ratios); i++) {
		double whole =
			attr->type == ratios[i].type && (uint32_t)attr->config == ratios[i].config
				? find_partner(result, row, index, ratios[i].whole)
				: 0;

		if (whole > 0)
			return (struct metric){ (i ? 100 : 1) * row->values[index].scaled.mean /
							whole,
						ratios[i].unit, 2, i > 0 };
	}
	return (struct metric){};
}

static struct metric find_metric(const struct stat_result *result, const struct stat_row *row,
				 size_t index)
{
	static const char *const rates[] = { "/sec", "K/sec", "M/sec", "G/sec" };
	struct metric ratio = find_ratio(result, row, index);
	double nanoseconds = find_nanoseconds(result, row);
	double value = row->values[index].scaled.mean;
	size_t unit = 0;

	if (counter_is_clock(&result->counters[index].attr) && result->elapsed.mean > 0)
		return (struct metric){ value / 1e9 / result->elapsed.mean, "CPUs utilized", 3 };
	if (ratio.unit || nanoseconds == 0)
		return ratio;
	if (result->counters[index].role == ROLE_CYCLES)
		return (struct metric){ value / nanoseconds, "GHz", 3 };
	for (value *= 1e9 / nanoseconds; value >= 1000 && unit + 1 < ARRAY_SIZE(rates); unit++)
		value /= 1000;
	return (struct metric){ value, rates[unit], 3 };
}

/* As in perf's other tables, a dot stands for the separator inside a name. Events keep theirs. */
static void print_name(const struct stat_layout *layout, int width, const char *name,
		       bool hides_separator)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	text_append_printable(&text, name);
	for (char *found; hides_separator && !text.failed && *layout->separator != '.' &&
			  (found = strstr((char *)text.data, layout->separator));)
		*found = '.';
	fprintf(layout->out, "%*s", width, text.failed ? "" : (char *)text.data);
}

static void print_text(const struct stat_layout *layout, const struct line *line)
{
	uint64_t hundredths = (uint64_t)llround(line->value * 100);
	uint64_t whole = line->is_time ? hundredths / 100 : (uint64_t)round(line->value);
	char number[64];
	int length = layout->has_plain_numbers
			     ? snprintf(number, sizeof(number), "%ju", (uintmax_t)whole)
			     : snprintf(number, sizeof(number), "%s", format_count(whole).text);
	FILE *out = layout->out;

	if (line->is_time)
		snprintf(number + length, sizeof(number) - length, ".%02u",
			 (unsigned int)(hundredths % 100));
	if (line->seconds >= 0)
		fprintf(out, "%16.9f ", line->seconds);
	if (line->row->cpu >= 0)
		fprintf(out, "CPU%-4d ", line->row->cpu);
	if (*line->row->thread) {
		print_name(layout, 24, line->row->thread, false);
		fputc(' ', out);
	}
	fprintf(out, "%18s %-4s ", line->absence ?: number, line->is_time ? "msec" : "");
	print_name(layout, -32, line->name, false);
	if (line->row->cgroup) {
		fputc(' ', out);
		print_name(layout, -16, line->row->cgroup, false);
	}
	if (line->metric.unit)
		fprintf(out, " # %*.*f%s %-23s", 8 - line->metric.is_percent, line->metric.decimals,
			line->metric.value, line->metric.is_percent ? "%" : "", line->metric.unit);
	if (line->spread >= 0 && !line->absence)
		fprintf(out, "%*s  ( +-%6.2f%% )", line->metric.unit ? 0 : 35, "", line->spread);
	if (line->running_percent < 100)
		fprintf(out, "  (%.2f%%)", line->running_percent);
	fputc('\n', out);
}

static void print_csv(const struct stat_layout *layout, const struct line *line)
{
	const char *gap = layout->separator;
	FILE *out = layout->out;

	if (line->seconds >= 0)
		fprintf(out, "%16.9f%s", line->seconds, gap);
	if (line->row->cpu >= 0)
		fprintf(out, "CPU%d%s", line->row->cpu, gap);
	if (*line->row->thread) {
		print_name(layout, 0, line->row->thread, true);
		fputs(gap, out);
	}
	if (line->absence)
		fputs(line->absence, out);
	else
		fprintf(out, "%.*f", line->is_time ? 2 : 0, line->value);
	fprintf(out, "%s%s%s", gap, line->is_time ? "msec" : "", gap);
	print_name(layout, 0, line->name, false);
	if (line->row->cgroup) {
		fputs(gap, out);
		print_name(layout, 0, line->row->cgroup, true);
	}
	if (line->spread >= 0)
		fprintf(out, "%s%.2f%%", gap, line->spread);
	fprintf(out, "%s%.0f%s%.2f%s", gap, line->running, gap, line->running_percent, gap);
	if (line->metric.unit)
		fprintf(out, "%.*f", line->metric.decimals, line->metric.value);
	fprintf(out, "%s%s\n", gap, line->metric.unit ?: "");
}

static void print_json_text(FILE *out, const char *key, const char *text)
{
	fprintf(out, "\"%s\" : ", key);
	json_string(&(struct json_writer){ out }, NULL, text);
	fputs(", ", out);
}

static void print_json(const struct stat_layout *layout, const struct line *line)
{
	FILE *out = layout->out;
	char number[64];

	fputc('{', out);
	if (line->seconds >= 0)
		fprintf(out, "\"interval\" : %.9f, ", line->seconds);
	if (line->row->cpu >= 0)
		fprintf(out, "\"cpu\" : \"%d\", ", line->row->cpu);
	if (*line->row->thread)
		print_json_text(out, "thread", line->row->thread);
	snprintf(number, sizeof(number), "%f", line->value);
	print_json_text(out, "counter-value", line->absence ?: number);
	print_json_text(out, "unit", line->is_time ? "msec" : "");
	print_json_text(out, "event", line->name);
	if (line->row->cgroup)
		print_json_text(out, "cgroup", line->row->cgroup);
	if (line->spread >= 0)
		fprintf(out, "\"variance\" : %.2f, ", line->spread);
	fprintf(out,
		"\"event-runtime\" : %.0f, \"pcnt-running\" : %.2f, \"metric-value\" : %f, "
		"\"metric-unit\" : \"%s\"}\n",
		line->running, line->running_percent, line->metric.value, line->metric.unit ?: "");
}

static void print_line(const struct stat_layout *layout, const struct line *line)
{
	(layout->is_json ? print_json : layout->separator ? print_csv : print_text)(layout, line);
}

static void print_counts(const struct stat_layout *layout, const struct stat_result *result,
			 double seconds)
{
	for (size_t i = 0; i < result->counter_count; i++) {
		bool is_time = counter_is_clock(&result->counters[i].attr);

		vector_for_each(row, &result->rows) {
			const struct stat_value *value = &row->values[i];
			struct line line = {
				seconds,
				row,
				result->counters[i].name,
				is_time,
				.absence = result->unsupported >> i & 1 ? "<not supported>"
					   : value->scaled.count == 0   ? "<not counted>"
									: NULL,
				.value = value->scaled.mean / (is_time ? 1e6 : 1),
				.spread =
					result->elapsed.count > 1 ? spread_of(&value->scaled) : -1,
				.running = value->running.mean,
				.running_percent =
					value->running.mean < value->enabled.mean
						? 100 * value->running.mean / value->enabled.mean
						: 100,
			};

			if (!line.absence)
				line.metric = find_metric(result, row, i);
			print_line(layout, &line);
		}
	}
}

static void print_runtime(const struct stat_layout *layout, const struct stat_result *result)
{
	static const char *const names[RUNTIME_FIGURE_COUNT] = { "gc-collections", "gc-pause-time",
								 "jit-methods", "jit-time" };
	static const struct stat_row everywhere = { .cpu = -1 };

	for (size_t i = 0; i < RUNTIME_FIGURE_COUNT && result->runtime[i].count > 0; i++) {
		bool is_time = i == FIGURE_PAUSE_TIME || i == FIGURE_COMPILE_TIME;
		const struct average *figure = &result->runtime[i];
		struct line line = { -1,
				     &everywhere,
				     names[i],
				     is_time,
				     NULL,
				     figure->mean / (is_time ? 1e6 : 1),
				     result->elapsed.count > 1 ? spread_of(figure) : -1,
				     result->elapsed.mean * 1e9,
				     100 };

		if (is_time)
			line.metric = (struct metric){ figure->mean / 1e7 / result->elapsed.mean,
						       "of the time elapsed", 2, true };
		print_line(layout, &line);
	}
}

static bool is_text(const struct stat_layout *layout)
{
	return !layout->is_json && !layout->separator;
}

void stat_print_interval(const struct stat_layout *layout, const struct stat_result *result,
			 double seconds, bool is_first)
{
	const struct stat_row *row = result->rows.items;

	if (is_first && is_text(layout) && row)
		fprintf(layout->out, "#           time%s             counts unit events\n",
			row->cpu >= 0  ? " CPU    "
			: *row->thread ? "                 comm-pid"
				       : "");
	print_counts(layout, result, seconds);
	fflush(layout->out);
}

void stat_print_summary(const struct stat_layout *layout, const struct stat_result *result,
			const char *title)
{
	const struct average *elapsed = &result->elapsed;
	FILE *out = layout->out;

	if (is_text(layout)) {
		fputs("\n Performance counter stats for ", out);
		print_name(layout, 0, title, false);
		if (elapsed->count > 1)
			fprintf(out, " (%.0f runs)", elapsed->count);
		fputs(":\n\n", out);
	}
	print_counts(layout, result, -1);
	print_runtime(layout, result);
	if (!is_text(layout))
		return;
	if (elapsed->count > 1)
		fprintf(out, "\n %17.6f +- %.6f seconds time elapsed  ( +-%6.2f%% )\n",
			elapsed->mean, error_of(elapsed), spread_of(elapsed));
	else
		fprintf(out, "\n %17.9f seconds time elapsed\n", elapsed->mean);
	if (result->user.count == 1)
		fprintf(out, "\n %17.9f seconds user\n %17.9f seconds sys\n", result->user.mean,
			result->system.mean);
	fputc('\n', out);
}
