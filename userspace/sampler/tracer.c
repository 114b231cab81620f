#include "sampler/tracer.h"

#include <errno.h>

#include "common/hash_map.h"
#include "common/text.h"
#include "sampler/uprobe.h"
#include "stream/trace_format.h"
#include "target/procfs.h"

#define MAX_PROBED_PROCESSES 256
#define EVERY_PROCESS (-1)

struct probed_process {
	int thread; /* the kernel ties the probes to this one, though all hit them */
	int_vector links;
};

struct tracer {
	const struct plan *plan;
	struct program *program;
	uint32_t first_sites[MAX_COUNTERS];
	int_vector links;          /* those that are not for one process */
	struct hash_map processes; /* by pid */
	size_t late_count;         /* of processes that ran without probes for a while */
};

/* The string that the argument "filename" points at is the field "__filename_val". */
static uint16_t string_source(const struct trace_format *format, const char *text,
			      const struct trace_field *string)
{
	char name[2 * sizeof(string->name)];

	/* A buffer's bytes are the program's data, which is not recorded. */
	snprintf(name, sizeof(name), "__get_str(%s)", string->name);
	if (!strstr(text, name))
		return 0;
	vector_for_each(field, &format->fields) {
		snprintf(name, sizeof(name), "__%s_val", field->name);
		if (strcmp(name, string->name) == 0)
			return field->offset;
	}
	return 0;
}

static struct error *describe_tracepoint(const struct counter_info *info, struct trace_site *site)
{
	CLEANUP(trace_format_deinit) struct trace_format format = {};

	TRY(trace_format_init(&format, info->trace_format));
	site->fixed_size = format.fixed_size;
	site->is_system_call = strcmp(info->trace_system, "syscalls") == 0;
	/* A system call's kernel frames are only those of the tracing itself. */
	site->wants_kernel_stack &= !site->is_system_call;
	vector_for_each(field, &format.fields) {
		/* These have a __perf_count() (include/trace/events/sched.h). */
		if (text_starts_with(info->trace_format, "name: sched_stat_") &&
		    (!strcmp(field->name, "runtime") || !strcmp(field->name, "delay")))
			site->weight_offset = field->offset;
		if (field->place == PLACE_FIXED)
			continue;
		if (site->variable_count == TRACE_VARIABLE_FIELDS)
			return error_create("it has more than %d fields of varying size",
					    TRACE_VARIABLE_FIELDS);
		site->variable_fields[site->variable_count++] = (struct trace_variable_field){
			field->offset,
			field->place == PLACE_FROM_FIELD ? field->offset + field->size : 0,
			site->is_system_call ? string_source(&format, info->trace_format, field) : 0
		};
	}
	return format.fixed_size < TRACE_RAW_LIMIT
		       ? NULL
		       : error_create("its fields take %d bytes or more", TRACE_RAW_LIMIT);
}

static struct error *describe_sites(struct tracer *tracer, uint32_t counter, uint32_t *count)
{
	const struct counter_request *request = &tracer->plan->counters.requests.items[counter];
	const struct counter_info *info = &request->info;
	struct trace_site site = {
		.period = info->attr.sample_period,
		.id = info->attr.config,
		.counter = counter,
		.has_returned = request->probe == PROBE_KIND_USER_RETURN,
		.wants_kernel_stack = !info->attr.exclude_kernel &&
				      (!request->probe || probe_is_in_kernel(request->probe)),
	};

	tracer->first_sites[counter] = *count;
	if (*count + max_u64(request->place_count, 1) > TRACE_SITES)
		return error_create("a recording has at most %d probed places", TRACE_SITES);
	if (!request->probe)
		return describe_tracepoint(info, &site)
			       ?: program_set_trace_site(tracer->program, (*count)++, &site);
	for (const struct probe_place *place = request->places;
	     place < request->places + request->place_count; place++) {
		memcpy(site.arguments, place->arguments, sizeof(site.arguments));
		for (site.argument_count = 0; place->known >> site.argument_count;)
			site.argument_count++;
		TRY(program_set_trace_site(tracer->program, (*count)++, &site));
	}
	return NULL;
}

static struct error *open_site(const struct counter_request *request, uint32_t index, int pid,
			       int *fd)
{
	if (request->probe)
		return probe_open(request->probe, &request->places[index], pid, fd);
	/* The program runs on every CPU, also while the event itself is off. */
	*fd = open_perf_event((struct perf_event_attr){ .disabled = 1 }, request->encodings, 0, -1,
			      -1, 0);
	return *fd < 0 ? error_from_errno(errno, "the kernel refused the tracepoint") : NULL;
}

static struct error *attach(struct tracer *tracer, uint32_t counter, int pid, int thread,
			    int_vector *links)
{
	const struct counter_request *request = &tracer->plan->counters.requests.items[counter];

	for (uint32_t i = 0; i < max_u64(request->place_count, 1); i++) {
		cleanup_close int fd = -1;

		TRY_ALLOC(vector_reserve(links, links->count + 1));
		TRY(open_site(request, i, thread, &fd));
		TRY(program_attach_trace(
			tracer->program, request->probe,
			trace_cookie(tracer->first_sites[counter] + i, pid < 0 ? 0 : pid), fd,
			&links->items[links->count]));
		links->count++;
	}
	return NULL;
}

