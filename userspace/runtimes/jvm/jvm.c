/*
 * HotSpot. Its stacks are read from its memory. Where that fails there is only a perf map of the
 * code cache as it stands, written at exit or on request, and we ask again from time to time.
 */
#include <errno.h>
#include <limits.h>

#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/jvm/attach.h"
#include "runtimes/jvm/layout.h"
#include "runtimes/jvm/reader.h"
#include "symbolizer/elf/file.h"

#define VARIABLE "JAVA_TOOL_OPTIONS"
/* A JDK before 16 has no map, and would refuse to start without the first of these. */
#define MAP_OPTIONS                                                                                \
	"-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"

#define VERSION_KEY "JAVA_VERSION=\""
#define MAX_RELEASE_SIZE (64 << 10)

/* Writing the map holds up compilation, so a larger one is asked for less often. */
#define BASE_INTERVAL SECOND
#define MAP_BYTES_PER_SECOND (128 << 10)

struct jvm {
	struct jvm_attach attach;
	bool knows_flags;
	bool writes_map_at_exit;
	bool map_is_theirs;
	uint64_t request_time; /* when the last request was made, in real time */
	uint64_t interval;
};

static struct error *configure(struct adapter_session *session, struct launch *launch)
{
	/* A service is asked for its map instead. The user's options go last, so that they win. */
	if (session && !strstr(launch_get(launch, VARIABLE) ?: "", "DumpPerfMapAtExit")) {
		TRY(launch_prepend(launch, VARIABLE, ' ', MAP_OPTIONS));
		TRY(launch_note_setting(launch, VARIABLE, MAP_OPTIONS));
	}
	return launch_prepend(launch, VARIABLE, ' ', "-XX:+PreserveFramePointer");
}

/* A JDK's launchers lie in its bin, and its `release` file gives the version. */
static enum launched_build inspect(const char *path, const struct elf_file *file)
{
	CLEANUP(buffer_deinit) struct buffer release = {};
	const char *name = text_base_name(path);
	char release_path[PATH_MAX];

	if (!file->elf || snprintf(release_path, sizeof(release_path), "%.*s../release",
				   (int)(name - path), path) >= PATH_MAX)
		return BUILD_OF_ANOTHER;

	OWNED(error) error = file_read(release_path, MAX_RELEASE_SIZE, &release);
	const char *version = error ? NULL : strstr((char *)release.data, VERSION_KEY);

	if (!version)
		return strcmp(name, "java") == 0 ? BUILD_READABLE : BUILD_OF_ANOTHER;
	long major = strtol(version + strlen(VERSION_KEY), NULL, 10);

	return major >= HOTSPOT_OLDEST_VERSION ? BUILD_READABLE : BUILD_UNKNOWN;
}

static bool recognize(const struct mapping_info *mapping)
{
	return text_starts_with(text_base_name(mapping->path), "libjvm.so");
}

/* "Lshop/Cart;::total" and "Lshop/Cart;total(I)J", as agents write, become "shop.Cart.total". */
static bool rewrite_descriptor(const char *name, struct buffer *out)
{
	const char *end = strchr(name, ';');

	if (name[0] != 'L' || !end || memchr(name, ' ', end - name) || !end[1])
		return false;
	for (const char *at = name + 1; at < end; at++)
		buffer_u8(out, *at == '/' ? '.' : *at);
	buffer_printf(out, ".%s", end + 1 + strspn(end + 1, ":."));
	return !out->failed;
}

/* "long shop.Cart.total(int)" loses its return type, so that names sort and read by class. */
static void rewrite(struct runtime_process *process, struct code_info *code, struct buffer *scratch)
{
	const char *space = strchr(code->name, ' ');
	const char *parameters = strchr(code->name, '(');
	bool is_method = space && parameters && space < parameters &&
			 memchr(space, '.', parameters - space) && text_ends_with(parameters, ")");

	if (!process->state || process->frame_pointers == FRAME_POINTERS_KEPT ||
	    strcmp(code->name, "Interpreter") == 0)
		code->frame = CODE_FRAME_POINTER;
	if (is_method)
		code->name = space + 1;
	else if (rewrite_descriptor(code->name, scratch))
		code->name = (const char *)scratch->data;
}

static struct error *own_map(struct runtime_process *process)
{
	char path[32];

	runtime_perf_map_path(process, path);
	return runtime_remove_later(process, path, NULL);
}

static struct error *open_process(struct runtime_process *process)
{
	static const char *const theirs[] = { "-XX:+DumpPerfMapAtExit", NULL };
	struct jvm *jvm = process->state;

	jvm->interval = BASE_INTERVAL;
	if (!runtime_has_only_our_setting(process, VARIABLE, MAP_OPTIONS, NULL))
		return NULL;
	jvm->writes_map_at_exit = true;
	jvm->map_is_theirs = !runtime_has_only_our_setting(process, VARIABLE, MAP_OPTIONS, theirs);
	return jvm->map_is_theirs ? NULL : own_map(process);
}

