/*
 * Reads the file of Mono's log profiler. Its threads' buffers come in any order, so the whole file
 * is first gathered in a compact form, and then sent in time order.
 */
#include <errno.h>
#include <inttypes.h>

#include "common/clock.h"
#include "common/text.h"
#include "formats/mlpd/names.h"
#include "formats/reader.h"

#define READ_SIZE (256 << 10)
#define MAX_BUFFER_SIZE (256 << 20)
#define MAX_HEADER_SIZE (64 << 10)
#define MONO_MAX_FRAMES 32

struct file {
	struct reader_input *input;
	struct buffer window; /* the file from `offset` on */
	uint64_t offset;
	size_t position;
	char damage[128]; /* the first, or empty */

	int pid;
	uint64_t start_time; /* 0 if the file does not say */
	uint64_t wall_time;
	bool is_ours;
	size_t max_frames; /* a stack of this many may have been cut */

	struct mlpd_log log;
	struct mlpd_names names;
	struct hash_map threads; /* pthread_t -> the id that we give it */
	u64_vector addresses;
	struct buffer labels;
	struct sink *sink;

	uint64_t pause_start;
	uint64_t pause_end; /* 0 while the world is stopped */
	uint32_t collections[2];
};

static void file_deinit(struct file *file)
{
	buffer_deinit(&file->window);
	mlpd_log_deinit(&file->log);
	mlpd_names_deinit(&file->names);
	hash_map_deinit(&file->threads);
	vector_deinit(&file->addresses);
	buffer_deinit(&file->labels);
}

/* Gives the next `size` bytes, or as many as the file has, without stepping over them. */
static struct error *peek(struct file *file, size_t size, struct cursor *out)
{
	struct reader_input *input = file->input;
	struct buffer *window = &file->window;

	while (window->size - file->position < size) {
		buffer_consume(window, file->position);
		file->offset += file->position;
		file->position = 0;

		uint8_t *space = buffer_extend(window, READ_SIZE);

		TRY_ALLOC(space);
		ssize_t count = TEMP_FAILURE_RETRY(read(input->fd, space, READ_SIZE));

		if (count < 0)
			return error_from_errno(errno, "cannot read it");
		window->size -= READ_SIZE - count;
		if (!count)
			break;
		if (input->progress)
			input->progress(input->progress_context, file->offset, input->size);
	}
	*out = cursor_over(window->data + file->position,
			   min_u64(size, window->size - file->position));
	return NULL;
}

static void read_arguments(struct file *file, struct cursor text)
{
	const char *arguments = cursor_string(&text);
	const char *limit = strstr(arguments, "maxframes=");

	file->is_ours = strcmp(arguments, MLPD_OUR_ARGUMENTS) == 0;
	file->max_frames = file->is_ours ? LARGEST_MAX_STACK : MONO_MAX_FRAMES;
	if (limit)
		file->max_frames =
			min_u64(strtoul(limit + strlen("maxframes="), NULL, 10), MONO_MAX_FRAMES);
}

static struct error *read_header(struct file *file)
{
	struct cursor header;

	buffer_append(&file->window, file->input->head, file->input->head_size);
	TRY(peek(file, MAX_HEADER_SIZE, &header));
	cursor_u32(&header);
	uint8_t major = cursor_u8(&header);

	cursor_u8(&header);
	file->log.version = cursor_u8(&header);
	if (!header.failed &&
	    (file->log.version < MLPD_OLDEST_VERSION || file->log.version > MLPD_NEWEST_VERSION))
		return error_create("it has mlpd data version %u, and mixprof reads %d to %d; use "
				    "the mprof-report of the Mono that wrote it",
				    file->log.version, MLPD_OLDEST_VERSION, MLPD_NEWEST_VERSION);
	file->log.pointer_mask = cursor_u8(&header) == sizeof(uint32_t) ? UINT32_MAX : UINT64_MAX;
	file->wall_time = cursor_u64(&header) * MILLISECOND;
	file->start_time = major >= 3 ? cursor_u64(&header) : 0;
	cursor_u64(&header); /* the timer's cost, and flags */
	file->pid = (int)(cursor_u32(&header) & (INT32_MAX >> 1)) ?: 1;
	cursor_u16(&header); /* a port */
	read_arguments(file, cursor_slice(&header, cursor_u32(&header)));
	cursor_bytes(&header, cursor_u32(&header)); /* the architecture */
	cursor_bytes(&header, cursor_u32(&header)); /* the system */
	file->position = header.position;
	return header.failed ? error_create("its mlpd header is cut off or damaged at offset %zu",
					    header.position)
			     : NULL;
}

