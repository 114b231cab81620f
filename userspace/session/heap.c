#include "session/heap.h"

#include <errno.h>
#include <sys/sysmacros.h>

#include "common/clock.h"
#include "formats/reader.h"
#include "pipeline/pipeline.h"
#include "runtimes/adapter.h"
#include "runtimes/dotnet/snapshot.h"
#include "runtimes/mono/snapshot.h"
#include "symbolizer/elf/native_aot.h"
#include "target/open.h"

#define FIRST_TYPE_ADDRESS 0x10000

struct aot_types {
	struct symbolizer *symbolizer;
	struct buffer *name;
	int pid;
};

static const char *name_aot_type(const void *context, uint64_t type)
{
	const struct aot_types *types = context;

	types->name->size = 0;
	return symbolizer_name_variable(types->symbolizer, types->pid, clock_now(), type,
					types->name)
		       ? (const char *)types->name->data
		       : NULL;
}

/* The first code that a process maps is its program's. */
static struct error *take_from_aot(struct targets *targets, struct target *target,
				   uint64_t buffer_size, struct heap_graph *graph)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(target->pid, true);
	CLEANUP(buffer_deinit) struct buffer name = {};
	OWNED(symbolizer) symbolizer = NULL;
	struct procfs_mapping code;

	TRY(symbolizer_create(&(struct symbolizer_options){ .is_live = true, .targets = targets },
			      &symbolizer));
	if (procfs_maps_next(&maps, &code))
		TRY(symbolizer_map(symbolizer, target->pid, clock_now(),
				   &(struct mapping_info){ code.start,
							   code.end - code.start,
							   code.offset,
							   code.path,
							   {},
							   major(code.device),
							   minor(code.device),
							   code.inode }));
	struct aot_types types = { symbolizer, &name, target->pid };

	return dotnet_take_snapshot(target, buffer_size,
				    &(struct heap_type_namer){ name_aot_type, &types }, graph);
}

static bool is_ahead_of_time(struct target *target)
{
	struct target_file opened = { -1 };

	target_error_destroy(target_open_link(target, "exe", NULL, &opened));
	OWNED(elf_file) file = elf_file_from_fd(opened.fd);

	return file && native_aot_is_program(file);
}

static struct error *find_runtime(int pid, enum runtime_id *runtime)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, true);

	if (!maps.file)
		return error_from_errno(errno, "run as root or as its user to read its mappings");
	*runtime = adapters_runtime_with_events(&maps);
	if (*runtime != RUNTIME_ID_NONE)
		return NULL;
	return error_create("it runs neither .NET nor Mono; to find a leak in native code, use "
			    "'mixprof record -e alloc' and 'mixprof report --live'");
}

static struct error *take_from(struct targets *targets, struct target *target, uint64_t buffer_size,
			       const struct logger *logger, struct heap_graph *graph)
{
	enum runtime_id runtime = RUNTIME_ID_NONE;
	char name[sizeof(graph->process)] = "";

	target_identify(target);
	if (!is_ahead_of_time(target))
		TRY(find_runtime(target->pid, &runtime));
	file_read_line(name, sizeof(name), "/proc/%d/comm", target->pid);
	log_warning(logger,
		    "asking %s (pid %d) for its heap, which pauses it for a full collection", name,
		    target->pid);
	TRY(runtime == RUNTIME_ID_MONO     ? mono_take_snapshot(target, graph)
	    : runtime == RUNTIME_ID_DOTNET ? dotnet_take_snapshot(target, buffer_size, NULL, graph)
					   : take_from_aot(targets, target, buffer_size, graph));
	memcpy(graph->process, name, sizeof(name));
	graph->pid = target->pid;
	return NULL;
}

struct error *heap_take(int pid, uint64_t buffer_size, const struct logger *logger,
			struct heap_graph *graph)
{
	OWNED(targets) targets = NULL;

	if (procfs_process_of(pid) != pid)
		return error_create("there is no process %d; check the pid with ps", pid);
	TRY(targets_create(0, &targets));

	struct target *target = targets_acquire(targets, pid, clock_now());

	TRY_ALLOC(target);
	struct error *error = take_from(targets, target, buffer_size, logger, graph);

	target_release(target);
	return error ? error_wrap(error, "cannot get the heap of pid %d", pid) : NULL;
}

