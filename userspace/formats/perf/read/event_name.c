#include "formats/perf/read/event_name.h"

#include <stdio.h>

#include "events/names.h"

static void append_base_name(const struct perf_event_attr *attr, struct buffer *out)
{
	/* In these two types, the high half picks a PMU of a hybrid CPU. */
	bool has_pmu = attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
	uint64_t config = has_pmu ? (uint32_t)attr->config : attr->config;
	struct cache_event cache;

	for (size_t i = 0; i < generic_event_count; i++) {
		if (generic_events[i].type == attr->type && generic_events[i].config == config)
			return buffer_printf(out, "%s", generic_events[i].name);
	}
	for (unsigned i = 0; attr->type == PERF_TYPE_HW_CACHE && cache_event_next(&i, &cache);) {
		if (cache.config == config)
			return buffer_printf(out, "%s", cache.name);
	}
	if (attr->type == PERF_TYPE_SOFTWARE &&
	    (config == PERF_COUNT_SW_DUMMY || config == PERF_COUNT_SW_BPF_OUTPUT))
		buffer_printf(out, config == PERF_COUNT_SW_DUMMY ? "dummy" : "bpf-output");
	else if (attr->type == PERF_TYPE_RAW)
		buffer_printf(out, "raw 0x%llx", attr->config);
	else if (attr->type == PERF_TYPE_TRACEPOINT)
		buffer_printf(out, "tracepoint %llu", attr->config);
	else
		buffer_printf(out, "type %u config 0x%llx", attr->type, attr->config);
}

void perf_event_name(const struct perf_event_attr *attr, struct buffer *out)
{
	bool has_levels = attr->exclude_kernel || attr->exclude_user || attr->exclude_hv;
	/* Without other modifiers perf excludes guests, and it spells out any other choice. */
	bool has_sides =
		attr->exclude_host || attr->exclude_guest == (has_levels || attr->precise_ip);
	char modifiers[16];

	append_base_name(attr, out);
	snprintf(modifiers, sizeof(modifiers), "%s%s%s%.*s%s%s",
		 has_levels && !attr->exclude_kernel ? "k" : "",
		 has_levels && !attr->exclude_user ? "u" : "",
		 has_levels && !attr->exclude_hv ? "h" : "", (int)attr->precise_ip, "ppp",
		 has_sides && !attr->exclude_host ? "H" : "",
		 has_sides && !attr->exclude_guest ? "G" : "");
	if (*modifiers)
		buffer_printf(out, ":%s", modifiers);
}
