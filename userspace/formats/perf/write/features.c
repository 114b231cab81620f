#include "formats/perf/write/features.h"

#include <time.h>

#include "common/version.h"
#include "formats/perf/extension.h"
#include "formats/perf/tracing_data.h"

/* Hotspot orders records by rounds only for what reads as perf 3.17 or later. */
#define VERSION "6.1.mixprof-" MIXPROF_VERSION_TEXT
#define COMMAND_LINE_LIMIT 32768
#define WORD_LIMIT 4096
#define COMPRESSION_ZSTD 1
#define OPTIONAL_FIELDS                                                                            \
	(PERF_SAMPLE_ADDR | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_WEIGHT |      \
	 PERF_SAMPLE_DATA_SRC)

struct perf_event_attr perf_written_attr(const struct stream_info *info, uint32_t counter)
{
	/* perf's own --off-cpu describes samples that no perf event took in this way. */
	static const struct perf_event_attr no_event = { .type = PERF_TYPE_SOFTWARE,
							 .config = PERF_COUNT_SW_BPF_OUTPUT,
							 .sample_period = 1 };
	const struct perf_event_attr *own = &info->counters[counter].attr;
	const struct perf_event_attr *source =
		info->counters[counter].kind == COUNTER_PERF_EVENT ? own : &no_event;
	/* `inherit` stays clear: with it, newer perf expects running totals for each thread. */
	struct perf_event_attr attr = {
		.size = WRITTEN_ATTR_SIZE,
		.type = source->type,
		.config = source->config,
		.config1 = source->config1,
		.config2 = source->config2,
		.bp_type = source->bp_type,
		.sample_period = source->sample_period,
		.freq = source->freq,
		.exclude_user = source->exclude_user,
		.exclude_kernel = source->exclude_kernel,
		.exclude_hv = source->exclude_hv,
		.exclude_idle = source->exclude_idle,
		.exclude_host = source->exclude_host,
		.exclude_guest = source->exclude_guest,
		.precise_ip = source->precise_ip,
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
			       PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |
			       PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP |
			       (own->sample_type & OPTIONAL_FIELDS),
		.branch_sample_type = own->branch_sample_type,
		.read_format = PERF_FORMAT_ID,
		.sample_id_all = true,
		.use_clockid = true,
		.clockid = CLOCK_MONOTONIC,
	};

	attr.mmap = attr.mmap2 = attr.build_id = attr.comm = attr.task = attr.cgroup = counter == 0;
	if (info->counters[counter].is_read)
		attr.sample_type |= PERF_SAMPLE_READ;
	/* perf wants one read format throughout. */
	for (uint32_t i = 0; i < info->counter_count; i++) {
		if (info->counters[i].is_read)
			attr.read_format |= PERF_FORMAT_GROUP;
	}
	return attr;
}

static void write_string(struct buffer *out, const char *text)
{
	if (!text)
		return;
	size_t length = strnlen(text, WORD_LIMIT);
	size_t size = align_up(length + 1, sizeof(uint64_t));

	buffer_u32(out, size);
	buffer_append(out, text, length);
	buffer_append(out, &(uint64_t){ 0 }, size - length);
}

static void write_command_line(struct buffer *out, const char *const *words)
{
	uint32_t count = 0;

	if (!words)
		return;
	/* In a pipe it must fit in one record. */
	for (size_t size = 0; words[count] && size < COMMAND_LINE_LIMIT; count++)
		size += strnlen(words[count], WORD_LIMIT) + 16;
	buffer_u32(out, count);
	for (uint32_t i = 0; i < count; i++)
		write_string(out, words[i]);
}

static void write_events(struct buffer *out, const struct feature_source *source)
{
	buffer_u32(out, source->info->counter_count);
	buffer_u32(out, WRITTEN_ATTR_SIZE);
	for (uint32_t i = 0; i < source->info->counter_count; i++) {
		buffer_append(out, &source->attrs[i], WRITTEN_ATTR_SIZE);
		buffer_u32(out, 1);
		write_string(out, source->info->counters[i].name ?: "");
		buffer_u64(out, counter_sample_id(i));
	}
}

static uint32_t group_size(const struct stream_info *info, uint32_t leader)
{
	uint32_t end = leader;

	while (end < info->counter_count && info->counters[end].leader == leader)
		end++;
	return end - leader;
}

static void write_groups(struct buffer *out, const struct stream_info *info)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < info->counter_count; i++)
		count += group_size(info, i) > 1;
	if (count)
		buffer_u32(out, count);
	for (uint32_t i = 0; i < info->counter_count; i++) {
		if (group_size(info, i) > 1) {
			write_string(out, "{anon_group}");
			buffer_u32(out, i);
			buffer_u32(out, group_size(info, i));
		}
	}
}

static void write_compression(struct buffer *out, int level)
{
	if (!level)
		return;
	buffer_u32(out, 0); /* the version */
	buffer_u32(out, COMPRESSION_ZSTD);
	buffer_u32(out, level);
	buffer_u32(out, 1); /* the ratio, which perf only prints */
	buffer_u32(out, align_up(COMPRESSED_CHUNK_SIZE, 4096));
}

static void write_clock(struct buffer *out, const struct stream_info *info)
{
	if (!info->anchor_wall_time)
		return;
	buffer_u32(out, 1); /* the version */
	buffer_u32(out, CLOCK_MONOTONIC);
	buffer_u64(out, info->anchor_wall_time);
	buffer_u64(out, info->anchor_time);
}

void perf_feature_write(const struct feature_source *source, enum perf_feature feature,
			struct buffer *out)
{
	const struct stream_info *info = source->info;

	switch (feature) {
	case PERF_FEATURE_TRACING_DATA:
		tracing_data_write(info, out);
		break;
	case PERF_FEATURE_BRANCH_STACK:
		/* Only its presence matters. */
		if (source->attrs[0].sample_type & PERF_SAMPLE_BRANCH_STACK)
			buffer_u64(out, 0);
		break;
	case PERF_FEATURE_HOSTNAME:
		write_string(out, info->hostname);
		break;
	case PERF_FEATURE_OSRELEASE:
		write_string(out, info->kernel_release);
		break;
	case PERF_FEATURE_VERSION:
		write_string(out, VERSION);
		break;
	case PERF_FEATURE_ARCH:
		write_string(out, info->machine);
		break;
	case PERF_FEATURE_NRCPUS:
		buffer_u32(out, max_u64(info->cpu_count, 1)); /* available */
		buffer_u32(out, max_u64(info->cpu_count, 1)); /* online */
		break;
	case PERF_FEATURE_CMDLINE:
		write_command_line(out, info->command_line);
		break;
	case PERF_FEATURE_EVENT_DESC:
		write_events(out, source);
		break;
	case PERF_FEATURE_GROUP_DESC:
		write_groups(out, info);
		break;
	case PERF_FEATURE_COMPRESSED:
		write_compression(out, source->compression_level);
		break;
	case PERF_FEATURE_CLOCK_DATA:
		write_clock(out, info);
		break;
	default:
		break;
	}
}
