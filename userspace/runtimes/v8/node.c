/*
 * Node's settings, for where its memory cannot be read. Its perf map is written a line at a time,
 * whereas its jitdump is buffered by the megabyte and lands in the working folder, so the map is
 * what we turn on. But V8 aborts if it cannot create the map, so the jitdump serves where /tmp may
 * not be writable.
 */
#include <limits.h>
#include <sys/stat.h>

#include "common/directory.h"
#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/v8/layout.h"
#include "runtimes/v8/reader.h"

#define MAP_OPTION "--perf-basic-prof"
#define NATIVE_STACK "--interpreted-frames-native-stack"
#define OUR_MAP_OPTIONS NATIVE_STACK " " MAP_OPTION
#define OUR_DUMP_OPTIONS NATIVE_STACK " --perf-prof"
#define LIBRARY "libnode.so."
#define MAX_LAUNCHER_NAMES (1 << 20)
#define MAX_SCANNED_ENTRIES 100000

static bool can_write_here(const struct file_owner *user)
{
	struct stat folder;

	if (access(".", W_OK) < 0 || stat(".", &folder) < 0)
		return false;
	if (!user || user->uid == 0)
		return true;
	if (folder.st_uid == user->uid)
		return folder.st_mode & S_IWUSR;
	return folder.st_mode & (folder.st_gid == user->gid ? S_IWGRP : S_IWOTH);
}

static bool is_node(const char *path)
{
	const char *file = text_base_name(path);
	size_t length = strcspn(file, " "); /* before any "(deleted)" */

	if (text_starts_with(file, "nodejs"))
		return length == strlen("nodejs");
	return text_starts_with(file, "node") &&
	       strspn(file + strlen("node"), "-.0123456789") == length - strlen("node");
}

/*
 * Whether a wrapper may give Node another /tmp. The match is loose, since a miss aborts Node and a
 * false match only buffers its names. Node's own arguments do not count.
 */
static bool may_lack_tmp(char *const *command)
{
	static const char *const sandboxes[] = {
		"bwrap", "chroot", "firejail", "minijail", "nsenter", "nsjail", "unshare",
	};

	for (; command && *command && !is_node(*command); command++) {
		for (size_t i = 0; i < ARRAY_SIZE(sandboxes); i++) {
			if (strstr(*command, sandboxes[i]))
				return true;
		}
	}
	return access("/tmp", W_OK) < 0;
}

/* NODE_OPTIONS may not say where the log goes, but Node's own command line may. */
static struct error *configure_command(struct adapter_session *session, struct launch *launch)
{
	char *const *command = session->options->command;
	const char *folder;
	char *log;

	if (!command || !is_node(command[0]) || access("/tmp", W_OK) < 0 ||
	    strstr(launch_get(launch, "NODE_OPTIONS") ?: "", "--perf"))
		return NULL;
	for (char *const *word = command + 1; *word; word++) {
		if (text_starts_with(*word, "--perf") || text_starts_with(*word, "--prof") ||
		    text_starts_with(*word, "--log"))
			return NULL;
	}
	TRY(launch_folder(launch, &folder));
	if (!folder)
		return NULL;
	TRY_ALLOC(asprintf(&log, "--logfile=%s/v8.log", folder) >= 0);
	session->state = log;
	return launch_add_options(
		launch, command,
		(char *[]){ MAP_OPTION, NATIVE_STACK, "--no-logfile-per-isolate", log, NULL });
}

static struct error *configure(struct adapter_session *session, struct launch *launch)
{
	const char *options = launch_get(launch, "NODE_OPTIONS") ?: "";

	/* If V8 cannot create its log in the working folder, it logs to standard output. */
	if (session && !can_write_here(launch->user))
		return configure_command(session, launch);
	if (strstr(options, MAP_OPTION) || strstr(options, "--perf_basic_prof"))
		return launch_append(launch, "NODE_OPTIONS", ' ', NATIVE_STACK);
	if (!session)
		return launch_append(launch, "NODE_OPTIONS", ' ', MAP_OPTION " " NATIVE_STACK);