static void warn(struct file *file, const char *problem, size_t position, const char *outcome)
{
	if (!*file->damage)
		snprintf(file->damage, sizeof(file->damage), "the file is %s at offset %" PRIu64,
			 problem, file->offset + file->position + position);
	log_warning(file->input->logger, "%s is %s at offset %" PRIu64 "; %s", file->input->path,
		    problem, file->offset + file->position + position, outcome);
}

static struct error *read_buffers(struct file *file)
{
	for (bool is_first = true, has_warned = false;; is_first = false) {
		struct mlpd_buffer_header header;
		struct cursor bytes;

		TRY(peek(file, sizeof(header), &bytes));
		if (!bytes.size && !is_first)
			return NULL;
		cursor_copy(&bytes, &header, sizeof(header));
		if (header.magic != MLPD_BUFFER_MAGIC || header.size > MAX_BUFFER_SIZE) {
			warn(file, bytes.failed ? "cut off" : "damaged", 0,
			     "using the events before that");
			return NULL;
		}
		if (is_first && !file->start_time)
			file->start_time = header.time;
		file->position += sizeof(header);
		TRY(peek(file, header.size, &bytes));
		TRY(mlpd_log_add(&file->log, &header, &bytes));
		if (bytes.size < header.size) {
			warn(file, "cut off", bytes.position, "using the events before that");
			return NULL;
		}
		if (bytes.failed && !has_warned)
			warn(file, "damaged, or has an unknown event,", bytes.position,
			     "skipping the rest of that buffer, and of any others like it");
		has_warned |= bytes.failed;
		file->position += header.size;
	}
}

static struct error *send(struct file *file, struct event event)
{
	event.pid = file->pid;
	event.tid = event.tid ?: file->pid;
	event.cpu = UNKNOWN_CPU;
	event.time = max_u64(event.time, file->start_time);
	return sink_consume(file->sink, &event);
}

static struct error *send_native_code(struct file *file)
{
	static const struct module fields = { .path = "[native]" };
	struct symbolizer *symbolizer = file->input->symbolizer;
	struct event event = { .kind = EVENT_MAPPING,
			       .mapping = { .size = MLPD_METHOD_BASE, .path = fields.path } };

	TRY(symbolizer_define_module(symbolizer, &fields, &event.mapping.module));
	vector_for_each(function, &file->log.functions) {
		struct symbol symbol = { .offset = function->start,
					 .size = function->size,
					 .name = function->name };

		if (symbol.size)
			TRY(symbolizer_define_symbol(symbolizer, event.mapping.module, &symbol));
	}
	return send(file, event);
}

static struct error *send_process(struct file *file)
{
	struct mapping_info methods = { MLPD_METHOD_BASE, MLPD_METHOD_BASE, .path = "//anon" };

	TRY(send(file, (struct event){ .kind = EVENT_NAME, .name = { "mono", true } }));
	TRY(send(file, (struct event){ .kind = EVENT_TRAITS, .traits.runtime = "mono" }));
	TRY(send(file, (struct event){ .kind = EVENT_MAPPING, .mapping = methods }));
	for (size_t i = 0; i < file->log.methods.count; i++) {
		struct code_info code = { .start = MLPD_METHOD_BASE + i,
					  .size = 1,
					  .name = file->log.methods.items[i].name };

		TRY(send(file, (struct event){ .kind = EVENT_CODE_LOAD, .code = code }));
	}
	return send_native_code(file);
}

/* The file knows threads only by their pthread_t, so they are numbered on from the pid. */
static struct error *find_thread(struct file *file, uint64_t thread, struct event *event)
{
	struct hash_entry *entry = hash_map_insert(&file->threads, thread);

	TRY_ALLOC(entry);
	bool is_new = !entry->number;

	if (is_new)
		entry->number = file->pid + file->threads.count;
	event->tid = (int)entry->number;
	return is_new ? send(file, (struct event){ .kind = EVENT_FORK,
						   .tid = event->tid,
						   .time = event->time,
						   .fork = { file->pid, file->pid } })
		      : NULL;
}

static bool is_truncation_mark(const struct file *file, uint64_t address)
{
	uint64_t index = address - MLPD_METHOD_BASE;

	return index < file->log.methods.count &&
	       strcmp(file->log.methods.items[index].name, MLPD_TRUNCATED) == 0;
}

