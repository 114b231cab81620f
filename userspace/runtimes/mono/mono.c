/*
 * Mono names its code through the hook, whose jitdump the stage reads and whose events are read
 * here. A process without a working hook has its JIT tables read from memory instead.
 */
#include <errno.h>

#include "common/text.h"
#include "formats/jit/mono_events.h"
#include "runtimes/mono/attach/attach.h"
#include "runtimes/mono/interpreter/reader.h"
#include "runtimes/mono/launch/launch.h"
#include "symbolizer/elf/exports.h"

/* One batch, and time for the hook's thread to be scheduled. */
#define HOOK_LATENCY (4 * MONO_HOOK_BATCH_TIME)

struct mono_process {
	struct mono_attachment *attachment;
	bool has_hook;        /* the stream has shown the hook's mapping */
	bool has_code;        /* the stream has shown memory for compiled code */
	uint64_t hook_time;   /* when /proc, which is ahead of the stream, first showed the hook */
	bool may_read_memory; /* no hook will name its code */
	bool has_checked_hook;
	bool has_sought_events;
	bool is_following; /* `events` is open */
	struct mono_events events;
	uint64_t dropped;
};

static bool recognize(const struct mapping_info *mapping)
{
	const char *file = text_base_name(mapping->path);

	/* A program that links Mono statically is recognised by the last two. */
	return mono_is_runtime_file(file) || text_starts_with(file, "libmono-native.so") ||
	       strcmp(file, "mscorlib.dll.so") == 0;
}

/* The kernel may have been told to hand assemblies to Mono. */
static enum launched_build inspect(const char *path, const struct elf_file *file)
{
	if (!file->elf)
		return text_ends_with(path, ".exe") ? BUILD_READABLE : BUILD_OF_ANOTHER;
	bool starts_mono = mono_is_runtime_file(text_base_name(path)) ||
			   elf_file_export(file, "mono_jit_init", &(Elf64_Sym){}) ||
			   mono_is_embedded_in((char *[]){ (char *)path, NULL }, NULL);

	return starts_mono ? BUILD_READABLE : BUILD_OF_ANOTHER;
}

/*
 * The hook writes AOT methods in batches, so hold the stream back while a hooked process runs. The
 * session's state is the last such process that was polled.
 */
static uint64_t horizon(struct adapter_session *session)
{
	return session->state && runtime_is_alive(session->state) ? clock_now() - HOOK_LATENCY
								  : UINT64_MAX;
}

static struct error *open_process(struct runtime_process *process)
{
	struct mono_process *mono = process->state;

	return mono_attachment_create(process, &mono->attachment);
}

static void stop_following(struct mono_process *mono)
{
	if (mono->is_following)
		mono_events_deinit(&mono->events);
	mono->is_following = false;
}

static void close_process(struct runtime_process *process)
{
	struct mono_process *mono = process->state;

	if (process->session->state == process)
		process->session->state = NULL;
	stop_following(mono);
	mono_attachment_destroy(mono->attachment);
}

static struct error *observe(struct runtime_process *process, const struct mapping_info *mapping)
{
	struct mono_process *mono = process->state;

	mono->has_hook |= text_starts_with(text_base_name(mapping->path), MONO_HOOK_FILE);
	mono->has_code |= text_starts_with(mapping->path, "//anon") || !mapping->path[0];
	return mono_attachment_observe(mono->attachment, mapping);
}

static struct target_error *open_events(struct runtime_process *process)
{
	struct mono_process *mono = process->state;
	const char *dump = process->jitdump_path;
	char path[PATH_MAX];
	struct target_file file;

	stop_following(mono);
	snprintf(path, sizeof(path), "%.*s" MONO_EVENTS_FILE, (int)(text_base_name(dump) - dump),
		 dump, process->inner_pid);
	TRY_TARGET(runtime_open_file(process, path, &file));
	mono->is_following = true;
	return target_error_from(mono_events_init(&mono->events, file.fd), "bad event stream");
}

/* Consumes `error`, which may be NULL. */
static void check_events(struct runtime_process *process, struct target_error *error)
{
	OWNED(target_error) cause = error;

	if (!cause)
		return;
	stop_following(process->state);
	runtime_fault(process, target_error_create(cause->code,
						   "its unloads and runtime events are missing: %s",
						   cause->message));
}

static struct target_error *follow_into_next_file(struct runtime_process *process)
{
	struct mono_process *mono = process->state;
	uint32_t generation = mono->events.header.generation;

	TRY_TARGET(open_events(process));
	if (mono->events.header.generation <= generation)
		return target_error_create(EBADMSG, "their stream does not go on where it says");
	if (mono->events.header.generation > generation + 1)
		runtime_advise(
			process,
			target_error_create(0, "the hook replaced some runtime events before they "
					       "were read; raise slack=BYTES in MIXPROF_MONO"));
	return NULL;
}

static void report_hook_trouble(struct runtime_process *process)
{
	struct mono_process *mono = process->state;
	const struct mono_events_header *header = &mono->events.header;
	int code = (int)(header->dump_write_error ?: header->write_error);

	if (header->dropped > mono->dropped) {
		process->lost_count += header->dropped - mono->dropped;
		mono->dropped = header->dropped;
	}
	mono->may_read_memory |= header->dump_write_error;
	if (code)
		runtime_advise(process,
			       target_error_create(code,
						   "the Mono hook cannot write beside %s: %s; make "
						   "room there, or set MIXPROF_MONO=folder=PATH",
						   process->jitdump_path, strerror(code)));
}