	const char *ours =
		may_lack_tmp(session->options->command) ? OUR_DUMP_OPTIONS : OUR_MAP_OPTIONS;

	TRY(launch_append(launch, "NODE_OPTIONS", ' ', ours));
	return launch_note_setting(launch, "NODE_OPTIONS", ours);
}

static void close_session(struct adapter_session *session)
{
	free(take(session->state));
}

static bool recognize(const struct mapping_info *mapping)
{
	return is_node(mapping->path) ||
	       text_starts_with(text_base_name(mapping->path), "libnode.so");
}

static enum launched_build inspect(const char *path, const struct elf_file *file)
{
	CLEANUP(buffer_deinit) struct buffer names = {};
	struct v8_layout layout;

	if (!file->elf || !is_node(path))
		return BUILD_OF_ANOTHER;
	if (elf_file_read_section(file, ".dynstr", MAX_LAUNCHER_NAMES, &names)) {
		buffer_u8(&names, '\0');

		const char *library =
			names.failed ? NULL
				     : memmem(names.data, names.size, LIBRARY, strlen(LIBRARY));

		if (library)
			return v8_knows_library(strtoul(library + strlen(LIBRARY), NULL, 10))
				       ? BUILD_READABLE
				       : BUILD_UNKNOWN;
	}
	/* A version manager's stand-in may have the same name. */
	if (!elf_file_export(file, "node_module_register", &(Elf64_Sym){}))
		return BUILD_READABLE;
	OWNED(target_error) error = v8_layout_find(&(struct runtime_image){ file }, &layout);

	return error ? BUILD_UNKNOWN : BUILD_READABLE;
}

static const char *tier_of_mark(char mark)
{
	switch (mark) {
	case '~':
		return "interpreted";
	case '^':
		return "baseline";
	case '+':
		return "maglev";
	case '*':
		return "turbofan";
	default:
		return NULL;
	}
}

/* WebAssembly is NAME-INDEX-TIER. */
static bool rewrite_wasm(const char *name, struct code_info *code, struct buffer *scratch)
{
	const char *tier = strrchr(name, '-');
	const char *index = tier;

	if (!tier || (strcmp(tier, "-liftoff") != 0 && strcmp(tier, "-turbofan") != 0))
		return false;
	while (index > name && index[-1] >= '0' && index[-1] <= '9')
		index--;
	if (index == tier || index < name + 2 || index[-1] != '-')
		return false;
	buffer_printf(scratch, "%.*s", (int)(index - 1 - name), name);
	code->variant = tier + 1;
	return true;
}

/* "JS:*total /app/cart.js:3:15" becomes "total /app/cart.js:3:15", of the variant "turbofan". */
static void rewrite(struct runtime_process *process, struct code_info *code, struct buffer *scratch)
{
	static const char *const prefixes[] = {
		"JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Eval:", "Script:",
	};
	const char *name = NULL;

	(void)process;
	if (!code->unwind_data)
		code->frame = CODE_FRAME_POINTER;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes) && !name; i++) {
		if (text_starts_with(code->name, prefixes[i]))
			name = code->name + strlen(prefixes[i]);
	}
	if (!name || !*name)
		return;
	code->variant = tier_of_mark(*name);
	if (code->variant)
		name += name[1] == '\'' ? 2 : 1; /* the quote marks code specialised to a context */
	if (code->variant || !rewrite_wasm(name, code, scratch))
		buffer_printf(scratch, "%s%s", *name == ' ' || !*name ? "(anonymous)" : "", name);
	if (!scratch->failed)
		code->name = (const char *)scratch->data;
}

static bool is_v8_map(const char *head)
{
	return strstr(head, " Builtin:");
}

static bool is_idle_log(const char *head)
{
	return text_starts_with(head, "v8-version,") && !strstr(head, "\ncode-creation,") &&
	       !strstr(head, "\nshared-library,") && !strstr(head, "\nprofiler,");
}

