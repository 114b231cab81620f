/* Finds the programs that a command is likely to run, by reading its words and its scripts. */
#pragma once

#include <stdbool.h>

struct program_visitor {
	/* Gets each regular file that is not a script. True if it is what is being looked for. */
	bool (*visit)(struct program_visitor *visitor, const char *path);
	/* Look up a shell script's bare words in PATH, and not only those of a #! line. */
	bool searches_shell_words;
	int files_left;
};

/*
 * Whether any visit returned true. The words after such a program are its arguments, and are not
 * looked at, but shell text may run several programs. `path` is the value of PATH, or NULL.
 * A file that only a script or shell text names is skipped if its file system could stall.
 */
bool command_visit_programs(char *const *command, const char *path,
			    struct program_visitor *visitor);
/* The same for the file `name` in the folder of `file`, which is not read if it is a script. */
bool command_visit_sibling(const char *file, const char *name, struct program_visitor *visitor);