static void learn_flags(struct runtime_process *process, struct jvm *jvm)
{
	bool is_ours = jvm->writes_map_at_exit;
	bool keeps_frame_pointers = jvm_has_flag(process, "PreserveFramePointer");
	bool writes_map_at_exit = jvm_has_flag(process, "DumpPerfMapAtExit");

	jvm->knows_flags = true;
	process->frame_pointers = is_ours ? FRAME_POINTERS_KEPT : FRAME_POINTERS_UNKNOWN;
	/* A map from before the recording may list methods that have since been replaced. */
	process->ignores_files = process->may_attach && !process->start_time;
	if (!runtime_is_alive(process))
		return;
	jvm->writes_map_at_exit = writes_map_at_exit;
	jvm->map_is_theirs |= writes_map_at_exit && !is_ours;
	process->frame_pointers =
		keeps_frame_pointers ? FRAME_POINTERS_KEPT : FRAME_POINTERS_OMITTED;
}

/* -1 if there is no map. */
static off_t map_size(struct runtime_process *process)
{
	char path[32];
	struct target_file file;

	runtime_perf_map_path(process, path);

	OWNED(target_error) error = runtime_open_file(process, path, &file);

	if (error)
		return error->code == ENOENT ? -1 : 0;
	close(file.fd);
	return file.status.st_size;
}

static bool request_is_due(const struct runtime_process *process, const struct jvm *jvm)
{
	if (!process->may_attach || process->has_exited || jvm->attach.state != JVM_ATTACH_IDLE ||
	    process->sample_time <= jvm->request_time)
		return false;
	if (process->is_stopping)
		return true;
	/* A short-lived JVM is left alone. */
	return clock_now() >= max_u64(jvm->request_time, process->start_time) + jvm->interval;
}

static struct target_error *conclude_request(struct runtime_process *process, struct jvm *jvm)
{
	const char *failure = jvm->attach.failure;
	off_t size = map_size(process);

	process->ignores_files = false;
	if (!failure && size < 0)
		failure = "it could not write to its /tmp";
	if (!failure) {
		jvm->attach.state = JVM_ATTACH_IDLE;
		jvm->interval = BASE_INTERVAL + size * SECOND / MAP_BYTES_PER_SECOND;
		return NULL;
	}
	jvm->attach.state = JVM_ATTACH_FAILED;
	if (jvm->writes_map_at_exit && !runtime_is_alive(process))
		return NULL;
	if (jvm->writes_map_at_exit)
		return target_error_create(
			0,
			"cannot ask for its methods, as %s; they get names only if it "
			"exits during the recording and can write to /tmp",
			failure);
	return target_error_create(
		0,
		"cannot ask for its methods, as %s; -XX:+UnlockDiagnosticVMOptions "
		"-XX:+DumpPerfMapAtExit lists them when it exits",
		failure);
}

static bool is_read_from_memory(const struct runtime_process *process)
{
	enum target_reading reading = process->target->reading;

	return reading == READING_WORKS || (reading == READING_STARTING && !process->has_exited);
}

static struct error *poll_process(struct runtime_process *process)
{
	struct jvm *jvm = process->state;

	if (!process->is_sampled)
		return NULL;
	if (!jvm->knows_flags && is_read_from_memory(process)) {
		process->ignores_files = true;
		process->frame_pointers = FRAME_POINTERS_OMITTED;
		return NULL;
	}
	if (!jvm->knows_flags)
		learn_flags(process, jvm);
	if (request_is_due(process, jvm)) {
		if (!jvm->request_time && !jvm->map_is_theirs && map_size(process) < 0)
			TRY(own_map(process));
		jvm->request_time = clock_now();
		jvm_attach_start(&jvm->attach, "Compiler.perfmap");
	}
	if (jvm_attach_is_running(&jvm->attach)) {
		jvm_attach_step(&jvm->attach, process);
		if (!jvm_attach_is_running(&jvm->attach))
			runtime_advise(process, conclude_request(process, jvm));
	}
	process->is_busy = jvm_attach_is_running(&jvm->attach);
	process->ignores_files &= !process->has_exited;
	return NULL;
}

static void close_process(struct runtime_process *process)
{
	struct jvm *jvm = process->state;

	jvm_attach_cancel(&jvm->attach, process);
}

const struct adapter jvm_adapter = {
	.name = "java",
	.alias = "jvm",
	.rewrites_perf_map = true,
	.state_size = sizeof(struct jvm),
	.reader = &jvm_reader,
	.configure = configure,
	.inspect = inspect,
	.recognize = recognize,
	.rewrite = rewrite,
	.open = open_process,
	.poll = poll_process,
	.close = close_process,
};
