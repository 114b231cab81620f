/*
 * CoreCLR's methods are named from its memory, by tables/reader.c. Its events come through
 * EventPipe sessions on its diagnostics channel: a launched runtime connects to our port, and a
 * running one is reached through its own socket. A session also tells of the methods that come and
 * go during it. Only if the memory cannot be read is the runtime asked to list the older ones.
 *
 * Perf maps are read if the user has them and there is no session, but are never turned on: they
 * have no unloads, and in releases up to 2026 they can crash or deadlock the process.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/statvfs.h>

#include "common/output_file.h"
#include "common/text.h"
#include "formats/nettrace/calls.h"
#include "formats/nettrace/clr.h"
#include "formats/nettrace/names.h"
#include "runtimes/adapter.h"
#include "runtimes/dotnet/heap.h"
#include "runtimes/dotnet/hub.h"
#include "runtimes/dotnet/ipc.h"
#include "runtimes/dotnet/precompiled.h"
#include "runtimes/dotnet/tables/reader.h"
#include "symbolizer/elf/exports.h"
#include "symbolizer/elf/native_aot.h"

#define FEED_SIZE (32 << 10)
#define LISTED_PER_STEP 256
#define RECOGNITION_TIME (100 * MILLISECOND)
#define NO_STACK_ADDRESS 0x1000 /* nothing is mapped this low */
#define UNNAMED "managed frames are unnamed: "

struct coreclr_session {
	struct hub *hub;
	bool has_kept_trace;
};

/* The bytes of one channel, on their way to its parser. */
struct channel_reader {
	struct buffer bytes;
	size_t position;
	struct nettrace_parser *parser;
};

struct coreclr {
	struct runtime_process *process;
	struct sink sink; /* takes what the decoder makes */
	struct link *link;
	struct link_status status;
	struct channel_reader readers[CHANNEL_COUNT];
	struct clr_decoder *decoder;
	struct clr_calls calls;
	struct precompiled precompiled;
	struct code_heap heap;
	bool is_session_announced;
	bool is_listed;
	bool seeks_platform_calls;
	bool may_lack_methods; /* some events were lost or unreadable */
	bool has_named_stubs;
	bool may_attach;
	const char *disabling_variable;
	char folder[PATH_MAX]; /* where the process makes its socket */
	bool is_folder_read_only;
	int trace_fd;
	bool is_trace_abandoned;
};

static struct error *need_session(struct adapter_session *session, struct coreclr_session **out)
{
	if (!session->state) {
		cleanup_free struct coreclr_session *state = calloc(1, sizeof(*state));

		TRY_ALLOC(state);
		TRY(hub_create(session->options, &state->hub));
		session->state = take(state);
	}
	*out = session->state;
	return NULL;
}

static struct hub *hub_of(const struct adapter_session *session)
{
	const struct coreclr_session *state = session->state;

	return state ? state->hub : NULL;
}

static struct error *configure(struct adapter_session *session, struct launch *launch)
{
	struct coreclr_session *state;
	const char *folder = NULL;
	char port[PATH_MAX];

	if (session)
		TRY(launch_folder(launch, &folder));
	if (!folder)
		return NULL;
	TRY(need_session(session, &state));
	int length = snprintf(port, sizeof(port), "%s/dotnet", folder);
	struct error *error = hub_listen(state->hub, port);

	if (error) {
		log_error(launch->logger, error);
		return NULL;
	}
	snprintf(port + length, sizeof(port) - length, ",connect,nosuspend");
	return launch_append(launch, "DOTNET_DiagnosticPorts", ';', port);
}

/* The muxer, a single-file or NativeAOT program, or the launcher beside an assembly. */
static enum launched_build inspect(const char *path, const struct elf_file *file)
{
	char assembly[PATH_MAX];
	bool has_assembly = snprintf(assembly, sizeof(assembly), "%s.dll", path) < PATH_MAX &&
			    access(assembly, F_OK) == 0;
	bool starts_runtime = has_assembly || strcmp(text_base_name(path), "dotnet") == 0 ||
			      elf_file_export(file, "DotNetRuntimeInfo", &(Elf64_Sym){}) ||
			      native_aot_is_program(file);