static struct target_error *read_events(struct runtime_process *process)
{
	struct mono_process *mono = process->state;
	struct event event;
	bool found;

	if (!process->is_stopping)
		process->session->state = process;
	TRY_TARGET(target_error_from(mono_events_refresh(&mono->events), "bad event stream"));
	report_hook_trouble(process);
	while (runtime_has_room(process)) {
		TRY_TARGET(target_error_from(mono_events_next(&mono->events, &event, &found),
					     "bad event stream"));
		if (!found && !mono->events.is_continued)
			break;
		if (!found) {
			TRY_TARGET(follow_into_next_file(process));
			continue;
		}
		event.time -= process->target->clock_offset;
		/* Old unloads still count, since the jitdump has the code that they retire. */
		if (event.kind == EVENT_CODE_UNLOAD || event.time >= process->session->start_time)
			runtime_emit(process, &event);
	}
	return NULL;
}

static struct target_error *start_following(struct runtime_process *process)
{
	struct mono_process *mono = process->state;
	OWNED(target_error) error = open_events(process);

	mono->has_sought_events = !error || error->code != EAGAIN;
	if (!error && !process->start_time)
		mono->dropped = mono->events.header.dropped;
	/* Some builds of Mono write a jitdump by themselves. */
	if (error && (error->code == EAGAIN || (error->code == ENOENT && !mono->has_hook)))
		return NULL;
	return take(error);
}

static struct target_error *explain_missing_hook(struct runtime_process *process)
{
	const struct mono_process *mono = process->state;
	char hook[PATH_MAX];

	if (mono->has_hook || mono->hook_time)
		return target_error_create(
			0, "the Mono hook's files are missing, so there are no runtime "
			   "events; set MIXPROF_MONO=folder=PATH to a writable folder");
	if (!hook_file_find(MONO_HOOK_FILE, hook))
		return target_error_create(0, "Mono runs without the hook, so there are no runtime "
					      "events; install " MONO_HOOK_FILE
					      " beside mixprof or in ../lib/mixprof");
	if (mono_attachment_is_embedded(mono->attachment))
		return target_error_create(
			0,
			"its embedded Mono runs without the hook, so there are no "
			"runtime events; start it with LD_PRELOAD=%s",
			hook);
	if (process->is_launched && !process->session->is_configured)
		return target_error_create(0, "Mono runs without the hook, so there are no runtime "
					      "events; record with --inject mono");
	if (process->is_launched)
		return target_error_create(
			0, "Mono did not load the hook, so there are no runtime events; "
			   "let MONO_ENV_OPTIONS and LD_LIBRARY_PATH reach it, or set "
			   "them as `mixprof env` says");
	return target_error_create(0, "Mono runs without the hook, so there are no runtime events; "
				      "start it with the settings that `mixprof env` prints");
}

/* The hook makes its files before Mono has any domain, but the stream hears of them later. */
static struct target_error *decide_on_memory(struct runtime_process *process)
{
	struct mono_process *mono = process->state;
	enum mono_phase phase = mono_attachment_phase(mono->attachment);

	if (phase == MONO_PHASE_STARTING)
		return NULL;
	if (phase == MONO_PHASE_HOOKED && !mono->hook_time)
		mono->hook_time = clock_now();
	/* It has exited, but the stream may still show that it had the hook. */
	if (phase == MONO_PHASE_GONE && !process->is_stopping)
		return NULL;
	if (mono->hook_time && process->start_time && process->time <= mono->hook_time)
		return NULL;
	mono->may_read_memory = true;
	/* Do not warn if it exited before it compiled anything, as `mono --version` does. */
	return phase == MONO_PHASE_GONE && !mono->has_code ? NULL : explain_missing_hook(process);
}

/* Without the hook there may be no samples at all, so this does not wait for one. */
static void check_hook_for_calls(struct runtime_process *process)
{
	struct mono_process *mono = process->state;

	if (mono->has_hook || mono->has_checked_hook || !process->may_attach ||
	    !runtimes_want_calls(process->session->options))
		return;
	enum mono_phase phase = mono_attachment_phase(mono->attachment);

	mono->has_checked_hook = phase != MONO_PHASE_STARTING;
	if (mono->has_checked_hook && phase != MONO_PHASE_HOOKED && phase != MONO_PHASE_GONE)
		runtime_advise(process,
			       target_error_create(
				       0,
				       "Mono runs without the hook, so its objects, monitors and "
				       "exceptions are missing; start it with the settings that "
				       "`mixprof env` prints, or record with --inject mono"));
}

static struct error *poll_process(struct runtime_process *process)
{
	struct mono_process *mono = process->state;

	if (process->jitdump_path && !mono->has_sought_events)
		check_events(process, start_following(process));
	if (mono->is_following)
		check_events(process, read_events(process));
	check_hook_for_calls(process);
	if (!process->is_sampled || (process->jitdump_path && !mono->may_read_memory))
		return NULL;
	if (!mono->may_read_memory)
		runtime_advise(process, decide_on_memory(process));
	return mono->may_read_memory ? mono_attachment_poll(mono->attachment) : NULL;
}

const struct adapter mono_adapter = {
	.name = "mono",
	.frame_pointers = FRAME_POINTERS_OMITTED,
	.state_size = sizeof(struct mono_process),
	.has_events = true,
	.reader = &mono_interpreter_reader,
	.configure = mono_configure,
	.inspect = inspect,
	.horizon = horizon,
	.recognize = recognize,
	.open = open_process,
	.observe = observe,
	.poll = poll_process,
	.close = close_process,
};