static struct error *label_sample(struct file *file, const struct mlpd_sample *stored,
				  struct sample *sample)
{
	const char *type = stored->type ? mlpd_type_name(&file->log, stored->type) : NULL;
	char lock[32];

	file->labels.size = 0;
	snprintf(lock, sizeof(lock), "0x%" PRIx64, stored->address);
	if (stored->counter == FILE_LOCKS)
		TRY(label_set_put(&file->labels, (struct label){ LOCK_LABEL, lock }));
	/* A name that is too long for a label is left out. */
	if (type)
		error_destroy(label_set_put(&file->labels, (struct label){ TYPE_LABEL, type }));
	sample->labels = (struct label_set){ file->labels.data, file->labels.size };
	return NULL;
}

static struct error *send_sample(struct file *file, const struct mlpd_sample *stored)
{
	size_t frames = file->log.stacks.values.items[stored->stack].size / sizeof(uint64_t);
	struct event event = { .kind = EVENT_SAMPLE, .time = stored->time };
	struct sample *sample = &event.sample;
	uint64_t periods[] = { stored->period, 1 };

	if (!stored->period)
		return NULL;
	file_counters_weigh(&file->log.counters, stored->counter, periods, sample);
	TRY(label_sample(file, stored, sample));
	TRY(find_thread(file, stored->thread, &event));
	TRY(mlpd_names_stack(&file->names, stored, &file->addresses));
	sample->addresses = file->addresses.items;
	sample->depth = min_u64(file->addresses.count, LARGEST_MAX_STACK);
	if (frames >= (stored->is_from_calls ? LARGEST_MAX_STACK : file->max_frames)) {
		sample->truncation = TRUNCATION_DEPTH;
	} else if (sample->depth &&
		   is_truncation_mark(file, sample->addresses[sample->depth - 1])) {
		sample->truncation = TRUNCATION_NO_RULE;
		sample->depth--;
	}
	return send(file, event);
}

/*
 * Sends one event for each collection once its pause has ended, as the hook does. Of several in one
 * pause, only that of the oldest generation gets the pause's duration.
 */
static struct error *follow_collection(struct file *file, uint8_t step, struct event event)
{
	if (step == MLPD_GC_WORLD_STOPS) {
		file->pause_start = event.time;
		file->pause_end = 0;
	} else if (step == MLPD_GC_WORLD_RUNS) {
		file->pause_end = event.time;
	} else {
		file->collections[event.runtime.value > 0]++;
	}
	if (!file->pause_end)
		return NULL;
	event.runtime.duration = file->pause_start ? file->pause_end - file->pause_start : 0;
	for (size_t generation = ARRAY_SIZE(file->collections); generation-- > 0;) {
		for (; file->collections[generation]; file->collections[generation]--) {
			event.runtime.value = generation;
			TRY(send(file, event));
			event.runtime.duration = 0;
		}
	}
	return NULL;
}

static struct error *send_runtime_event(struct file *file, const struct mlpd_runtime_event *stored)
{
	struct event event = { .kind = EVENT_RUNTIME,
			       .time = stored->time,
			       .runtime = stored->runtime };
	uint32_t kind = event.runtime.kind;

	/* Our files define methods only to name them. */
	if (kind == RUNTIME_JIT && file->is_ours)
		return NULL;
	TRY(find_thread(file, stored->thread, &event));
	if (kind == RUNTIME_THREAD_NAME)
		TRY(send(file, (struct event){ .kind = EVENT_NAME,
					       .tid = event.tid,
					       .time = event.time,
					       .name.text = event.runtime.name }));
	return kind == RUNTIME_GC ? follow_collection(file, stored->gc_step, event)
				  : send(file, event);
}

static int compare_samples(const void *left, const void *right)
{
	const struct mlpd_sample *a = left;
	const struct mlpd_sample *b = right;

	return compare_u64(a->time, b->time) ?: compare_u64(a->thread, b->thread);
}

static int compare_events(const void *left, const void *right)
{
	const struct mlpd_runtime_event *a = left;
	const struct mlpd_runtime_event *b = right;

	return compare_u64(a->time, b->time) ?: compare_u64(a->position, b->position);
}

static struct error *send_in_order(struct file *file)
{
	struct mlpd_log *log = &file->log;
	size_t sent = 0;

