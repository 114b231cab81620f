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
static const struct module interpreter = {
	.id = 4, .kind = MODULE_NATIVE, .path = "/bin/python", .runtime = RUNTIME_ID_PYTHON
};
static const struct module interpreted = {
	.id = 5, .kind = MODULE_JIT, .path = "[python]", .runtime = RUNTIME_ID_PYTHON
};

void fake_stream_deinit(struct fake_stream *stream)
{
	intern_table_deinit(&stream->names);
	site_table_deinit(&stream->sites);
	stack_table_deinit(&stream->stacks);
}

struct error *fake_stream_begin(struct fake_stream *stream, struct sink *sink,
				const struct counter_info *counters, uint32_t count)
{
	TRY_ALLOC(stream->sites.sites || site_table_init(&stream->sites, 1 << 16));
	stream->stacks.budget = 128; /* so that tests cross generations */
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

static uint32_t add_site(struct fake_stream *stream, char *word)
{
	/* Ids 1 to 5 are the modules'. */
	struct symbol symbol = { .id = intern_string(&stream->names, word) + 6 };
	struct site site = { .scope = symbol.id, .module = &fake_program };
	const char *offset = strchr(word, '?');

	if (text_starts_with(word, "jit"))
		site.module = &fake_jit;
	if (text_starts_with(word, "kernel"))
		site.module = &hidden_kernel;
	if (text_starts_with(word, "vm_"))
		site.module = &interpreter;
	if (text_starts_with(word, "py_"))
		site.module = &interpreted;
	if (offset) {
		site.offset = strtoull(offset + 1, NULL, 16);
	} else {
		symbol.name = strsep(&word, "@") + (site.module == &fake_jit ? strlen("jit:") : 0);
		symbol.variant = word;
		site.symbol = &symbol;
	}
	return site_table_add(&stream->sites, &site, site.module->id);
}

struct error *fake_stream_sample(struct fake_stream *stream, const char *stack, uint64_t period)
{
	cleanup_free char *words = strdup(stack);
	uint32_t site_ids[FAKE_MAX_DEPTH];
	uint64_t addresses[FAKE_MAX_DEPTH];
	const struct mapping *mappings[FAKE_MAX_DEPTH] = {};
	size_t first = FAKE_MAX_DEPTH;

	TRY_ALLOC(words);
	for (char *rest = words; rest && first;) {
		site_ids[--first] = add_site(stream, strsep(&rest, "|"));
		addresses[first] = stream->sites.sites[site_ids[first]].offset;
	}
	stream->event.time += MILLISECOND;
	struct event event = stream->event;

	event.sample.period = period;
	event.sample.addresses = addresses + first;
	event.sample.mappings = mappings;
	event.sample.depth = FAKE_MAX_DEPTH - first;
	event.sample.stack = (struct stack){ site_ids + first, &stream->sites, &stream->stacks,
					     !strchr(stack, '?') };
	return sink_consume(stream->sink, &event);
}

struct error *fake_stream_late_name(struct fake_stream *stream, const char *name, uint64_t offset,
				    uint64_t size)
{
	struct symbol symbol = { .offset = offset, .size = size, .name = name };

	for (uint32_t id = 0; id < stream->sites.count; id++) {
		struct site site = stream->sites.sites[id];

		if (!site_awaits_name(&site) || site.offset < offset ||
		    site.offset >= symbol_end(&symbol))
			continue;
		site.symbol = &symbol;
		TRY(sink_consume(stream->sink,
				 &(struct event){ .kind = EVENT_LATE_NAME, .late_name = &site }));
	}
	return NULL;
}
