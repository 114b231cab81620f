#include "runtimes/launch_policy.h"

#include <limits.h>

#include "runtimes/command_programs.h"
#include "runtimes/hook_file.h"
#include "runtimes/reader/reader.h"

#define MAX_FILES 64

struct survey {
	struct program_visitor visitor;
	enum launched_build builds[RUNTIME_ID_COUNT];
};

static enum launched_build inspect(const struct adapter *adapter, const char *path,
				   const struct elf_file *file)
{
	if (adapter->inspect)
		return adapter->inspect(path, file);
	bool is_recognized = file->elf && adapter->recognize &&
			     adapter->recognize(&(struct mapping_info){ .path = path });

	return is_recognized ? BUILD_READABLE : BUILD_OF_ANOTHER;
}

static bool note_program(struct program_visitor *visitor, const char *path)
{
	struct survey *survey = container_of(visitor, struct survey, visitor);
	char real_path[PATH_MAX];
	OWNED(elf_file) file = realpath(path, real_path) ? elf_file_open(real_path) : NULL;

	for (size_t i = 0; file && i < adapter_count; i++) {
		enum launched_build *known = &survey->builds[runtime_id_find(adapters[i]->name)];
		enum launched_build build = inspect(adapters[i], real_path, file);

		if (build != BUILD_OF_ANOTHER) {
			*known = max_u64(*known, build);
			return true;
		}
	}
	return false;
}

bool launch_has_runtime_events(char *const *command)
{
	struct survey survey = { .visitor = { note_program, true, MAX_FILES } };

	elf_version(EV_CURRENT);
	command_visit_programs(command, getenv("PATH"), &survey.visitor);
	for (size_t i = 0; i < adapter_count; i++) {
		if (adapters[i]->has_events &&
		    survey.builds[runtime_id_find(adapters[i]->name)] >= BUILD_READABLE)
			return true;
	}
	return false;
}

/* NULL if the reader serves. */
static const char *obstacle(const struct stack_reader *reader, enum launched_build build,
			    enum reading_ability ability)
{
	if (!reader || build == BUILD_UNKNOWN)
		return "this build's stacks cannot be read from its memory";
	if (ability == READS_NO_MEMORY)
		return "reading its memory is not allowed";
	if (ability == READS_NO_FRAMES)
		return "--unwind fp does not read its stacks";
	if (ability == READS_WITHOUT_BPF && !reader->follows_native_frames)
		return "reading its stacks takes BPF";
	return NULL;
}

static struct error *configure(const struct adapter *adapter, struct adapter_session *session,
			       struct launch *launch)
{
	session->is_configured = true;
	return adapter->configure(session, launch);
}

/* Says nothing if the user's own settings were enough. */
static struct error *configure_and_tell(const struct adapter *adapter,
					struct adapter_session *session, struct launch *launch,
					const char *reason)
{
	CLEANUP(buffer_deinit) struct buffer changes = {};
	size_t first = launch->touched.count;
	size_t word_count = launch->command.count;

	TRY(configure(adapter, session, launch));
	for (size_t i = first; i < launch->touched.count; i++) {
		const char *name = launch->touched.items[i];

		if (strcmp(name, SETTINGS_VARIABLE) != 0)
			buffer_printf(&changes, "%s%s", changes.size ? " and " : "", name);
	}
	if (launch->command.count > word_count)
		buffer_printf(&changes, "%soptions", changes.size ? " and " : "");
	TRY_ALLOC(!changes.failed);
	if (changes.size)
		log_warning(
			launch->logger,
			"setting %s for %s, as %s; that can change how it runs, and --no-inject "
			"leaves it alone",
			(const char *)changes.data, adapter->name, reason);
	return NULL;
}

struct error *launch_configure(struct launch *launch, struct adapter_session *sessions,
			       enum reading_ability ability)
{
	const struct runtimes_options *options = sessions->options;
	struct survey survey = { .visitor = { note_program, true, MAX_FILES } };

	elf_version(EV_CURRENT);
	if (options->command)
		command_visit_programs(options->command, launch_get(launch, "PATH"),
				       &survey.visitor);
	for (size_t i = 0; i < adapter_count; i++) {
		const struct adapter *adapter = adapters[i];
		enum runtime_id runtime = runtime_id_find(adapter->name);
		enum launched_build build = survey.builds[runtime];
		const char *reason = obstacle(adapter->reader, build, ability);
		bool is_named = build >= BUILD_READABLE;

		if (!adapter->configure)
			continue;
		if (options->injected_runtimes & 1U << runtime || (is_named && adapter->has_events))
			TRY(configure(adapter, &sessions[i], launch));
		else if (is_named && reason)
			TRY(configure_and_tell(adapter, &sessions[i], launch, reason));
	}
	return native_hook_configure(launch, options);
}
