#include "formats/perf/read/event_name.h"

#include <stdio.h>

static const char *const hardware_names[] = {
	"cycles",
	"instructions",
	"cache-references",
	"cache-misses",
	"branches",
	"branch-misses",
	"bus-cycles",
	"stalled-cycles-frontend",
	"stalled-cycles-backend",
	"ref-cycles",
};

static const char *const software_names[] = {
	"cpu-clock",        "task-clock",   "page-faults",  "context-switches",
	"cpu-migrations",   "minor-faults", "major-faults", "alignment-faults",
	"emulation-faults", "dummy",        "bpf-output",   "cgroup-switches",
};

static bool append_cache_name(uint32_t config, struct buffer *out)
{
	static const char *const caches[] = { "L1-dcache", "L1-icache", "LLC", "dTLB",
					      "iTLB",      "branch",    "node" };
	static const char *const operations[][2] = {
		{ "loads", "load-misses" },
		{ "stores", "store-misses" },
		{ "prefetches", "prefetch-misses" },
	};
	uint32_t cache = config & 0xff;
	uint32_t operation = config >> 8 & 0xff;
	uint32_t result = config >> 16;

	if (cache >= ARRAY_SIZE(caches) || operation >= ARRAY_SIZE(operations) || result > 1)
		return false;
	buffer_printf(out, "%s-%s", caches[cache], operations[operation][result]);
	return true;
}

static void append_base_name(const struct perf_event_attr *attr, struct buffer *out)
{
	uint32_t generic = attr->config; /* the high half picks a PMU of a hybrid CPU */

	if (attr->type == PERF_TYPE_HARDWARE && generic < ARRAY_SIZE(hardware_names))
		buffer_printf(out, "%s", hardware_names[generic]);
	else if (attr->type == PERF_TYPE_SOFTWARE && attr->config < ARRAY_SIZE(software_names))
		buffer_printf(out, "%s", software_names[attr->config]);
	else if (attr->type == PERF_TYPE_RAW)
		buffer_printf(out, "raw 0x%llx", attr->config);
	else if (attr->type == PERF_TYPE_TRACEPOINT)
		buffer_printf(out, "tracepoint %llu", attr->config);
	else if (attr->type != PERF_TYPE_HW_CACHE || !append_cache_name(generic, out))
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