/* Any of V8's perf options also starts a log for each isolate, which no allowed option prevents. */
static struct error *remove_logs(struct runtime_process *process, const char *folder_path)
{
	cleanup_close int path_fd = -1;
	char suffix[32];
	char path[PATH_MAX];
	int count = 0;

	if (folder_path)
		target_error_destroy(
			target_open_path(process->target, folder_path, true, &path_fd));

	CLEANUP(directory_close) DIR *folder = directory_open(path_fd, ".");

	snprintf(suffix, sizeof(suffix), "-%d-v8.log", process->inner_pid);
	directory_for_each(name, folder) {
		if (++count > MAX_SCANNED_ENTRIES)
			break;
		if (text_starts_with(name, "isolate-") && text_ends_with(name, suffix) &&
		    snprintf(path, sizeof(path), "%s/%s", folder_path, name) < PATH_MAX)
			TRY(runtime_remove_later(process, path, is_idle_log));
	}
	return NULL;
}

/* The session's state is the --logfile option, if configure_command() added options. */
static bool has_our_command_line(struct runtime_process *process)
{
	return process->is_launched && process->session->state &&
	       (runtime_has_argument(process, process->session->state) ||
		!runtime_is_alive(process));
}

struct node {
	bool owns_jitdump;
	/* The first log is in the folder that the process started in, which it may have left. */
	char *first_folder;
};

static struct error *open_process(struct runtime_process *process)
{
	static const char *const their_map[] = { MAP_OPTION, "--perf_basic_prof", NULL };
	static const char *const their_dump[] = { "--perf-prof", "--perf_prof", NULL };
	struct node *node = process->state;
	char path[32];

	node->first_folder = runtime_getenv(process, "PWD");
	node->owns_jitdump =
		runtime_has_only_our_setting(process, "NODE_OPTIONS", OUR_DUMP_OPTIONS, their_dump);
	process->owns_perf_map =
		runtime_has_only_our_setting(process, "NODE_OPTIONS", OUR_MAP_OPTIONS, their_map) ||
		has_our_command_line(process);
	runtime_perf_map_path(process, path);
	return process->owns_perf_map ? runtime_remove_later(process, path, is_v8_map) : NULL;
}

static struct error *poll_process(struct runtime_process *process)
{
	if (process->is_launched && process->session->is_configured && !process->owns_perf_map &&
	    runtime_lacks_files(process))
		runtime_advise(
			process,
			target_error_create(0, "it wrote no perf map; "
					       "record from a folder that it can write to and let "
					       "NODE_OPTIONS reach it, or run node " MAP_OPTION
					       " " NATIVE_STACK
					       " --no-logfile-per-isolate --logfile=/tmp/v8.log"));
	return NULL;
}

static struct error *stop(struct runtime_process *process)
{
	const struct node *node = process->state;

	if (!process->owns_perf_map && !node->owns_jitdump)
		return NULL;
	if (node->owns_jitdump && process->jitdump_path)
		TRY(runtime_remove_later(process, process->jitdump_path, NULL));
	if (node->first_folder &&
	    strcmp(node->first_folder, process->target->working_folder ?: "") != 0)
		TRY(remove_logs(process, node->first_folder));
	return remove_logs(process, process->target->working_folder);
}

static void close_process(struct runtime_process *process)
{
	free(((struct node *)process->state)->first_folder);
}

const struct adapter node_adapter = {
	.name = "node",
	.alias = "nodejs",
	.frame_pointers = FRAME_POINTERS_KEPT,
	.state_size = sizeof(struct node),
	.reader = &v8_reader,
	.configure = configure,
	.close_session = close_session,
	.inspect = inspect,
	.recognize = recognize,
	.rewrite = rewrite,
	.open = open_process,
	.poll = poll_process,
	.stop = stop,
	.close = close_process,
};