	return file->elf && starts_runtime ? BUILD_READABLE : BUILD_OF_ANOTHER;
}

static void poll_session(struct adapter_session *session)
{
	if (hub_of(session))
		hub_sweep(hub_of(session));
}

static uint64_t horizon(struct adapter_session *session)
{
	return hub_of(session) ? hub_horizon(hub_of(session)) : UINT64_MAX;
}

static void close_session(struct adapter_session *session)
{
	struct coreclr_session *state = take(session->state);

	if (!state)
		return;
	if (session->options->nettrace_path && !state->has_kept_trace)
		log_warning(session->options->logger,
			    "%s was not written: no .NET process could be traced",
			    session->options->nettrace_path);
	hub_destroy(state->hub);
	free(state);
}

/* A single-file program has no libcoreclr.so, and is recognised by the memfd of its code. */
static bool recognize(const struct mapping_info *mapping)
{
	return text_starts_with(text_base_name(mapping->path), "libcoreclr.so") ||
	       text_starts_with(mapping->path, "/" CODE_HEAP_NAME);
}

static void rewrite(struct runtime_process *process, struct code_info *code, struct buffer *scratch)
{
	(void)process;
	if (text_starts_with(code->name, "stub<") || text_starts_with(code->name, "stub ")) {
		/* Without its serial number, one name serves all stubs of a kind. */
		buffer_printf(scratch, "stub%s", strchrnul(code->name, ' '));
		code->name = scratch->failed ? code->name : (const char *)scratch->data;
		code->frame = CODE_FRAME_STUBS;
	} else {
		code->name = clr_name_from_map(code->name, scratch, &code->variant) ?: code->name;
		code->frame = clr_tier_frame(code->variant);
	}
}

static struct error *emit(struct sink *sink, struct event *event)
{
	static const uint64_t no_stack = NO_STACK_ADDRESS;
	struct coreclr *self = container_of(sink, struct coreclr, sink);
	struct runtime_process *process = self->process;

	/* Thread ids are those of the process's own namespace. */
	if (process->inner_pid != process->target->pid)
		event->tid = 0;
	if (event->kind == EVENT_CODE_LOAD && event->code.variant &&
	    strcmp(event->code.variant, CLR_READY_TO_RUN) == 0)
		return precompiled_add(&self->precompiled, event,
				       max_u64(event->time, self->status.watched_since));
	if (event->kind == EVENT_CODE_LOAD)
		TRY_ALLOC(code_heap_note_method(&self->heap, event->code.start, event->code.size));
	if (event->kind == EVENT_CODE_UNLOAD)
		TRY_ALLOC(code_heap_note_method(&self->heap, event->unload.start, 0));
	if (event->kind == EVENT_SAMPLE && process->is_ahead_of_time) {
		event->sample.addresses = &no_stack;
		event->sample.depth = 1;
	}
	runtime_emit(process, event);
	return NULL;
}

static struct error *decode_call(void *context, struct nettrace_event *event)
{
	struct coreclr *self = context;

	event->time -= self->process->target->clock_offset;
	return clr_calls_add(&self->calls, event);
}

static struct error *decode(void *context, struct nettrace_event *event)
{
	struct coreclr *self = context;

	event->time -= self->process->target->clock_offset;
	return clr_decoder_add(self->decoder, event);
}

/* The variable with which the user has turned diagnostics off, or NULL. */
static const char *find_disabling_variable(struct runtime_process *process)
{
	static const char *const names[] = {
		"DOTNET_EnableDiagnostics",
		"DOTNET_EnableDiagnostics_IPC",
		"COMPlus_EnableDiagnostics",
		"COMPlus_EnableDiagnostics_IPC",
	};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		cleanup_free char *value = runtime_getenv(process, names[i]);

		if (value && value[0] && !value[strspn(value, "0")])
			return names[i];
	}
	return NULL;
}

