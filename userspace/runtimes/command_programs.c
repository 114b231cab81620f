#include "runtimes/command_programs.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/text.h"
#include "target/open.h"

#define MAX_WORDS 512
#define MAX_SCRIPT_SIZE 16384
#define SHELL_SEPARATORS " \t\r\n;&|()<>\"'`="

struct search {
	struct program_visitor *visitor;
	const char *path; /* NULL if scripts are not read */
	int words_left;
	bool expects_script; /* the last program was a shell, so a file needs no #! line */
	struct target *self; /* set while reading text, whose files the command may never touch */
};

static bool visit_file(struct search *search, const char *path);

static bool visit_sibling(const char *file, const char *name, struct search search)
{
	char path[PATH_MAX];

	return snprintf(path, sizeof(path), "%.*s%s", (int)(text_base_name(file) - file), file,
			name) < PATH_MAX &&
	       visit_file(&search, path);
}

bool command_visit_sibling(const char *file, const char *name, struct program_visitor *visitor)
{
	return visit_sibling(file, name, (struct search){ visitor });
}

/* `script` is the file that the word came from, or NULL. */
static bool visit_word(struct search *search, const char *word, const char *script,
		       bool searches_path)
{
	char path[PATH_MAX];

	if (search->words_left-- <= 0)
		return false;
	/* Scripts start their programs as "$(dirname $0)/program" and the like. */
	if (script && strchr(word, '/') &&
	    visit_sibling(script, text_base_name(word),
			  (struct search){ search->visitor, .self = search->self }))
		return true;
	if (strchr(word, '/') || (search->expects_script && access(word, R_OK) == 0))
		return visit_file(search, word);
	for (const char *folder = search->path; searches_path && *folder;) {
		int length = strcspn(folder, ":");

		if (snprintf(path, sizeof(path), "%.*s/%s", length, folder, word) < PATH_MAX &&
		    access(path, X_OK) == 0)
			return visit_file(search, path);
		folder += length + (folder[length] == ':');
	}
	return false;
}

static bool visit_text(struct search *search, const char *text, const char *script,
		       bool searches_path)
{
	cleanup_free char *lines = strdup(text);
	OWNED(targets) targets = NULL;
	bool is_found = false;

	if (!search->self) {
		OWNED(error) error = targets_create(0, &targets);

		search->self = error ? NULL : targets_acquire(targets, getpid(), clock_now());
	}
	for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
		if (line[strspn(line, " \t")] == '#')
			continue;
		for (char *word; (word = strsep(&line, SHELL_SEPARATORS));)
			is_found |= *word && visit_word(search, word, script, searches_path);
	}
	if (targets)
		target_release(take(search->self));
	return is_found;
}

/* Whether a #! line names sh, bash or the like. */
static bool names_shell(const char *line)
{
	return text_ends_with(line, "sh") || strstr(line, "sh ");
}

static bool visit_script(struct search *search, const char *path, char *text)
{
	const char *first_line = strsep(&text, "\n") + strlen("#!");

	return visit_text(search, first_line, NULL, true) ||
	       visit_text(search, text ?: "", path,
			  search->visitor->searches_shell_words && names_shell(first_line));
}

static bool may_stall(struct target *self, const char *path)
{
	cleanup_free char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
	struct root *root = roots_own(&self->targets->roots);
	char whole[PATH_MAX];

	return !root || snprintf(whole, sizeof(whole), "%s/%s", folder ?: "", path) >= PATH_MAX ||
	       (!target_stat(self, root, whole, &(struct statx){}) && errno == EREMOTE);
}

static bool visit_file(struct search *search, const char *path)
{
	struct stat status;
	char text[MAX_SCRIPT_SIZE + 1] = "";

	if (search->self && may_stall(search->self, path))
		return false;
	if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
	    search->visitor->files_left-- <= 0)
		return false;

	cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (fd < 0 || read(fd, text, MAX_SCRIPT_SIZE) < 0)
		return false;
	if (text_starts_with(text, "#!"))
		return search->path && visit_script(search, path, text);
	if (search->expects_script && !text_starts_with(text, ELFMAG)) {
		search->expects_script = false;
		return visit_text(search, text, path, search->visitor->searches_shell_words);
	}
	search->expects_script = names_shell(path);
	return search->visitor->visit(search->visitor, path);
}

bool command_visit_programs(char *const *command, const char *path, struct program_visitor *visitor)
{
	struct search search = { visitor, path ?: "/bin:/usr/bin", .words_left = MAX_WORDS };

	for (char *const *word = command; *word; word++) {
		if (visit_word(&search, *word, NULL, true) ||
		    (strpbrk(*word, SHELL_SEPARATORS) && visit_text(&search, *word, NULL, true)))
			return true;
	}
	return false;
}
