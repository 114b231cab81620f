#include "pipeline/namer.h"

#include <string.h>

struct namer {
	struct sink sink;
	struct symbolizer *symbolizer;
	VECTOR(struct frame) frames;
};

/* While one of these runs, the saved user registers do not describe any user stack. */
static bool is_between_programs(const struct frame *kernel_frames, size_t count)
{
	static const char *const functions[] = {
		"begin_new_exec", "load_elf_binary", "schedule_tail", "ret_from_fork", "do_exit",
	};

	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < ARRAY_SIZE(functions) && kernel_frames[i].symbol; j++) {
			if (strcmp(kernel_frames[i].symbol->name, functions[j]) == 0)
				return true;
		}
	}
	return false;
}

static struct error *namer_consume(struct sink *sink, struct event *event)
{
	struct namer *namer = container_of(sink, struct namer, sink);
	struct sample *sample = &event->sample;

	if (event->kind != EVENT_SAMPLE)
		return sink_consume(sink->next, event);
	TRY_ALLOC(vector_reserve(&namer->frames, sample->depth + 1));

	struct frame *frames = namer->frames.items;
	uint32_t kernel_depth = sample->kernel_depth;

	if (kernel_depth)
		symbolizer_resolve(namer->symbolizer, KERNEL_PID, event->time, sample->addresses,
				   kernel_depth, frames);
	if (sample->truncation && sample->depth <= kernel_depth + 1 &&
	    is_between_programs(frames, kernel_depth)) {
		sample->depth = kernel_depth;
		sample->truncation = TRUNCATION_NONE;
	}
	if (sample->depth > kernel_depth)
		symbolizer_resolve(namer->symbolizer, event->pid, event->time,
				   sample->addresses + kernel_depth, sample->depth - kernel_depth,
				   frames + kernel_depth);
	sample->frames = frames;
	return sink_consume(sink->next, event);
}

static void namer_destroy(struct sink *sink)
{
	struct namer *namer = container_of(sink, struct namer, sink);

	vector_deinit(&namer->frames);
	free(namer);
}

struct error *namer_create(struct symbolizer *symbolizer, struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.consume = namer_consume,
		.destroy = namer_destroy,
	};
	struct namer *namer = malloc(sizeof(*namer));

	TRY_ALLOC(namer);
	*namer = (struct namer){ .sink = { &operations, next }, .symbolizer = symbolizer };
	*out = &namer->sink;
	return NULL;
}
