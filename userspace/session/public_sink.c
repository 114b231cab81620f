#include "session/public_sink.h"

#include <errno.h>

static void pass_warning(void *context, const char *message)
{
	const struct mixprof_callbacks *callbacks = context;

	if (callbacks->on_warning)
		callbacks->on_warning(callbacks->context, message);
}

static struct mixprof_frame publish_frame(const struct site *site, uint64_t address,
					  bool is_in_kernel)
{
	bool is_managed = site->module && site->module->kind == MODULE_JIT;

	return (struct mixprof_frame){
		.address = address,
		.offset = site->offset,
		.function = site->symbol ? site->symbol->name : NULL,
		.module = site->module ? site->module->path : NULL,
		.kind = is_in_kernel ? MIXPROF_FRAME_KERNEL
			: is_managed ? MIXPROF_FRAME_MANAGED
				     : MIXPROF_FRAME_NATIVE,
	};
}

static struct error *publish_labels(struct public_sink *sink, struct label_set labels)
{
	sink->labels.count = sink->label_pointers.count = 0;
	for (struct label label; label_set_next(&labels, &label);)
		TRY_ALLOC(vector_push(&sink->labels, (struct mixprof_label){ label.key, label.text,
									     label.is_number }));
	vector_for_each(label, &sink->labels)
		TRY_ALLOC(vector_push(&sink->label_pointers, label));
	return NULL;
}

static struct error *publish_sample(struct public_sink *sink, const struct event *event)
{
	const struct sample *sample = &event->sample;

	TRY(publish_labels(sink, sample->labels));
	TRY_ALLOC(vector_reserve(&sink->frames, sample->depth));
	TRY_ALLOC(vector_reserve(&sink->frame_pointers, sample->depth));
	for (uint32_t i = 0; i < sample->depth; i++) {
		sink->frames.items[i] =
			publish_frame(stack_site(&sample->stack, i), sample->addresses[i],
				      i < sample->kernel_depth);
		sink->frame_pointers.items[i] = &sink->frames.items[i];
	}

	struct mixprof_sample published = {
		.time = event->time,
		.pid = event->pid,
		.tid = event->tid,
		.cpu = event->cpu,
		.process_name = sample->process_name,
		.thread_name = sample->thread_name,
		.cgroup = sample->cgroup,
		.frames = sink->frame_pointers.items,
		.depth = sample->depth,
		.is_truncated = sample->truncation != TRUNCATION_NONE,
		.labels = sink->label_pointers.items,
		.label_count = sink->label_pointers.count,
	};

	for (uint32_t i = 0; i < max_u64(sample->group_size, 1) && !sink->has_enough; i++) {
		published.event = sink->info->counters[sample->counter + i].name;
		published.unit = (enum mixprof_unit)sink->info->counters[sample->counter + i].unit;
		published.period = sample->group_size ? sample->group_periods[i] : sample->period;
		sink->has_enough = !sink->callbacks.on_sample(sink->callbacks.context, &published);
	}
	return NULL;
}

static struct error *public_begin(struct sink *base, const struct stream_info *info)
{
	container_of(base, struct public_sink, sink)->info = info;
	return NULL;
}

static struct error *public_consume(struct sink *base, struct event *event)
{
	struct public_sink *sink = container_of(base, struct public_sink, sink);

	if (sink->has_enough)
		return sink->fails_when_enough ? error_from_errno(ECANCELED, "reading") : NULL;
	TRY(quality_count(&sink->quality, event));
	if (event->kind == EVENT_NOTICE)
		pass_warning(&sink->callbacks, event->notice);
	if (event->kind == EVENT_SAMPLE && sink->callbacks.on_sample)
		return publish_sample(sink, event);
	return NULL;
}

void public_sink_init(struct public_sink *sink, const struct mixprof_callbacks *callbacks)
{
	*sink = (struct public_sink){
		.sink = SINK(NULL, .begin = public_begin, .consume = public_consume),
		.logger = { pass_warning, &sink->callbacks },
		.callbacks = *callbacks,
	};
}

void public_sink_deinit(struct public_sink *sink)
{
	quality_deinit(&sink->quality);
	vector_deinit(&sink->frames);
	vector_deinit(&sink->frame_pointers);
	vector_deinit(&sink->labels);
	vector_deinit(&sink->label_pointers);
}