struct error *heap_take_remote(const struct port_options *options, uint64_t delay,
			       uint64_t buffer_size, struct heap_graph *graph)
{
	OWNED(port) port = NULL;

	TRY(port_create(options, &port));
	log_warning(options->logger,
		    "a runtime has connected; after %g s, or on Ctrl-C, it will be paused for a "
		    "full collection",
		    (double)delay / SECOND);

	OWNED(error) error = client_resume(port_client(port));

	for (uint64_t end = clock_now() + delay;
	     !error && clock_now() < end && !options->interruptions(); port_serve(port))
		nanosleep(&(struct timespec){ .tv_nsec = 20 * MILLISECOND }, NULL);
	port_begin_last_step(port);
	error = error ?: dotnet_take_snapshot_over(port_client(port), buffer_size, graph);
	snprintf(graph->process, sizeof(graph->process), "dotnet");
	return error ? error_create("cannot get the runtime's heap: %s",
				    port_fault(port) ?: error->message)
		     : NULL;
}

struct error *heap_read(const char *path, uint32_t number, const struct logger *logger,
			struct heap_graph *graph)
{
	struct reader_input input = { .logger = logger };
	struct heap_choice choice = { number };
	const struct reader *reader;
	struct error *error = reader_open(path, &input, &reader);
	cleanup_close int fd = input.fd;

	TRY(error);
	if (reader->read_heap && (error = reader->read_heap(&input, &choice, graph)))
		return error_wrap(error, "%s", input.path);
	if (!choice.count)
		return error_create(
			"%s holds no heap snapshot; take one with 'mixprof heap -p PID'",
			input.path);
	if (!heap_choice_was_met(&choice))
		return error_create("%s has no snapshot %u; it holds %u", input.path, number,
				    choice.count);
	if (choice.count > 1 && !number)
		log_warning(logger,
			    "%s holds %u snapshots; this is the last, and --snapshot picks another",
			    input.path, choice.count);
	return NULL;
}

static struct error *send(struct sink *sink, const struct heap_graph *graph, struct event event)
{
	event.pid = event.tid = graph->pid ?: 1;
	event.cpu = UNKNOWN_CPU;
	event.time = 1;
	return sink_consume(sink, &event);
}

/* A path's last step is made-up code at an address of its own. Equal names become one function. */
static struct error *send_paths(struct sink *sink, const struct heap_graph *graph,
				const heap_path_vector *paths)
{
	TRY(send(sink, graph,
		 (struct event){ EVENT_NAME,
				 .name = { *graph->process ? graph->process : "heap", true } }));
	TRY(send(sink, graph,
		 (struct event){ EVENT_MAPPING,
				 .mapping = { .size = INT64_MAX, .path = "//anon" } }));
	for (size_t i = 1; i < paths->count; i++)
		TRY(send(sink, graph,
			 (struct event){ EVENT_CODE_LOAD, .code = { FIRST_TYPE_ADDRESS + i, 1,
								    paths->items[i].name } }));
	vector_for_each(path, paths) {
		uint64_t addresses[HEAP_MAX_PATH_LENGTH];
		uint64_t periods[] = { path->bytes, path->objects };
		struct sample sample = { .period = path->bytes,
					 .group_periods = periods,
					 .group_size = ARRAY_SIZE(periods),
					 .addresses = addresses };

		for (size_t step = path - paths->items; step; step = paths->items[step].parent)
			addresses[sample.depth++] = FIRST_TYPE_ADDRESS + step;
		if (path->objects)
			TRY(send(sink, graph, (struct event){ EVENT_SAMPLE, .sample = sample }));
	}
	return NULL;
}

struct error *heap_fill_profile(const struct heap_graph *graph, const heap_path_vector *paths,
				struct profile *profile)
{
	struct counter_info counters[MAX_COUNTERS_OF_KIND];
	struct stream_info info = { counters, counters_of_kind(COUNTER_ALLOCATION, 0, counters),
				    .anchor_time = 1, .anchor_wall_time = graph->wall_time };
	OWNED(symbolizer) symbolizer = NULL;
	CLEANUP(pipeline_deinit) struct pipeline pipeline = {};

	/* These are no calls, whose machinery a stage would take off the stacks. */
	counters[0].kind = counters[1].kind = COUNTER_PERF_EVENT;
	counters[0].name = "retained";
	counters[1].name = "retained-objects";
	TRY(symbolizer_create(&(struct symbolizer_options){}, &symbolizer));
	TRY(pipeline_init(&pipeline, &(struct pipeline_options){ symbolizer, LARGEST_MAX_STACK },
			  profile_sink(profile)));
	TRY(sink_begin(pipeline.first, &info));
	TRY(send_paths(pipeline.first, graph, paths));
	if (*graph->shortfall)
		TRY(sink_notice(pipeline.first, 1, 0, "the snapshot is incomplete: %s",
				graph->shortfall));
	return sink_finish(pipeline.first);
}