	vector_sort(&log->samples, compare_samples);
	vector_sort(&log->events, compare_events);
	vector_for_each(event, &log->events) {
		while (sent < log->samples.count && log->samples.items[sent].time < event->time)
			TRY(send_sample(file, &log->samples.items[sent++]));
		TRY(send_runtime_event(file, event));
	}
	while (sent < log->samples.count)
		TRY(send_sample(file, &log->samples.items[sent++]));
	return NULL;
}

static struct error *explain_samples(const struct file *file)
{
	const bool *is_used = file->log.counters.is_used;

	/* Mono logs exceptions unasked. */
	if (file->is_ours ||
	    (!is_used[FILE_SAMPLES] &&
	     (is_used[FILE_CALL_TIME] || is_used[FILE_ALLOCATIONS] || is_used[FILE_LOCKS])))
		return NULL;
	if (!is_used[FILE_SAMPLES])
		return sink_notice(file->sink, file->start_time, 0,
				   "the log has no samples of CPU time; Mono takes them with "
				   "--profile=log:sample");
	return sink_notice(
		file->sink, file->start_time, 0,
		"Mono's log profiler samples idle threads too, keeps %zu managed frames, "
		"and names native code by the nearest export; `mixprof record` has none "
		"of these limits",
		file->max_frames);
}

static const char *name_counter(enum mlpd_sample_type type)
{
	static const char *const names[] = {
		[MLPD_INSTRUCTIONS] = "instructions-samples",
		[MLPD_CACHE_MISSES] = "cache-misses-samples",
		[MLPD_CACHE_REFERENCES] = "cache-references-samples",
		[MLPD_BRANCHES] = "branches-samples",
		[MLPD_BRANCH_MISSES] = "branch-misses-samples",
	};

	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "mono-samples";
}

static struct error *read_mlpd(struct reader_input *input, struct sink *sink)
{
	CLEANUP(file_deinit) struct file file = { .input = input, .sink = sink };

	file_counters_init(&file.log.counters);
	struct error *error = read_header(&file) ?: read_buffers(&file);

	if (error)
		return error_wrap(error, "%s", input->path);
	TRY(mlpd_names_init(&file.names, &file.log));

	/* The file has no periods, so a sample is a unit of its own. */
	const struct counter_info counter = {
		.name = name_counter(file.log.sample_type),
		.attr = { .type = PERF_TYPE_RAW,
			  .sample_period = 1,
			  .sample_type = PERF_SAMPLE_CALLCHAIN },
	};
	const struct stream_info info = {
		.counters = file.log.counters.used,
		.counter_count = file_counters_settle(&file.log.counters, &counter),
		.anchor_time = file.wall_time ? file.start_time : 0,
		.anchor_wall_time = file.wall_time,
	};

	input->has_own_names = true;
	TRY(sink_begin(sink, &info));
	TRY(send_process(&file));
	TRY(explain_samples(&file));
	TRY(send_in_order(&file));
	return sink_finish(sink);
}

static struct error *read_heap(struct reader_input *input, struct heap_choice *choice,
			       struct heap_graph *graph)
{
	CLEANUP(mlpd_heap_deinit) struct mlpd_heap heap = { choice };
	struct reader_input quiet = *input;
	CLEANUP(file_deinit) struct file file = { .input = &quiet, .log.heap = &heap };

	quiet.logger = NULL;
	TRY(read_header(&file));
	TRY(read_buffers(&file));
	if (*file.damage && !heap_choice_was_met(choice) && !file.is_ours)
		return error_create("%s", file.damage);
	/* The names of its classes may be anywhere in the file. */
	if (*file.damage)
		heap_graph_note_shortfall(&heap.builder.graph, "%s", file.damage);
	heap.builder.graph.pid = file.pid;
	if (file.wall_time)
		heap.builder.graph.wall_time =
			file.wall_time + (file.is_ours ? 0 : heap.start_time - file.start_time);
	return mlpd_heap_finish(&heap, &(struct heap_type_namer){ mlpd_type_name, &file.log },
				graph);
}

static bool recognizes(const uint8_t *head, size_t size)
{
	struct cursor cursor = cursor_over(head, size);

	return cursor_u32(&cursor) == MLPD_MAGIC;
}

const struct reader mlpd_reader = {
	.name = "mlpd",
	.recognizes = recognizes,
	.read = read_mlpd,
	.read_heap = read_heap,
};
