#include "pipeline/requests/stage.h"

#include "pipeline/requests/process.h"

#define MAX_UNREAD_FILES 1024
/* It doubles each time, up to about 16 s. */
#define FIRST_RETRY_INTERVAL (MILLISECOND / 4)
#define MAX_RETRY_DOUBLINGS 16
/* By then a loader has long mapped the C library. */
#define RETRIES_BEFORE_NOTICE 10

/* /proc showed at `time` that the process had ended. The stream may still hold its samples. */
struct ended_process {
	int pid;
	uint64_t time;
};

struct requests_stage {
	struct sink sink;
	struct requests_options options;
	struct label_sources sources;
	struct hash_map processes; /* by pid: only those with sources, or with unread files */
	bool has_guesses;          /* installed */
	VECTOR(struct ended_process) ended;
	struct label_list list;
	struct buffer labels;
};

static void forget_process(struct requests_stage *stage, int pid)
{
	labelled_process_destroy(hash_map_remove(&stage->processes, pid), stage->options.walkers);
}

/* NULL if memory ran out. */
static struct labelled_process *get_process(struct requests_stage *stage, const struct event *event)
{
	struct labelled_process *process = hash_map_get(&stage->processes, event->pid);

	if (process)
		return process;
	process = labelled_process_create(
		targets_acquire(stage->options.targets, event->pid, event->time));
	if (process && !hash_map_put(&stage->processes, event->pid, process))
		labelled_process_destroy(take(process), stage->options.walkers);
	return process;
}

static struct error *note_unread(struct labelled_process *process, uint64_t address)
{
	TRY_ALLOC(process);
	vector_for_each(unread, &process->unread) {
		if (*unread == address)
			return NULL;
	}
	TRY_ALLOC(process->unread.count == MAX_UNREAD_FILES ||
		  vector_push(&process->unread, address));
	return NULL;
}

static struct error *examine_mapping(struct requests_stage *stage, const struct event *event,
				     uint64_t address)
{
	struct symbolizer *symbolizer = stage->options.symbolizer;
	const struct mapping *mapping =
		symbolizer_find_mapping(symbolizer, event->pid, event->time, address);
	struct label_source source;

	if (!mapping || mapping->module->kind != MODULE_NATIVE || mapping->module->path[0] != '/')
		return NULL;
	struct target *target = targets_acquire(stage->options.targets, event->pid, event->time);

	TRY_ALLOC(target);
	bool is_known = label_sources_find(&stage->sources, symbolizer, target, mapping, &source);

	target_release(target);
	if (!is_known)
		return note_unread(get_process(stage, event), address);
	struct labelled_process *process = hash_map_get(&stage->processes, event->pid);

	if (process)
		labelled_process_drop_replaced(process, mapping);
	if (label_source_is_empty(&source))
		return NULL;
	TRY_ALLOC(process = get_process(stage, event));
	labelled_process_add_source(process, &source);
	process->retry_time = process->retry_count = 0;
	return NULL;
}

static struct error *note_mapping(struct requests_stage *stage, const struct event *event)
{
	TRY(examine_mapping(stage, event, event->mapping.start));

	struct labelled_process *process = hash_map_get(&stage->processes, event->pid);

	if (process && process->is_outdated)
		labelled_process_install(process, stage->options.walkers);
	return NULL;
}

static void explain_missing_walker(struct labelled_process *process)
{
	struct target *target = process->target;

	if (!target_is_alive(target))
		return;
	if (process->lacks_room)
		target_report(target,
			      target_error_create(0, "its spans and labels are not read, as the "
						     "kernel's table of walkers is full"));
	else if (target_open_memory(target))
		target_report(target,
			      target_error_create(0, "its spans are not read, as reading its "
						     "memory takes root or CAP_SYS_PTRACE"));
	else
		target_report(target, target_error_create(0, "its spans are not read, as its C "
							     "library is neither glibc nor musl"));
}

/* Only while the process is being sampled, and less and less often. */
static struct error *retry(struct requests_stage *stage, struct labelled_process *process,
			   const struct event *event)
{
	if ((!process->unread.count && !process->is_outdated) || event->time < process->retry_time)
		return NULL;
	CLEANUP(vector_deinit) u64_vector unread = process->unread;

	process->unread = (u64_vector){};
	process->retry_time = event->time + (FIRST_RETRY_INTERVAL << min_u64(process->retry_count++,
									     MAX_RETRY_DOUBLINGS));
	vector_for_each(address, &unread)
		TRY(examine_mapping(stage, event, *address));
	if (process->is_outdated)
		labelled_process_install(process, stage->options.walkers);
	if (process->is_outdated && process->retry_count > RETRIES_BEFORE_NOTICE)
		explain_missing_walker(process);
	return NULL;
}

/* Each is reported once, and this spares the work of finding that out. */
static bool is_first(struct labelled_process *process, enum label_shortfall shortfall)
{
	bool is_new = !(process->reported & shortfall);

	process->reported |= shortfall;
	return is_new;
}

