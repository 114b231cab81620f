#include "pipeline/managed/stage.h"

#include "pipeline/managed/announced.h"
#include "pipeline/managed/code_cache.h"
#include "pipeline/managed/copy_walk.h"
#include "pipeline/managed/executables.h"
#include "pipeline/managed/merge.h"
#include "pipeline/managed/native_frames.h"
#include "runtimes/adapter.h"

struct managed_stage {
	struct sink sink;
	struct sink front;
	struct managed_options options;
	struct known_executables executables;
	struct managed_stack adopted;     /* of the sample at hand */
	struct function_table *functions; /* for each adapter */
	struct hash_map processes;        /* by pid */
	managed_frame_vector frames;
	u64_vector addresses;
	u64_vector described;
	struct buffer labels;
	struct memory heap; /* its target is the last whose stack copy was walked, or NULL */
};

static void forget_process(struct managed_stage *stage, int pid)
{
	struct managed_process *process = hash_map_remove(&stage->processes, pid);

	if (process && process->serial)
		walker_store_remove(stage->options.walkers, pid);
	if (process && process->target == stage->heap.target)
		stage->heap.target = NULL;
	managed_process_destroy(process);
}

/* NULL if memory ran out. */
static struct managed_process *add_process(struct managed_stage *stage, const struct event *event,
					   size_t adapter, uint64_t address)
{
	struct target *target = targets_acquire(stage->options.targets, event->pid, event->time);
	struct managed_process *process = managed_process_create(
		adapters[adapter]->reader, &stage->functions[adapter], target, address);

	if (process && !hash_map_put(&stage->processes, event->pid, process))
		managed_process_destroy(take(process));
	return process;
}

static bool has_operations(const struct managed_process *process)
{
	return process->walker->operations[0].code != WALK_DONE;
}

static void install_walker(struct managed_stage *stage, struct managed_process *process)
{
	const struct walker *walker = process->walker;
	struct target *target = process->target;

	if (!has_operations(process))
		return;
	if (stage->options.walkers)
		process->serial =
			walker_store_add(stage->options.walkers, target->pid, walker->operations,
					 walker->parameters, walker->bias);
	if (!process->serial)
		process->lack = stage->options.walkers ? LACK_OVERLOAD : LACK_NO_BPF;
}

static size_t adapter_of_runtime(enum runtime_id runtime)
{
	for (size_t i = 0; runtime && i < adapter_count; i++) {
		if (runtime_id_find(adapters[i]->name) == runtime)
			return i;
	}
	return adapter_count;
}

/* A runtime may map a part of its own code a second time, and that does not tell where it is. */
static bool is_inside_segment(const struct elf_file *file, const struct mapping *mapping)
{
	vector_for_each(segment, &file->segments) {
		if (mapping->offset > segment->offset &&
		    mapping->offset + (mapping->end - mapping->start) <
			    segment->offset + segment->size)
			return true;
	}
	return false;
}

/* A module's runtime is known once its file has been opened. */
static size_t adapter_of_mapping(struct managed_stage *stage, int pid,
				 const struct mapping *mapping)
{
	const struct elf_file *file =
		symbolizer_module_files(stage->options.symbolizer, pid, mapping->module, false)
			.file;

	return file && is_inside_segment(file, mapping)
		       ? adapter_count
		       : adapter_of_runtime(mapping->module->runtime);
}

/* New code always takes a stack copy at first, so only those need to be looked at. */
static struct error *recognize(struct managed_stage *stage, const struct event *event,
			       struct managed_process **process)
{
	const struct sample *sample = &event->sample;
	const struct mapping *mapping = NULL;

	for (uint32_t i = sample->kernel_depth; sample->copy && i < sample->depth; i++) {
		uint64_t address = sample->addresses[i];

		if (mapping && address >= mapping->start && address < mapping->end)
			continue;
		mapping = symbolizer_find_mapping(stage->options.symbolizer, event->pid,
						  event->time, address);
		if (!mapping || mapping->module->kind != MODULE_NATIVE)
			continue;
		size_t adapter = adapter_of_mapping(stage, event->pid, mapping);

		if (adapter < adapter_count) {
			TRY_ALLOC(*process = add_process(stage, event, adapter, address));
			break;
		}
	}
	return NULL;
}

