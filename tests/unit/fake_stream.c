#include "tests/unit/fake_stream.h"

#include "common/clock.h"
#include "common/text.h"

const struct counter_info fake_clock = {
	.name = "cpu-clock",
	.attr = { .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK },
	.unit = UNIT_NANOSECONDS,
};
const struct module fake_program = { .id = 1, .kind = MODULE_NATIVE, .path = "/bin/app" };
const struct module fake_jit = {
	.id = 2, .kind = MODULE_JIT, .path = "[jit]", .unnamed_cause = UNNAMED_JIT
};
static const struct module hidden_kernel = { .id = 3,
					     .kind = MODULE_KERNEL,
					     .path = "[kernel.kallsyms]",
					     .unnamed_cause = UNNAMED_KERNEL_HIDDEN };

void fake_stream_deinit(struct fake_stream *stream)
{
	intern_table_deinit(&stream->names);
}

struct error *fake_stream_begin(struct fake_stream *stream, struct sink *sink,
				const struct counter_info *counters, uint32_t count)
{
	stream->sink = sink;
	stream->info.counters = counters;
	stream->info.counter_count = count;
	stream->event = (struct event){
		.kind = EVENT_SAMPLE,
		.pid = 10,
		.tid = 10,
		.sample = { .thread_name = "app", .process_name = "app" },
	};
	return sink_begin(sink, &stream->info);
}

static struct frame make_frame(struct fake_stream *stream, char *word, struct symbol *symbol)
{
	struct frame frame = { .module = &fake_program };
	const char *offset = strchr(word, '?');

	if (text_starts_with(word, "jit"))
		frame.module = &fake_jit;
	if (text_starts_with(word, "kernel"))
		frame.module = &hidden_kernel;
	if (offset) {
		frame.address = frame.offset = strtoull(offset + 1, NULL, 16);
		return frame;
	}
	*symbol = (struct symbol){ .id = intern_string(&stream->names, word) + 1 };
	symbol->name = strsep(&word, "@") + (frame.module == &fake_jit ? strlen("jit:") : 0);
	symbol->variant = word;
	frame.symbol = symbol;
	return frame;
}

struct error *fake_stream_sample(struct fake_stream *stream, const char *stack, uint64_t period)
{
	cleanup_free char *words = strdup(stack);
	struct frame frames[FAKE_MAX_DEPTH];
	struct symbol symbols[FAKE_MAX_DEPTH];
	size_t first = FAKE_MAX_DEPTH;

	TRY_ALLOC(words);
	for (char *rest = words; rest && first;) {
		first--;
		frames[first] = make_frame(stream, strsep(&rest, "|"), &symbols[first]);
	}
	stream->event.time += MILLISECOND;
	struct event event = stream->event;

	event.sample.period = period;
	event.sample.frames = frames + first;
	event.sample.depth = FAKE_MAX_DEPTH - first;
	return sink_consume(stream->sink, &event);
}

struct error *fake_stream_late_name(struct fake_stream *stream, const char *name, uint64_t offset,
				    uint64_t size)
{
	struct symbol symbol = {
		.id = UINT32_MAX + offset, .offset = offset, .size = size, .name = name
	};

	return sink_consume(stream->sink, &(struct event){ .kind = EVENT_LATE_NAME,
							   .late_name = { &fake_jit, &symbol } });
}
