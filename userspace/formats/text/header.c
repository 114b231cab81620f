#include "formats/text/header.h"

#include "formats/text/page.h"

static void write_field(struct page *page, const char *label, const char *value)
{
	if (value && *value)
		page_line(page, STYLE_PLAIN, "# %s : %s", label, value);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	CLEANUP(page_deinit)
	struct page page = { .out = container_of(sink, struct header_stage, sink)->out,
			     .options = &(struct text_options){} };

	if (!page.out)
		return NULL;
	page_line(&page, STYLE_PLAIN, "# ========");
	write_field(&page, "captured on", format_wall_time(info->anchor_wall_time).text);
	write_field(&page, "hostname", info->hostname);
	write_field(&page, "os release", info->kernel_release);
	write_field(&page, "arch", info->machine);
	if (info->cpu_count)
		page_line(&page, STYLE_PLAIN, "# nrcpus avail : %u", info->cpu_count);
	for (const char *const *word = info->command_line; word && *word; word++)
		page_print(&page, STYLE_PLAIN, "%s %s", page.column ? "" : "# cmdline :", *word);
	if (page.column)
		page_end_line(&page);
	for (uint32_t i = 0; i < info->counter_count; i++) {
		const struct perf_event_attr *attr = &info->counters[i].attr;

		page_line(&page, STYLE_PLAIN,
			  "# event : name = %s, type = %u, config = %#llx, %s = %llu",
			  info->counters[i].name ?: "", attr->type, attr->config,
			  attr->freq ? "sample_freq" : "sample_period", attr->sample_period);
	}
	fputs("# ========\n#\n", page.out);
	return page_finish(&page);
}

struct header_stage header_stage(FILE *out, struct sink *next)
{
	return (struct header_stage){ SINK(next, .begin = begin), out };
}