/* No stack copy holds the heap, or a witness, so the walker should be there before a sample. */
static struct error *open_early(struct managed_stage *stage, struct managed_process *process,
				uint64_t time)
{
	TRY_ALLOC(process);
	if (!stage->options.walkers)
		return NULL;
	TRY(managed_process_open(process, time));
	process->retry_time = 0;
	if (process->walker)
		install_walker(stage, process);
	return NULL;
}

/* Of the process's executable, or 0. */
static uint64_t find_entry_point(struct managed_stage *stage, const struct event *event)
{
	struct target *target = targets_acquire(stage->options.targets, event->pid, event->time);
	CLEANUP(buffer_deinit) struct buffer vector = {};
	bool is_read = target && target_read_proc(target, "auxv", &vector);
	struct cursor entries = cursor_over(vector.data, is_read ? vector.size : 0);

	target_release(target);
	while (cursor_remaining(&entries)) {
		uint64_t type = cursor_u64(&entries);
		uint64_t value = cursor_u64(&entries);

		if (type == AT_ENTRY)
			return value;
	}
	return 0;
}

/* Java, .NET and Node: without a reader, even their native stacks are cut. */
static bool needs_its_reader(const struct adapter *adapter)
{
	return !adapter->may_be_replaced && !adapter->reader->is_seldom_needed;
}

/* A process has one reader. An interpreter's gives way to that of a runtime which it hosts. */
static bool may_take_process(struct managed_stage *stage, int pid, const struct adapter *adapter)
{
	const struct managed_process *present = hash_map_get(&stage->processes, pid);

	return !present || (needs_its_reader(adapter) &&
			    adapters[present->functions - stage->functions]->may_be_replaced);
}

/* The stacks of a hot JIT loop may never reach the runtime's own code. */
static struct error *recognize_mapping(struct managed_stage *stage, const struct event *event)
{
	for (size_t i = 0; i < adapter_count; i++) {
		if (!adapters[i]->reader || !adapters[i]->recognize ||
		    !adapters[i]->recognize(&event->mapping) ||
		    !may_take_process(stage, event->pid, adapters[i]))
			continue;
		struct symbolizer *symbolizer = stage->options.symbolizer;
		uint64_t address = event->mapping.start;
		const struct mapping *mapping =
			symbolizer_find_mapping(symbolizer, event->pid, event->time, address);

		/* A runtime that is known only by its generated code is linked into the program. */
		if (mapping && mapping->module->kind == MODULE_JIT) {
			address = find_entry_point(stage, event);
			mapping = symbolizer_find_mapping(symbolizer, event->pid, event->time,
							  address);
		}
		if (!mapping || mapping->module->kind != MODULE_NATIVE)
			continue;
		/* A file that is still being fetched is judged by its name. */
		if (adapter_of_mapping(stage, event->pid, mapping) != i &&
		    !(mapping->module->unnamed_cause == UNNAMED_NOT_READ &&
		      needs_its_reader(adapters[i])))
			continue;
		forget_process(stage, event->pid);
		TRY(open_early(stage, add_process(stage, event, i, address), event->time));
	}
	return NULL;
}

/* While a runtime starts, the kernel has rules for its own library, but no walker yet. */
static bool kernel_may_have_passed_frames(const struct managed_process *process,
					  const struct sample *sample)
{
	for (uint32_t i = sample->kernel_depth; i < min_u64(sample->cached_depth, sample->depth);
	     i++) {
		if (!process->reader->code || range_map_find(&process->code, sample->addresses[i]))
			return true;
	}
	return false;
}

/* All the samples of a round were taken before any is walked, so they can share what is read. */
static struct memory *heap_of(struct managed_stage *stage, const struct managed_process *process)
{
	if (stage->heap.target != process->target)
		memory_start_caching(&stage->heap);
	stage->heap.target = process->target;
	return &stage->heap;
}

/* False if the sample has no frames from this process's walker. */
static bool gather_frames(struct managed_stage *stage, struct managed_process *process,
			  struct event *event, struct managed_stack *managed)
{
	struct sample *sample = &event->sample;
	bool is_ours = sample->managed && sample->managed->serial == process->serial;

