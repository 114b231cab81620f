/* A perf.data's tracing data, then a filter that ends in NUL, then an event's raw bytes. */
#include "events/trace/filter.h"
#include "formats/perf/tracing_data.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(tracing_data_deinit) struct tracing_data tracing = {};
	CLEANUP(trace_format_deinit) struct trace_format format = {};
	CLEANUP(buffer_deinit) struct buffer value = {};
	struct counter_info counter = { .attr = { PERF_TYPE_TRACEPOINT, .config = 1 } };
	struct cursor input = cursor_over(data, size);
	OWNED(trace_filter) filter = NULL;

	error_destroy(tracing_data_read(&tracing, &input));
	tracing_data_describe(&tracing, &counter);
	if (!counter.trace_format)
		return 0;
	error_destroy(trace_format_init(&format, counter.trace_format));
	error_destroy(trace_filter_create(counter.name, counter.trace_format, cursor_string(&input),
					  &filter));

	struct cursor raw = cursor_slice(&input, cursor_remaining(&input));

	vector_for_each(field, &format.fields)
		fuzz_touch_text(trace_field_text(field, raw.data, raw.size, &value));
	if (filter && trace_filter_matches(filter, raw.data, raw.size))
		fuzz_reached();
	return 0;
}
