/*
 * CPython 3.12 and later can run each function through a trampoline of its own. Its perf map is
 * written a line at a time, whereas its jitdump may stay in a buffer until exit, so the map is what
 * we turn on. Names keep the form that Python documents, py::Cart.total:/app/cart.py.
 */
#include "common/arch.h"
#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/python/reader.h"
#include "runtimes/python/trampoline_x86_64.h"

/*
 * Python reads a number. A script that sets the variable to 1 wants to keep its map, and only a
 * different value can show that it did.
 */
#define OUR_VALUE "01"
#define FIRST_MINOR_VERSION 12
#define NEWEST_READ_VERSION 15
#define PREFIX "py::"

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
	return version_suffix(mapping);
}

static enum launched_build inspect(const char *path, const struct elf_file *file)
{
	const char *suffix = version_suffix(&(struct mapping_info){ .path = path });

	if (!file->elf || (!suffix && strcmp(text_base_name(path), "python") != 0))
		return BUILD_OF_ANOTHER;
	if (!suffix || suffix[0] != '.')
		return BUILD_READABLE;
	long minor = strtol(suffix + 1, NULL, 10);

	if (minor < FIRST_MINOR_VERSION)
		return BUILD_IGNORES_SETTINGS;
	return minor <= NEWEST_READ_VERSION ? BUILD_READABLE : BUILD_UNKNOWN;
}

static void rewrite(struct runtime_process *process, struct code_info *code, struct buffer *scratch)
{
	(void)scratch;
	/* A map has no code, and a short script is gone before its memory can be read. */
	if (!code->bytes && process->context->info->arch == ARCH_X86_64 &&
	    text_starts_with(code->name, PREFIX))
		code->bytes = python_x86_64_trampoline(code->size);
}

static bool is_python_map(const char *head)
{
	return strstr(head, " " PREFIX);
}

struct python {
	bool is_too_old;
	bool runs_python; /* perf and gdb, say, only link it */
};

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

static struct error *observe(struct runtime_process *process, const struct mapping_info *mapping)
{
	struct python *python = process->state;
	const char *suffix = version_suffix(mapping);

	/* A program that embeds Python counts as running it once it loads an extension module. */
	python->runs_python |= text_starts_with(text_base_name(mapping->path), "python3") ||
			       strstr(mapping->path, ".cpython-3");
	if (suffix && suffix[0] == '.' && suffix[1] >= '0' && suffix[1] <= '9')
		python->is_too_old = strtol(suffix + 1, NULL, 10) < FIRST_MINOR_VERSION;
	return NULL;
}

static struct target_error *explain_missing_map(struct runtime_process *process)
{
	const struct python *python = process->state;

	if (!runtime_lacks_files(process) || process->is_fork ||
	    !(python->runs_python || text_starts_with(process->target->name, "python")))
		return NULL;
	if (process->owns_perf_map && !python->is_too_old)
		return target_error_create(0,
					   "stacks show the interpreter but not Python functions, "
					   "as it wrote no perf map; give it a writable /tmp");
	if (python->is_too_old)
		return target_error_create(0,
					   "stacks show the interpreter but not Python functions, "
					   "which takes Python 3.12 or later");
	return target_error_create(0,
				   "stacks show the interpreter but not Python functions; start it "
				   "with -X perf or PYTHONPERFSUPPORT=1");
}

static struct error *poll_process(struct runtime_process *process)
{
	runtime_advise(process, explain_missing_map(process));
	return NULL;
}

const struct adapter python_adapter = {
	.name = "python",
	.alias = "python3",
	.survives_fork = true,
	.may_be_replaced = true,
	.state_size = sizeof(struct python),
	.reader = &python_reader,
	.configure = configure,
	.inspect = inspect,
	.recognize = recognize,
	.rewrite = rewrite,
	.open = open_process,
	.observe = observe,
	.poll = poll_process,
};