	*managed = is_ours ? *sample->managed : (struct managed_stack){ .is_whole = true };
	if (process->reader->only_witnesses)
		*managed = (struct managed_stack){ .is_whole = true };
	if (!has_operations(process) || process->reader->only_witnesses)
		return true;
	bool continues = sample->copy && managed->is_whole &&
			 (process->reader->follows_native_frames || sample->copy->waiting);
	uint32_t first_late = managed->count;

	if (continues ? (!is_ours && kernel_may_have_passed_frames(process, sample)) ||
				!share_has_time(&process->target->share)
		      : !is_ours)
		return false;
	if (!continues && !process->reader->code && !process->reader->place_calls)
		return true;
	stage->frames.count = 0;
	for (uint32_t i = 0; i < managed->count; i++)
		managed->is_whole &= vector_push(&stage->frames, managed->frames[i]);
	if (continues) {
		share_begin_work(&process->target->share);
		managed->is_whole &= walk_stack_copy(process->walker, sample,
						     heap_of(stage, process), &stage->frames);
		share_end_work(&process->target->share);
	}
	managed->frames = stage->frames.items;
	managed->count = apply_witnesses(process, event, stage->frames.items, stage->frames.count,
					 min_u64(first_late, stage->frames.count));
	/* From here on, this walk stands for the one that the kernel makes of other samples. */
	if (sample->copy && sample->copy->waiting) {
		stage->adopted = *managed;
		stage->adopted.serial = process->serial;
		sample->managed = &stage->adopted;
	}
	if (process->reader->place_calls)
		process->reader->place_calls(process->state, sample, stage->frames.items,
					     managed->count);
	return true;
}

/* The known process of a sample, or NULL. */
static struct managed_process *process_of(struct managed_stage *stage, const struct event *event)
{
	struct managed_process *process = hash_map_get(&stage->processes, event->pid);

	if (!process || !process->image || process->image == event->sample.image)
		return process;
	forget_process(stage, event->pid);
	return NULL;
}

static struct error *open_process(struct managed_stage *stage, struct managed_process *process,
				  const struct event *event)
{
	process->image = event->sample.image;
	if (process->walker)
		return NULL;
	if (process->reader->code && !process->generated_time &&
	    has_generated_frames(process, event))
		process->generated_time = event->time;
	TRY(managed_process_open(process, event->time));
	if (process->walker)
		install_walker(stage, process);
	return NULL;
}

static void note_lack(struct managed_process *process, struct event *event)
{
	struct sample *sample = &event->sample;

	/* A runtime that has yet to start has no frames to miss. */
	if (!process->walker && process->retry_time != UINT64_MAX)
		return;
	process->has_own_names = process->has_own_names || has_announced_frames(process, event);
	if (process->has_own_names)
		return;
	sample->flags |= SAMPLE_LACKS_MANAGED;
	if (sample->managed && sample->managed->serial == process->serial)
		sample->lack = LACK_WALK_FAILED;
	else if (process->walker && process->reader->follows_native_frames && sample->copy &&
		 process->lack == LACK_NO_BPF)
		sample->lack =
			share_has_time(&process->target->share) ? LACK_WALK_FAILED : LACK_OVERLOAD;
	else
		sample->lack = process->lack;
}

/* For a fork that the stream did not tell of: the process whose walker took its sample, or NULL. */
static const struct managed_process *find_parent(struct managed_stage *stage,
						 const struct event *event)
{
	struct symbolizer *symbolizer = stage->options.symbolizer;

	hash_map_for_each(entry, &stage->processes) {
		const struct managed_process *parent = entry->pointer;

		if (parent->serial != event->sample.managed->serial || parent->reader->close)
			continue;
		const struct mapping *ours = symbolizer_find_mapping(symbolizer, event->pid,
								     event->time, parent->address);
		const struct mapping *theirs = symbolizer_find_mapping(
			symbolizer, parent->target->pid, event->time, parent->address);

		return ours && theirs && ours->module == theirs->module &&
				       ours->start - ours->offset == theirs->start - theirs->offset
			       ? parent
			       : NULL;
	}
	return NULL;
}