static struct error *attach(struct coreclr *self)
{
	struct runtime_process *process = self->process;
	struct link_options options = {
		.pid = process->target->pid,
		.inner_pid = process->inner_pid,
		.since = process->time,
		.folder = -1,
		.is_established = !process->start_time,
	};
	cleanup_free char *folder = runtime_getenv(process, "TMPDIR");
	struct statvfs volume;

	snprintf(self->folder, sizeof(self->folder), "%s", folder && *folder ? folder : "/tmp");
	/* Without the folder, the process can still come to the port. */
	target_error_destroy(
		target_open_path(process->target, self->folder, true, &options.folder));
	self->is_folder_read_only =
		fstatvfs(options.folder, &volume) == 0 && volume.f_flag & ST_RDONLY;
	return hub_attach(hub_of(process->session), options, process->start_time, &self->link);
}

static struct error *open_process(struct runtime_process *process)
{
	struct coreclr_session *session;
	struct coreclr *self = process->state;

	self->process = self->precompiled.process = process;
	self->sink = SINK(NULL, .consume = emit);
	self->calls = (struct clr_calls){ &self->sink, process->session->options->counters,
					  process->session->options->counter_count };
	self->trace_fd = -1;
	TRY(need_session(process->session, &session));
	TRY(clr_decoder_create(&self->sink, &self->decoder));
	for (int kind = 0; kind < CHANNEL_COUNT; kind++)
		if (kind != CHANNEL_KEPT)
			TRY(nettrace_parser_create(kind == CHANNEL_CALLS ? decode_call : decode,
						   self, &self->readers[kind].parser));

	if (process->is_ahead_of_time)
		runtime_emit(process, &(struct event){ EVENT_CODE_LOAD, .time = process->time,
						       .code = { NO_STACK_ADDRESS, 1,
								 "[NativeAOT tells no stack]" } });
	self->disabling_variable = find_disabling_variable(process);
	self->may_attach = process->is_launched || process->may_attach;
	if (!self->disabling_variable && self->may_attach)
		runtime_advise(process,
			       target_error_from(attach(self), "runtime events are missing"));
	return NULL;
}

static struct error *observe(struct runtime_process *process, const struct mapping_info *mapping)
{
	struct coreclr *self = process->state;

	if (text_starts_with(mapping->path, "/" CODE_HEAP_NAME))
		TRY_ALLOC(code_heap_map(&self->heap, mapping));
	return precompiled_map(&self->precompiled, mapping);
}

/* Methods from before the session are too many to copy, and most of them never run again. */
static const void *read_code(struct runtime_process *process, const struct code_info *code)
{
	struct coreclr *self = process->state;

	if (!self->link || (code->is_late && !process->start_time) ||
	    strcmp(code->name, CLR_STUB_NAME) == 0)
		return NULL;
	return code_heap_read(&self->heap, link_status(self->link).code_fd, code);
}

static struct target_error *explain_missing_socket(struct coreclr *self)
{
	struct runtime_process *process = self->process;

	if (self->is_folder_read_only)
		return target_error_create(0,
					   UNNAMED
					   "%s is read-only, so the runtime has no diagnostics "
					   "socket; start it with TMPDIR set to a writable folder",
					   self->folder);
	if (self->status.failure_detail != ENOENT)
		return target_error_create(
			0,
			UNNAMED "cannot connect to the diagnostics socket in %s: %s; "
				"run as root or as the process's user",
			self->folder, strerror((int)self->status.failure_detail));
	if (process->has_exited && process->start_time &&
	    process->time < process->start_time + SECOND)
		return target_error_create(0,
					   UNNAMED "it exited before it could be asked for them");
	return target_error_create(0,
				   UNNAMED
				   "there is no diagnostics socket in %s; start it with "
				   "DOTNET_EnableDiagnostics=1 and with TMPDIR set to a writable "
				   "folder that is not cleaned",
				   self->folder);
}

