#include "formats/perf/tracing_data.h"

#include "common/text.h"
#include "stream/trace_format.h"

#define MAGIC "\x17\x08\x44tracing"
#define VERSION "0.6"
#define PAGE_BYTES 4096

/* Of ftrace's own rings. perf has no use for it, but takes the size of a long from it. */
static const char page_header[] = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
				  "\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n"
				  "\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
				  "\tfield: char data;\toffset:16;\tsize:4080;\tsigned:1;\n";

static void write_file(struct buffer *out, const char *text)
{
	buffer_u64(out, strlen(text));
	buffer_append(out, text, strlen(text));
}

void tracing_data_write(const struct stream_info *info, struct buffer *out)
{
	const struct counter_info *end = info->counters + info->counter_count;
	uint32_t count = 0;

	for (const struct counter_info *counter = info->counters; counter < end; counter++)
		count += counter->trace_format != NULL;
	if (!count)
		return;
	buffer_string(out, MAGIC VERSION);
	buffer_u8(out, false); /* big-endian */
	buffer_u8(out, sizeof(uint64_t));
	buffer_u32(out, PAGE_BYTES);
	buffer_string(out, "header_page");
	write_file(out, page_header);
	buffer_string(out, "header_event");
	write_file(out, "");
	buffer_u32(out, 0); /* ftrace's own formats */
	buffer_u32(out, count);
	for (const struct counter_info *counter = info->counters; counter < end; counter++) {
		if (!counter->trace_format)
			continue;
		buffer_string(out, counter->trace_system);
		buffer_u32(out, 1);
		write_file(out, counter->trace_format);
	}
	buffer_u32(out, 0);  /* kallsyms */
	buffer_u32(out, 0);  /* printk's formats */
	write_file(out, ""); /* command lines */
}

void tracing_data_deinit(struct tracing_data *data)
{
	intern_table_deinit(&data->strings);
	hash_map_deinit(&data->events);
}

static struct error *read_formats(struct tracing_data *data, const char *system,
				  struct cursor *bytes)
{
	for (uint32_t count = cursor_u32(bytes); count && !bytes->failed; count--) {
		CLEANUP(buffer_deinit) struct buffer texts = {};
		struct cursor file = cursor_slice(bytes, cursor_u64(bytes));
		cleanup_free char *format =
			strndup(file.size ? (const char *)file.data : "", file.size);
		char name[256] = "";

		TRY_ALLOC(format);
		sscanf(format, "name: %255s", name);
		buffer_printf(&texts, "%.255s%c%.255s:%s%c%s", system, '\0', system, name, '\0',
			      format);

		uint32_t id = texts.failed ? INTERN_FAILED
					   : intern(&data->strings, texts.data, texts.size);

		TRY_ALLOC(id != INTERN_FAILED &&
			  hash_map_put(&data->events, trace_format_id(format),
				       (void *)intern_get(&data->strings, id)));
	}
	return NULL;
}

struct error *tracing_data_read(struct tracing_data *data, struct cursor *bytes)
{
	bytes->failed |= !text_starts_with(cursor_string(bytes), MAGIC);
	cursor_bytes(bytes, 2 + sizeof(uint32_t));
	for (int header = 0; header < 2; header++) {
		cursor_string(bytes);
		cursor_bytes(bytes, cursor_u64(bytes));
	}
	TRY(read_formats(data, "ftrace", bytes));
	for (uint32_t count = cursor_u32(bytes); count && !bytes->failed; count--)
		TRY(read_formats(data, cursor_string(bytes), bytes));
	return NULL;
}

void tracing_data_describe(const struct tracing_data *data, struct counter_info *counter)
{
	const char *system = hash_map_get(&data->events, counter->attr.config);

	if (counter->attr.type != PERF_TYPE_TRACEPOINT || !system)
		return;
	const char *name = system + strlen(system) + 1;

	counter->name = counter->name ?: name;
	counter->trace_system = system;
	counter->trace_format = name + strlen(name) + 1;
}