static void report_shortfalls(const struct label_list *list, struct labelled_process *process)
{
	if (list->is_cut && is_first(process, SHORTFALL_CUT))
		target_report(process->target,
			      target_error_create(0,
						  "some of its labels are cut or left out, as a "
						  "thread can have %d, with keys of %d bytes and "
						  "values of %d, and a span's record %d bytes",
						  THREAD_LABEL_COUNT, LABEL_KEY_LIMIT,
						  THREAD_LABEL_SIZE, WALKER_KEPT_BLOCK));
	if (list->lacks_names && is_first(process, SHORTFALL_NAMES))
		target_report(process->target,
			      target_error_create(
				      0,
				      "some attributes of its spans are left out, as no names for "
				      "their keys could be read from a mapping called OTEL_CTX"));
}

static struct error *label_sample(struct requests_stage *stage, struct event *event)
{
	struct labelled_process *process = hash_map_get(&stage->processes, event->pid);
	struct sample *sample = &event->sample;

	if (!process)
		return NULL;
	TRY(retry(stage, process, event));
	if (process->source_count && !stage->options.walkers && is_first(process, SHORTFALL_NO_BPF))
		target_report(process->target,
			      target_error_create(
				      0, "its spans and labels are not read, as that needs BPF"));
	if (!sample->thread_labels)
		return NULL;
	label_list_clear(&stage->list);
	labelled_process_read(process, event, &stage->list);
	report_shortfalls(&stage->list, process);
	stage->labels.size = 0;
	buffer_append(&stage->labels, sample->labels.bytes, sample->labels.size);
	TRY(label_list_put(&stage->list, &stage->labels));
	sample->labels = (struct label_set){ stage->labels.data, stage->labels.size };
	return NULL;
}

static struct error *note_fork(struct requests_stage *stage, const struct event *event)
{
	const struct labelled_process *parent =
		hash_map_get(&stage->processes, event->fork.parent_pid);

	forget_process(stage, event->pid);
	if (!parent)
		return NULL;
	struct labelled_process *child = get_process(stage, event);

	TRY_ALLOC(child);
	vector_for_each(address, &parent->unread)
		TRY_ALLOC(vector_push(&child->unread, *address));
	labelled_process_inherit(child, parent);
	labelled_process_install(child, stage->options.walkers);
	return NULL;
}

/* The other threads go on after a main() that ends in pthread_exit(). */
static struct error *note_exit(struct requests_stage *stage, const struct event *event)
{
	struct labelled_process *process = hash_map_get(&stage->processes, event->pid);
	struct procfs_stat stat;

	if (!process || (event->tid != event->pid && !process->is_leaderless))
		return NULL;
	process->is_leaderless = true;
	if (!procfs_read_stat(event->pid, &stat) || stat.thread_count <= 1)
		TRY_ALLOC(vector_push(&stage->ended,
				      (struct ended_process){ event->pid, clock_now() }));
	return NULL;
}

static void forget_ended(struct requests_stage *stage, uint64_t time)
{
	size_t kept = 0;

	vector_for_each(ended, &stage->ended) {
		const struct labelled_process *process =
			hash_map_get(&stage->processes, ended->pid);

		if (ended->time > time)
			stage->ended.items[kept++] = *ended;
		else if (process && process->is_leaderless)
			forget_process(stage, ended->pid);
	}
	stage->ended.count = kept;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct requests_stage *stage = container_of(sink, struct requests_stage, sink);

	if (event->kind == EVENT_SAMPLE) {
		TRY(label_sample(stage, event));
		event->sample.thread_labels = NULL;
	} else if (event->kind == EVENT_MAPPING) {
		TRY(note_mapping(stage, event));
	} else if (event->kind == EVENT_FORK && event->pid != event->fork.parent_pid) {
		TRY(note_fork(stage, event));
	} else if (event->kind == EVENT_NAME &&
		   (event->name.is_exec || (event->name.is_rescan && !event->name.keeps_code))) {
		forget_process(stage, event->pid);
	} else if (event->kind == EVENT_EXIT) {
		TRY(note_exit(stage, event));
	} else if (event->kind == EVENT_ROUND) {
		forget_ended(stage, event->time);
	}
	return sink_consume(sink->next, event);
}

static void destroy(struct sink *sink)
{
	struct requests_stage *stage = container_of(sink, struct requests_stage, sink);

	while (stage->processes.count)
		forget_process(stage, (int)stage->processes.entries->key);
	if (stage->has_guesses)
		walker_store_remove(stage->options.walkers, WALKER_LABELS_KEY);
	hash_map_deinit(&stage->processes);
	vector_deinit(&stage->ended);
	label_sources_deinit(&stage->sources);
	label_list_deinit(&stage->list);
	buffer_deinit(&stage->labels);
	free(stage);
}

static bool install_guesses(struct walker_store *store)
{
	struct walker walker = {};

	walker_guess_go_labels(&walker);
	walker_guess_thread_context(&walker);
	walker_link(&walker);
	return walker_store_add(store, WALKER_LABELS_KEY, walker.operations, walker.parameters, 0);
}

struct error *requests_stage_create(const struct requests_options *options, struct sink *next,
				    struct sink **out)
{
	struct requests_stage stage = {
		.sink = SINK(next, .consume = consume, .destroy = destroy),
		.options = *options,
		.has_guesses = options->walkers && install_guesses(options->walkers),
		.list.given = options->labels,
	};

	return sink_create(&stage, sizeof(stage), out);
}