/* False while that is not known. */
static bool is_unreadable(const struct runtime_process *process)
{
	enum target_reading reading = process->target->reading;

	if (process->is_ahead_of_time)
		return false;
	return reading == READING_FAILED ||
	       (reading != READING_WORKS && process->is_sampled &&
		process->sample_time > process->first_sample_time + RECOGNITION_TIME);
}

static const char *loss_of(const struct runtime_process *process)
{
	return is_unreadable(process) ? "managed frames may be unnamed"
				      : "runtime events are missing";
}

static struct target_error *explain_shortfall(struct coreclr *self)
{
	struct runtime_process *process = self->process;
	const struct link_status *status = &self->status;

	bool wants_calls = runtimes_want_calls(process->session->options) && self->may_attach;

	if (process->is_ahead_of_time && status->failure == LINK_NO_SOCKET)
		return target_error_create(0, "runtime events are missing: " IPC_ADVICE_FOR_AOT);
	if (wants_calls && (self->disabling_variable || status->failure == LINK_NO_SOCKET))
		return target_error_create(0,
					   "its allocations, locks and exceptions are missing: %s; "
					   "start it with %s=1 and a writable TMPDIR",
					   self->disabling_variable
						   ? "diagnostics are turned off"
						   : "its diagnostics socket cannot be reached",
					   self->disabling_variable ?: "DOTNET_EnableDiagnostics");
	if (!(process->is_sampled || wants_calls) || process->has_fault)
		return NULL;
	if (status->failure == LINK_NO_ANSWER)
		return target_error_create(
			0,
			"%s: the runtime did not answer in "
			"%d seconds; check that it is not stopped, and record again",
			loss_of(process), LINK_TIMEOUT_SECONDS);
	if (status->failure == LINK_REFUSED)
		return target_error_create(0,
					   "%s: the runtime refused an "
					   "EventPipe session (error 0x%x); it allows 64 at a time",
					   loss_of(process), status->failure_detail);
	if (!is_unreadable(process))
		return NULL;
	if (status->failure == LINK_UNLOADING && !process->jitdump_path && !process->has_perf_map)
		return target_error_create(
			0, "methods from before the recording are unnamed: it keeps "
			   "unloading assemblies, and a runtime that lists its methods "
			   "meanwhile can crash; start it under 'mixprof record --'");
	if (status->watched_since || process->jitdump_path || process->has_perf_map)
		return NULL;
	if (self->disabling_variable && self->may_attach)
		return target_error_create(0,
					   UNNAMED "diagnostics are turned off; start it with %s=1",
					   self->disabling_variable);
	if (status->failure == LINK_NO_SOCKET)
		return explain_missing_socket(self);
	return NULL;
}

static void count_memory(struct coreclr *self)
{
	size_t size = clr_decoder_memory(self->decoder) + self->precompiled.memory;

	for (int kind = 0; kind < CHANNEL_COUNT; kind++)
		size += self->readers[kind].bytes.size +
			nettrace_parser_memory(self->readers[kind].parser);
	self->process->state_memory = size;
}

/* Sets `is_drained` unless the queue filled first. */
static struct error *feed(struct coreclr *self, enum channel_kind kind, bool *is_drained)
{
	struct channel_reader *reader = &self->readers[kind];

	for (;;) {
		if (reader->position == reader->bytes.size) {
			buffer_deinit(&reader->bytes);
			reader->position = 0;
			link_take(self->link, kind, &reader->bytes);
		}
		size_t size = min_u64(reader->bytes.size - reader->position, FEED_SIZE);

		*is_drained = !size;
		if (!size || !runtime_has_room(self->process))
			break;
		count_memory(self);

		OWNED(error)
		error = nettrace_parser_feed(reader->parser, reader->bytes.data + reader->position,
					     size);

		reader->position += size;
		if (error && error->code != EBADMSG && error->code != ENOTSUP)
			return take(error);
		self->may_lack_methods |= error != NULL;
		runtime_fault(self->process,
			      target_error_from(take(error), "cannot read the runtime's events"));
	}
	uint64_t lost = nettrace_parser_take_lost(reader->parser);