/* Gives `*process` the walker that took the sample if it has none, or sets it to NULL. */
static struct error *follow_walker(struct managed_stage *stage, const struct event *event,
				   struct managed_process **process)
{
	const struct managed_stack *managed = event->sample.managed;
	const struct known_executable *known = known_executables_find(&stage->executables, event);
	const struct managed_process *parent = known ? NULL : find_parent(stage, event);

	if (!known && !parent) {
		*process = NULL;
		return NULL;
	}
	const struct function_table *functions = known ? known->functions : parent->functions;
	const struct walker *walker = known ? &known->walker : parent->walker;
	uint64_t bias = known ? managed->bias : walker->bias;
	uint64_t address = (known ? known->address : parent->address) - walker->bias + bias;

	if (!*process)
		TRY_ALLOC(*process =
				  add_process(stage, event, functions - stage->functions, address));
	if ((*process)->functions != functions) {
		*process = NULL;
		return NULL;
	}
	(*process)->earlier_serial = managed->serial;
	if ((*process)->walker)
		return NULL;
	TRY(managed_process_inherit(*process, walker, known ? known->state : parent->state, bias));
	install_walker(stage, *process);
	return NULL;
}

/* Makes a sample that its parent's or its executable's walker took look like the process's own. */
static struct error *adopt_sample(struct managed_stage *stage, struct event *event)
{
	struct managed_process *process = process_of(stage, event);
	const struct managed_stack *managed = event->sample.managed;

	if (process && process->serial == managed->serial)
		return known_executables_add(&stage->executables, stage->options.walkers, process,
					     event);
	if (!process || process->earlier_serial != managed->serial)
		TRY(follow_walker(stage, event, &process));
	if (!process || process->walker->bias != managed->bias)
		return NULL;
	stage->adopted = *managed;
	stage->adopted.serial = process->serial;
	event->sample.managed = &stage->adopted;
	return NULL;
}

static struct error *label_type(struct managed_stage *stage, struct managed_process *process,
				struct sample *sample)
{
	const char *name = managed_process_type_name(process, sample->detail->type);

	TRY(label_set_put(&stage->labels, (struct label){ TYPE_LABEL, name }));
	sample->labels = (struct label_set){ stage->labels.data, stage->labels.size };
	return NULL;
}

static struct error *add_frames(struct managed_stage *stage, struct event *event)
{
	struct sample *sample = &event->sample;
	struct managed_process *process = process_of(stage, event);
	struct managed_stack managed;

	if (!process)
		TRY(recognize(stage, event, &process));
	if (!process || sample->depth == sample->kernel_depth)
		return NULL;
	sample->runtime = runtime_id_find(process->functions->runtime);
	TRY(open_process(stage, process, event));
	if (sample->detail && sample->detail->type && sample->detail->action != PROBE_THROW)
		TRY(label_type(stage, process, sample));
	if (!process->walker || !gather_frames(stage, process, event, &managed) ||
	    (!managed.count && (!managed.is_whole || has_evaluator(process, sample)))) {
		note_lack(process, event);
	} else if (managed.count && process->reader->describes_native_frames) {
		TRY(replace_native_frames(process, &managed, sample, &stage->addresses));
	} else if (managed.count) {
		TRY(merge_frames(process, &managed, sample, &stage->addresses));
		drop_repeated_frames(process, event, &stage->addresses);
	}
	TRY(code_cache_describe_frames(process, event, &stage->described));
	if (sample->depth - sample->kernel_depth > stage->options.max_stack) {
		sample->depth = sample->kernel_depth + stage->options.max_stack;
		sample->truncation = TRUNCATION_DEPTH;
	}
	return NULL;
}

/* A child gets its walker at once, so that a server's workers have it at their first sample. */
static struct error *note_fork(struct managed_stage *stage, const struct event *event)
{
	if (event->pid == event->fork.parent_pid)
		return NULL;
	forget_process(stage, event->pid);

	const struct managed_process *parent =
		hash_map_get(&stage->processes, event->fork.parent_pid);

