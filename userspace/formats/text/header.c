#include "formats/text/header.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/text.h"

static void append_field(struct buffer *text, const char *label, const char *value)
{
	if (!value)
		return;
	buffer_printf(text, "# %s : ", label);
	text_append_printable(text, value);
	buffer_printf(text, "\n");
}

static void append_time(struct buffer *text, uint64_t wall_time)
{
	time_t seconds = wall_time / SECOND;
	struct tm local;
	char clock[64];

	if (wall_time && localtime_r(&seconds, &local) &&
	    strftime(clock, sizeof(clock), "%F %T %Z", &local))
		append_field(text, "captured on", clock);
}

static void append_command_line(struct buffer *text, const char *const *words)
{
	if (!words)
		return;
	buffer_printf(text, "# cmdline :");
	for (; *words; words++) {
		buffer_printf(text, " ");
		text_append_printable(text, *words);
	}
	buffer_printf(text, "\n");
}

static void append_event(struct buffer *text, const struct counter_info *counter)
{
	buffer_printf(text, "# event : name = ");
	text_append_printable(text, counter->name ?: "");
	buffer_printf(text, ", type = %u, config = %#" PRIx64 ", %s = %" PRIu64 "\n",
		      counter->attr.type, (uint64_t)counter->attr.config,
		      counter->attr.freq ? "sample_freq" : "sample_period",
		      (uint64_t)counter->attr.sample_period);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	FILE *out = container_of(sink, struct header_stage, sink)->out;
	CLEANUP(buffer_deinit) struct buffer text = {};

	if (!out)
		return NULL;
	buffer_printf(&text, "# ========\n");
	append_time(&text, info->anchor_wall_time);
	append_field(&text, "hostname", info->hostname);
	append_field(&text, "os release", info->kernel_release);
	append_field(&text, "arch", info->machine);
	if (info->cpu_count)
		buffer_printf(&text, "# nrcpus avail : %u\n", info->cpu_count);
	append_command_line(&text, info->command_line);
	for (uint32_t i = 0; i < info->counter_count; i++)
		append_event(&text, &info->counters[i]);
	buffer_printf(&text, "# ========\n#\n");
	TRY_ALLOC(!text.failed);
	fwrite(text.data, 1, text.size, out);
	return NULL;
}

struct header_stage header_stage(FILE *out, struct sink *next)
{
	static const struct sink_operations operations = { .begin = begin };

	return (struct header_stage){ { &operations, next }, out };
}