	self->may_lack_methods |= lost != 0;
	self->process->lost_count += lost;
	count_memory(self);
	return NULL;
}

/* The first process gets the path that was asked for, and later ones add their pid to it. */
static struct error *create_trace(struct coreclr *self, const char *wanted)
{
	struct coreclr_session *session = self->process->session->state;
	CLEANUP(output_file_deinit) struct output_file file = {};
	bool is_first = !session->has_kept_trace;
	char path[PATH_MAX];

	session->has_kept_trace = true;
	snprintf(path, sizeof(path), "%s.%d", wanted, self->process->target->pid);
	TRY(output_file_create(&file, is_first ? wanted : path, OUTPUT_PRIVATE,
			       self->process->session->options->sudo_user));
	self->trace_fd = take_fd(&file.fd);
	return NULL;
}

static struct error *write_trace(struct coreclr *self, const struct buffer *bytes)
{
	const char *path = self->process->session->options->nettrace_path;

	if (self->trace_fd < 0)
		TRY(create_trace(self, path));
	int code = file_write_all(self->trace_fd, bytes->data, bytes->size);

	return code ? error_from_errno(code, "cannot write %s", path) : NULL;
}

static struct error *keep_trace(struct coreclr *self)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};

	link_take(self->link, CHANNEL_KEPT, &bytes);
	if (!bytes.size || self->is_trace_abandoned)
		return NULL;
	struct error *error = write_trace(self, &bytes);

	self->is_trace_abandoned = error;
	if (error)
		runtime_advise(self->process, target_error_from(error, "its trace is not kept"));
	return NULL;
}

static struct error *announce_listed(struct coreclr *self)
{
	const struct link_status *status = &self->status;
	bool is_due = status->rundown != RUNDOWN_PENDING &&
		      clock_now() >= status->listed_at + LINK_LATENCY;

	while ((is_due || status->is_finished) && !self->is_listed &&
	       runtime_has_room(self->process)) {
		bool has_more;

		TRY(clr_decoder_announce_listed(self->decoder, status->watched_since,
						LISTED_PER_STEP, &has_more));
		self->is_listed = !has_more;
		self->seeks_platform_calls = self->is_listed && status->rundown == RUNDOWN_DONE &&
					     !self->process->start_time;
	}
	if (self->seeks_platform_calls)
		TRY(precompiled_add_platform_calls(&self->precompiled));
	self->seeks_platform_calls &=
		self->precompiled.searched_count < self->precompiled.assemblies.count;
	return NULL;
}

static bool has_ended_whole(struct coreclr *self, enum channel_kind kind)
{
	OWNED(error) error = nettrace_parser_finish(self->readers[kind].parser);

	return !error;
}

/*
 * The runtime announces every method but none of its own stubs. So once a session has ended with
 * nothing missing, the parts of its heap that never held a method are known to hold stubs.
 */
static void name_stubs(struct coreclr *self)
{
	struct event event = {
		.kind = EVENT_CODE_LOAD,
		.time = clock_now(),
		.code = { .name = CLR_STUB_NAME, .frame = CODE_FRAME_STUBS, .is_late = true },
	};

	self->has_named_stubs = true;
	if (!self->process->ignores_files || self->may_lack_methods ||
	    self->status.rundown == RUNDOWN_PENDING || self->status.rundown == RUNDOWN_DECLINED ||
	    !has_ended_whole(self, CHANNEL_METHODS) ||
	    (self->status.rundown == RUNDOWN_DONE && !has_ended_whole(self, CHANNEL_RUNDOWN)))
		return;
	vector_for_each(region, &self->heap.regions) {
		for (uint64_t start = region->start, end;
		     code_heap_find_stubs(&self->heap, region, &start, &end); start = end) {
			event.code.start = start;
			event.code.size = end - start;
			runtime_emit(self->process, &event);
		}
	}
}

