#include "formats/summed/stream.h"

#include "common/text.h"

/* An address is a module's number, counted from 1, and then a frame's id. */
#define MODULE_SHIFT 32
#define MAX_MODULES 65536
#define STREAM_TIME 1

void summed_stream_deinit(struct summed_stream *stream)
{
	hash_map_deinit(&stream->module_numbers);
	vector_for_each(module, &stream->modules)
		symbolizer_release_module(*module);
	vector_deinit(&stream->modules);
	hash_map_deinit(&stream->mapped);
	intern_table_deinit(&stream->frames);
	intern_table_deinit(&stream->cgroups);
	buffer_deinit(&stream->key);
	vector_deinit(&stream->stack);
}

static struct error *check_size(uint64_t size)
{
	if (size > MAX_SUMMED_FILE_SIZE)
		return error_create("it is past the limit of %d MiB for folded stacks and pprof",
				    MAX_SUMMED_FILE_SIZE >> 20);
	return NULL;
}

static struct error *append(void *context, const void *bytes, size_t size)
{
	struct buffer *contents = context;

	TRY(check_size(contents->size + size));
	buffer_append(contents, bytes, size);
	return contents->failed ? error_no_memory() : NULL;
}

struct error *summed_stream_load(struct summed_stream *stream, struct buffer *contents)
{
	TRY(check_size(stream->input->size));
	TRY(reader_feed(stream->input, append, contents));
	buffer_printf(contents, "%s", "");
	return contents->failed ? error_no_memory() : NULL;
}

struct error *summed_stream_begin(struct summed_stream *stream, const struct counter_info *counters,
				  uint32_t count, uint64_t wall_time)
{
	stream->info = (struct stream_info){
		.counters = counters,
		.counter_count = count,
		.anchor_time = STREAM_TIME,
		.anchor_wall_time = wall_time,
	};
	stream->input->has_own_names = true;
	TRY(sink_begin(stream->sink, &stream->info));
	for (uint32_t i = 0; i < count; i++) {
		if (counters[i].lacks_sample_counts)
			return sink_notice(stream->sink, STREAM_TIME, 0,
					   "%s has no sample counts, so each unit of weight counts "
					   "as a sample",
					   stream->input->path);
	}
	return NULL;
}

static enum module_kind kind_of(const char *path)
{
	if (text_starts_with(path, "[kernel") || text_ends_with(path, ".ko"))
		return MODULE_KERNEL;
	return text_starts_with(path, "[jit") ? MODULE_JIT : MODULE_NATIVE;
}

static struct error *find_module(struct summed_stream *stream, const char *path, uint64_t *number)
{
	struct hash_entry *entry =
		hash_map_insert_bytes(&stream->module_numbers, path, strlen(path));
	struct module fields = { .kind = kind_of(path), .path = path };

	TRY_ALLOC(entry && vector_reserve(&stream->modules, stream->modules.count + 1));
	if (!entry->number) {
		if (stream->modules.count == MAX_MODULES)
			return error_create("it has more than %d modules", MAX_MODULES);
		TRY(symbolizer_define_module(stream->input->symbolizer, &fields,
					     &stream->modules.items[stream->modules.count]));
		entry->number = ++stream->modules.count;
	}
	*number = entry->number;
	return NULL;
}

struct error *summed_stream_find_address(struct summed_stream *stream, struct summed_frame frame,
					 uint64_t *address)
{
	struct buffer *key = &stream->key;
	size_t count = stream->frames.values.count;
	uint64_t module = 0;

	TRY(find_module(stream, frame.module, &module));
	key->size = 0;
	buffer_u32(key, module);
	buffer_u32(key, frame.line);
	buffer_string(key, frame.function);
	buffer_string(key, frame.file);
	uint32_t id = key->failed ? INTERN_FAILED : intern(&stream->frames, key->data, key->size);

	TRY_ALLOC(id != INTERN_FAILED);
	*address = module << MODULE_SHIFT | id;
	if (id < count)
		return NULL;
	/* Even an empty line keeps the symbolizer from seeking this offset in the real file. */
	struct code_line line = { .line = min_u64(frame.line, INT32_MAX), .file = frame.file };
	struct symbol symbol = {
		.offset = id, .size = 1, .name = frame.function, .lines = &line, .line_count = 1
	};

	return symbolizer_define_symbol(stream->input->symbolizer,
					stream->modules.items[module - 1], &symbol);
}

static struct error *send(struct summed_stream *stream, const struct summed_task *task,
			  struct event event)
{
	event.pid = task->pid;
	event.tid = event.kind == EVENT_NAME ? event.tid : task->tid ?: task->pid;
	event.cpu = task->cpu;
	event.time = STREAM_TIME;
	return sink_consume(stream->sink, &event);
}

static struct error *send_mappings(struct summed_stream *stream, const struct summed_task *task)
{
	vector_for_each(address, &stream->stack) {
		uint64_t number = *address >> MODULE_SHIFT;
		struct module *module = stream->modules.items[number - 1];
		struct hash_entry *entry =
			hash_map_insert(&stream->mapped, (uint64_t)task->pid << 32 | number);

		TRY_ALLOC(entry);
		if (entry->number++)
			continue;
		TRY(send(stream, task,
			 (struct event){ EVENT_MAPPING,
					 .mapping = { number << MODULE_SHIFT,
						      UINT64_C(1) << MODULE_SHIFT,
						      .path = module->path, .module = module } }));
	}
	return NULL;
}

/* Files without ids put all their names on one thread, so the names are sent for every sum. */
static struct error *send_names(struct summed_stream *stream, const struct summed_task *task)
{
	const char *thread = task->thread_name ?: task->process_name ?: "";

	if (task->tid && task->tid != task->pid)
		TRY(send(stream, task,
			 (struct event){ EVENT_NAME, .tid = task->pid,
					 .name.text = task->process_name ?: thread }));
	return send(
		stream, task,
		(struct event){ EVENT_NAME, .tid = task->tid ?: task->pid, .name.text = thread });
}

static struct error *find_cgroup(struct summed_stream *stream, const struct summed_task *task,
				 uint64_t *id)
{
	size_t count = stream->cgroups.values.count;

	if (!task->cgroup)
		return NULL;
	*id = (uint32_t)(intern_string(&stream->cgroups, task->cgroup) + 1);
	TRY_ALLOC(*id);
	return *id > count ? send(stream, task,
				  (struct event){ EVENT_CGROUP, .cgroup = { *id, task->cgroup } })
			   : NULL;
}

struct error *summed_stream_send(struct summed_stream *stream, const struct summed_task *task,
				 uint32_t counter, uint64_t samples, uint64_t period)
{
	struct event event = { EVENT_SAMPLE, .sample = { .counter = counter,
							 .period = period,
							 .summed_count = samples,
							 .labels = task->labels,
							 .addresses = stream->stack.items,
							 .depth = min_u64(stream->stack.count,
									  LARGEST_MAX_STACK) } };

	if (!period)
		return NULL;
	if (max_u64(period, samples) > INT64_MAX - stream->totals[counter])
		return error_create("its weights add up to more than 63 bits hold");
	stream->totals[counter] += max_u64(period, samples);
	if (stream->stack.count > LARGEST_MAX_STACK)
		event.sample.truncation = TRUNCATION_DEPTH;
	TRY(send_names(stream, task));
	TRY(send_mappings(stream, task));
	TRY(find_cgroup(stream, task, &event.sample.cgroup_id));
	return send(stream, task, event);
}
