/*
 * Commands and their flags. A flag is one row, from which the parser, --help, the man page and the
 * shell's completion all come.
 */
#pragma once

#include <getopt.h>

#include "cli/cli.h"

/* One flag on the command line. */
struct flag_use {
	const struct flag *flag;
	const char *name; /* for errors */
	const char *text; /* its value, or NULL */
	void *field;
};

/* A row with no spelling is a heading, and an empty row ends a table. */
struct flag {
	/*
	 * "-x", "--name" or "-x, --name", then any value. "[=VALUE]" is optional. " [VALUE]" is
	 * too, and may also be the next word.
	 */
	const char *spelling;
	const char *help;                                   /* NULL leaves it out of --help */
	struct error *(*parse)(const struct flag_use *use); /* NULL ignores the flag */
	size_t offset; /* of its field in the command's settings; with 0, `parse` has them all */
	size_t size;
	uint64_t lowest;
	uint64_t highest;
};

/* A row's offset and size. */
#define FLAG_FIELD(type, member) offsetof(type, member), sizeof(typeof(((type *)NULL)->member))

/* Parsers. Those for numbers take a field of any integer type. */

struct error *flag_true(const struct flag_use *use);
/* Stores `lowest`. */
struct error *flag_constant(const struct flag_use *use);
struct error *flag_text(const struct flag_use *use);
/* For a value spelt "one|two|three". Stores the word's index. */
struct error *flag_choice(const struct flag_use *use);
/* From `lowest` to `highest`. */
struct error *flag_number(const struct flag_use *use);
/* Seconds, or a number with the unit ms, s, m, h or d. Stores nanoseconds. */
struct error *flag_duration(const struct flag_use *use);
uint64_t flag_parse_duration(const char *text); /* 0 if it is none */
/* Bytes, or a number with the unit K, M or G, of at least `lowest`. */
struct error *flag_size(const struct flag_use *use);
/* Stores a double from 0 to 100. */
struct error *flag_percent(const struct flag_use *use);

/* Adds to a name_vector those between commas, or those in the lines of file://PATH. */
struct error *flag_names(const struct flag_use *use);
/* For a flag of perf's. Its help says what to do instead. */
struct error *flag_refuse(const struct flag_use *use);

#define MAX_FLAG_TABLES 10

struct command {
	const char *name;
	const char *summary; /* one line for the list of commands */
	const char *usage;   /* what --help says before the flags */
	/* argv[0] is the command's name. Returns the exit status. */
	int (*run)(int argc, char **argv);
	const struct flag *flags[MAX_FLAG_TABLES];
	/* More tables, ending in NULL, which --help leaves out. The first row with a name has it.
	 */
	const struct flag *const *unlisted_flags;
	/* The rest of the flags of perf's command of this name. `mixprof help perf` lists them. */
	const struct flag *perf_flags[3];
	bool runs_program; /* the flags end at the first operand */
};

int command_run(const struct command *command, int argc, char **argv);
void command_print_help(const struct command *command);
void command_print_perf_flags(const struct command *command);

/* The rest is about the command that is running. */

/* Leaves `optind` at the operands. Exits after --help. Every error is a usage error. */
struct error *flags_parse(int argc, char **argv, void *settings);
/* The name of a flag of `table` that was given, other than `except`, or NULL. */
const char *flags_given(const struct flag *table, const char *except);
/* Fails if there is an operand at `optind`. */
struct error *flags_check_end(int argc, char **argv);
/* Prints and consumes the error, and points at the command's --help. Returns EXIT_USAGE. */
int command_usage_error(struct error *error);