	if (!parent || !parent->serial || parent->reader->close)
		return NULL;
	struct managed_process *child =
		add_process(stage, event, parent->functions - stage->functions, parent->address);

	TRY_ALLOC(child);
	TRY(managed_process_inherit(child, parent->walker, parent->state, parent->walker->bias));
	child->earlier_serial = parent->serial;
	install_walker(stage, child);
	return NULL;
}

static void note_exit(struct managed_stage *stage, const struct event *event)
{
	const struct managed_process *process = hash_map_get(&stage->processes, event->pid);

	if (process && process->reader->code && event->time < process->target->first_time + SECOND)
		stage->options.targets->early_exit_time = event->time;
	forget_process(stage, event->pid);
}

static struct error *managed_consume(struct sink *sink, struct event *event)
{
	struct managed_stage *stage = container_of(sink, struct managed_stage, sink);

	if (event->kind == EVENT_SAMPLE)
		TRY(add_frames(stage, event));
	else if (event->kind == EVENT_ROUND)
		stage->heap.target = NULL;
	else if (event->kind == EVENT_FORK)
		TRY(note_fork(stage, event));
	else if (event->kind == EVENT_NAME &&
		 (event->name.is_exec || (event->name.is_rescan && !event->name.keeps_code)))
		forget_process(stage, event->pid);
	else if (event->kind == EVENT_EXIT && event->tid == event->pid)
		note_exit(stage, event);
	return sink_consume(sink->next, event);
}

static struct error *front_consume(struct sink *sink, struct event *event)
{
	struct managed_stage *stage = container_of(sink, struct managed_stage, front);
	struct unwinder *unwinder = stage->options.unwinder;
	struct code_search search = { .event = event, .next = sink->next, .unwinder = unwinder };
	struct managed_process *process;

	if (event->kind == EVENT_MAPPING)
		TRY(recognize_mapping(stage, event));
	if ((event->kind == EVENT_CODE_LOAD || event->kind == EVENT_CODE_UNLOAD) &&
	    (process = hash_map_get(&stage->processes, event->pid)))
		code_cache_note_change(process, event);
	if (event->kind == EVENT_SAMPLE && event->sample.managed)
		TRY(adopt_sample(stage, event));
	if (event->kind == EVENT_SAMPLE && (process = process_of(stage, event)) &&
	    process->reader->code) {
		search.process = process;
		TRY(open_process(stage, process, event));
		if (process->walker) {
			TRY(code_search_start(&search));
			unwinder->finder = &search.finder;
		}
	}
	struct error *error = sink_consume(sink->next, event);

	unwinder->finder = NULL;
	return error;
}

struct sink *managed_stage_front(struct sink *sink)
{
	return &container_of(sink, struct managed_stage, sink)->front;
}

static void managed_destroy(struct sink *sink)
{
	struct managed_stage *stage = container_of(sink, struct managed_stage, sink);

	while (stage->processes.count)
		forget_process(stage, (int)stage->processes.entries->key);
	known_executables_deinit(&stage->executables, stage->options.walkers);
	for (size_t i = 0; i < adapter_count; i++)
		function_table_deinit(&stage->functions[i]);
	hash_map_deinit(&stage->processes);
	vector_deinit(&stage->frames);
	vector_deinit(&stage->addresses);
	vector_deinit(&stage->described);
	buffer_deinit(&stage->labels);
	memory_stop_caching(&stage->heap);
	free(stage->functions);
	free(stage);
}

struct error *managed_stage_create(const struct managed_options *options, struct sink *next,
				   struct sink **out)
{
	cleanup_free struct function_table *functions = calloc(adapter_count, sizeof(*functions));
	struct managed_stage stage = {
		.sink = SINK(next, .consume = managed_consume, .destroy = managed_destroy),
		.front = SINK(NULL, .consume = front_consume),
		.options = *options,
		.functions = functions,
	};

	TRY_ALLOC(functions);
	for (size_t i = 0; i < adapter_count; i++)
		functions[i] = function_table_for(options->symbolizer, adapters[i]->name, i);
	TRY(sink_create(&stage, sizeof(stage), out));
	functions = NULL;
	return NULL;
}