static bool is_for_each_process(const struct tracer *tracer, const struct counter_request *request)
{
	return request->probe && !probe_is_in_kernel(request->probe) &&
	       selection_has_tasks(&tracer->plan->options->selection);
}

/* 0 if the process has gone. */
static int live_thread_of(int pid)
{
	CLEANUP(vector_deinit) int_vector threads = {};

	error_destroy(procfs_list_threads(pid, &threads));
	vector_for_each(tid, &threads) {
		if (procfs_thread_is_alive(*tid))
			return *tid;
	}
	return 0;
}

static struct error *add_process(struct tracer *tracer, int pid)
{
	const counter_request_vector *requests = &tracer->plan->counters.requests;

	for (uint32_t i = 0; pid && i < requests->count; i++) {
		if (!is_for_each_process(tracer, &requests->items[i]))
			continue;
		struct hash_entry *entry = hash_map_insert(&tracer->processes, pid);

		TRY_ALLOC(entry &&
			  (entry->pointer =
				   entry->pointer ?: calloc(1, sizeof(struct probed_process))));
		struct probed_process *process = entry->pointer;

		process->thread = process->thread ?: live_thread_of(pid) ?: pid;
		struct error *error = attach(tracer, i, pid, process->thread, &process->links);

		if (error)
			return error_wrap(error, "cannot sample %s", requests->items[i].info.name);
	}
	return NULL;
}

static void remove_process(struct tracer *tracer, int pid)
{
	cleanup_free struct probed_process *process = hash_map_remove(&tracer->processes, pid);

	if (process)
		uprobes_remove(&process->links);
}

struct error *tracer_create(const struct plan *plan, struct program *program, struct tracer **out)
{
	const struct selection *selection = &plan->options->selection;
	OWNED(tracer) tracer = calloc(1, sizeof(*tracer));
	uint32_t site_count = 0;

	TRY_ALLOC(tracer);
	tracer->plan = plan;
	tracer->program = program;
	for (uint32_t i = 0; i < plan->counters.requests.count; i++) {
		const struct counter_request *request = &plan->counters.requests.items[i];
		struct error *error =
			request->info.trace_format ? describe_sites(tracer, i, &site_count) : NULL;

		if (!error && request->info.trace_format && !is_for_each_process(tracer, request))
			error = attach(tracer, i, EVERY_PROCESS, EVERY_PROCESS, &tracer->links);
		if (error)
			return error_wrap(error, "cannot sample %s", request->info.name);
	}
	TRY(add_process(tracer, selection->launched_pid));
	vector_for_each(pid, &selection->pids)
		TRY(add_process(tracer, *pid));
	vector_for_each(tid, &selection->tids) {
		if (!hash_map_find(&tracer->processes, procfs_process_of(*tid)))
			TRY(add_process(tracer, procfs_process_of(*tid)));
	}
	*out = take(tracer);
	return NULL;
}

void tracer_destroy(struct tracer *tracer)
{
	if (!tracer)
		return;
	hash_map_for_each(entry, &tracer->processes) {
		if (entry->pointer)
			uprobes_remove(&((struct probed_process *)entry->pointer)->links);
	}
	hash_map_free_all(&tracer->processes);
	uprobes_remove(&tracer->links);
	free(tracer);
}

struct error *tracer_follow(struct tracer *tracer, const struct event *event)
{
	if (event->kind != EVENT_FORK && event->kind != EVENT_EXIT)
		return NULL;
	const struct probed_process *process = hash_map_get(&tracer->processes, event->pid);
	bool loses_probes = event->kind == EVENT_EXIT && process && process->thread == event->tid;
	bool is_child = event->kind == EVENT_FORK && event->pid == event->tid &&
			!tracer->plan->options->selection.tids.count &&
			hash_map_find(&tracer->processes, event->fork.parent_pid);

	if (loses_probes || is_child)
		remove_process(tracer, event->pid);
	if (!is_child && !(loses_probes && live_thread_of(event->pid)))
		return NULL;
	tracer->late_count++;

	/* One that has gone keeps its entry, so that its own children are followed. */
	OWNED(error)
	error = tracer->processes.count < MAX_PROBED_PROCESSES ? add_process(tracer, event->pid)
							       : NULL;

	return error && error->code == ENOMEM ? take(error) : NULL;
}

struct error *tracer_report(const struct tracer *tracer, uint64_t time, struct sink *sink)
{
	if (!tracer->late_count)
		return NULL;
	return sink_notice(
		sink, time, 0,
		"%zu process%s ran without probes for a moment, after a fork or the first thread's "
		"exit, so calls may be missing; for all of them, record with -a or -G",
		tracer->late_count, tracer->late_count == 1 ? "" : "es");
}