static struct error *read_sessions(struct coreclr *self)
{
	struct runtime_process *process = self->process;
	bool is_drained = true;

	/* Get the status before the bytes, so that "finished" means that all of them are taken. */
	self->status = link_status(self->link);
	process->ignores_files = self->status.watched_since && !self->status.failure;
	/* The code that a session leaves out is stubs, which have no frames. */
	process->frame_pointers =
		process->ignores_files ? FRAME_POINTERS_IN_METHODS : FRAME_POINTERS_UNKNOWN;
	if (self->status.failure == LINK_OVERFLOWED)
		runtime_fault(
			process,
			target_error_create(
				ENOMEM,
				"%s: the runtime's events came faster than they could be processed",
				loss_of(process)));
	for (int kind = 0; kind < CHANNEL_COUNT && is_drained; kind++)
		TRY(kind == CHANNEL_KEPT ? keep_trace(self) : feed(self, kind, &is_drained));

	bool is_over = is_drained && self->status.is_finished;

	if (is_drained) {
		TRY(announce_listed(self));
		TRY(clr_decoder_settle(
			self->decoder,
			is_over ? UINT64_MAX : min_u64(process->time, clock_now() - LINK_LATENCY)));
	}
	process->is_busy = !is_over || !self->is_listed;
	if (!process->is_busy && !self->has_named_stubs)
		name_stubs(self);
	return precompiled_rest(&self->precompiled);
}

/* A session costs the target time even if it brings no event, and reports say whose that is. */
static void announce_session(struct coreclr *self)
{
	if (!self->link || self->is_session_announced)
		return;
	self->is_session_announced = true;
	runtime_emit(self->process, &(struct event){ EVENT_RUNTIME, .time = self->process->time,
						     .runtime = { RUNTIME_SESSION, .name = "" } });
}

static struct error *poll_process(struct runtime_process *process)
{
	struct coreclr *self = process->state;

	if (!self->link)
		self->link = hub_claim(hub_of(process->session), process->target->pid,
				       process->start_time);
	announce_session(self);
	process->is_busy = false;
	if (self->link && (process->target->reading == READING_WORKS || process->is_ahead_of_time ||
			   is_unreadable(process)))
		link_decide_rundown(self->link, is_unreadable(process));
	if (self->link)
		TRY(read_sessions(self));
	runtime_advise(process, explain_shortfall(self));
	return NULL;
}

static struct error *stop_process(struct runtime_process *process)
{
	struct coreclr *self = process->state;

	if (self->link)
		link_stop(self->link);
	process->is_busy = true;
	return NULL;
}

static void close_process(struct runtime_process *process)
{
	struct coreclr *self = process->state;

	if (self->link)
		hub_release(hub_of(process->session), self->link);
	for (int kind = 0; kind < CHANNEL_COUNT; kind++) {
		buffer_deinit(&self->readers[kind].bytes);
		nettrace_parser_destroy(self->readers[kind].parser);
	}
	clr_decoder_destroy(self->decoder);
	clr_calls_deinit(&self->calls);
	precompiled_deinit(&self->precompiled);
	code_heap_deinit(&self->heap);
	close_pointer(&self->trace_fd);
}

const struct adapter coreclr_adapter = {
	.name = "dotnet",
	.alias = "coreclr",
	.state_size = sizeof(struct coreclr),
	.has_events = true,
	.reader = &clr_reader,
	.configure = configure,
	.inspect = inspect,
	.poll_session = poll_session,
	.horizon = horizon,
	.close_session = close_session,
	.recognize = recognize,
	.recognize_program = native_aot_is_program,
	.rewrite = rewrite,
	.open = open_process,
	.observe = observe,
	.poll = poll_process,
	.read_code = read_code,
	.stop = stop_process,
	.close = close_process,
};
