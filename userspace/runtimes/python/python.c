/*
 * Where its memory cannot be read, CPython 3.12 and later can run each function through a
 * trampoline of its own. Its perf map is written a line at a time, whereas its jitdump may stay in
 * a buffer until exit, so the map is what we turn on.
 */
#include "common/arch.h"
#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/python/layout.h"
#include "runtimes/python/reader.h"
#include "runtimes/python/trampoline_x86_64.h"

/*
 * Python reads a number. A script that sets the variable to 1 wants to keep its map, and only a
 * different value can show that it did.
 */
#define OUR_VALUE "01"
#define FIRST_MINOR_VERSION 12

static struct error *configure(struct adapter_session *session, struct launch *launch)
{
	const char *value = launch_get(launch, "PYTHONPERFSUPPORT");
	const char *jitdump = launch_get(launch, "PYTHON_PERF_JIT_SUPPORT");

	if (!session)
		return launch_set(launch, "PYTHONPERFSUPPORT", "1");
	if ((value && *value) || (jitdump && *jitdump))
		return NULL;
	TRY(launch_set(launch, "PYTHONPERFSUPPORT", OUR_VALUE));
	return launch_note_setting(launch, "PYTHONPERFSUPPORT", OUR_VALUE);
}

/* What follows "python3" in the name of the interpreter or its library, or NULL. */
static const char *version_suffix(const struct mapping_info *mapping)
{
	const char *file = text_base_name(mapping->path);

	if (text_starts_with(file, "lib"))
		file += strlen("lib");
	return text_starts_with(file, "python3") ? file + strlen("python3") : NULL;
}

static bool recognize(const struct mapping_info *mapping)
{
	return version_suffix(mapping) || strcmp(text_base_name(mapping->path), "python") == 0;
}

static enum launched_build inspect(const char *path, const struct elf_file *file)
{
	const char *suffix = version_suffix(&(struct mapping_info){ .path = path });

	if (!file->elf || (!suffix && strcmp(text_base_name(path), "python") != 0))
		return BUILD_OF_ANOTHER;
	if (elf_file_export(file, python_reader.markers[0], &(Elf64_Sym){})) {
		struct python_layout layout = {};
		OWNED(target_error)
		error = python_layout_find(&(struct runtime_image){ file }, &layout);

		if (layout.minor < FIRST_MINOR_VERSION)
			return BUILD_IGNORES_SETTINGS;
		return error ? BUILD_UNKNOWN : BUILD_READABLE;
	}
	/* The interpreter is in a library, so only the name can tell. */
	if (!suffix || suffix[0] != '.')
		return BUILD_READABLE;
	long minor = strtol(suffix + 1, NULL, 10);

	if (minor < FIRST_MINOR_VERSION)
		return BUILD_IGNORES_SETTINGS;
	return minor <= PYTHON_LAST_MINOR ? BUILD_READABLE : BUILD_UNKNOWN;
}

static void rewrite(struct runtime_process *process, struct code_info *code, struct buffer *scratch)
{
	(void)scratch;
	/* A map has no code, and a short script is gone before its memory can be read. */
	if (!code->bytes && process->context->info->arch == ARCH_X86_64 &&
	    text_starts_with(code->name, PYTHON_PREFIX))
		code->bytes = python_x86_64_trampoline(code->size);
}

static bool is_python_map(const char *head)
{
	return strstr(head, " " PYTHON_PREFIX);
}

static struct error *open_process(struct runtime_process *process)
{
	static const char *const theirs[] = { "-X perf", "-Xperf", NULL };
	char path[32];

	if (!process->is_fork)
		process->owns_perf_map = runtime_has_only_our_setting(process, "PYTHONPERFSUPPORT",
								      OUR_VALUE, theirs);
	runtime_perf_map_path(process, path);
	return process->owns_perf_map ? runtime_remove_later(process, path, is_python_map) : NULL;
}

static struct error *poll_process(struct runtime_process *process)
{
	if (process->owns_perf_map && runtime_lacks_files(process) && !process->is_fork)
		runtime_advise(process, target_error_create(0, "it wrote no perf map, which takes "
							       "Python 3.12 and a writable /tmp"));
	return NULL;
}

const struct adapter python_adapter = {
	.name = "python",
	.alias = "python3",
	.survives_fork = true,
	.may_be_replaced = true,
	.reader = &python_reader,
	.configure = configure,
	.inspect = inspect,
	.recognize = recognize,
	.rewrite = rewrite,
	.open = open_process,
	.poll = poll_process,
};
