#include "runtimes/command_programs.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/text.h"

#define MAX_WORDS 512
#define MAX_SCRIPT_SIZE 16384
#define SHELL_SEPARATORS " \t\r\n;&|()<>\"'`="

struct search {
	struct program_visitor *visitor;
	const char *path; /* NULL if scripts are not read */
	int words_left;
	bool expects_script; /* the last program was a shell, so a file needs no #! line */
};

static bool visit_file(struct search *search, const char *path);

bool command_visit_sibling(const char *file, const char *name, struct program_visitor *visitor)
{
	char path[PATH_MAX];

	return snprintf(path, sizeof(path), "%.*s%s", (int)(text_base_name(file) - file), file,
			name) < PATH_MAX &&
	       visit_file(&(struct search){ .visitor = visitor }, path);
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
	    command_visit_sibling(script, text_base_name(word), search->visitor))
		return true;
	if (strchr(word, '/'))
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
	bool is_found = false;

	for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
		if (line[strspn(line, " \t")] == '#')
			continue;
		for (char *word; (word = strsep(&line, SHELL_SEPARATORS));)
			is_found |= *word && visit_word(search, word, script, searches_path);
	}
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

static bool visit_file(struct search *search, const char *path)
{
	struct stat status;
	char text[MAX_SCRIPT_SIZE + 1] = "";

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
