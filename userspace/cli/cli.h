/* What the commands share. Results go to standard output, and all else to standard error. */
#pragma once

#include <getopt.h>

#include "common/file.h"
#include "common/log.h"
#include "profile/quality/quality.h"

#define EXIT_USAGE 2

struct command {
	const char *name;
	const char *summary; /* one line for the list of commands */
	const char *help;    /* all of --help, starting with "usage:" */
	/* argv[0] is the command's name. Returns the exit status. */
	int (*run)(int argc, char **argv);
};

/* Prints "mixprof: MESSAGE" lines, made safe for a terminal. */
extern const struct logger cli_logger;

/* Prints and consumes the error. Returns EXIT_FAILURE, or EXIT_SUCCESS if it is NULL. */
int cli_exit_status(struct error *error);
/* Prints and consumes the error, and points at the command's --help. Returns EXIT_USAGE. */
int cli_usage_error(struct error *error);

/*
 * getopt_long() that handles -h and --help, and exits with a usage error for an unknown flag or a
 * missing value. Start `short_options` with "+" to stop at the first operand.
 */
int cli_next_option(int argc, char **argv, const char *short_options,
		    const struct option *long_options);

/* `flag` names the option in errors. */
struct error *cli_parse_number(const char *flag, const char *text, uint64_t lowest,
			       uint64_t highest, uint64_t *out);
/* Seconds, or a number with the unit ms, s, m, h or d. Gives nanoseconds. */
struct error *cli_parse_duration(const char *flag, const char *text, uint64_t *out);
/* Bytes, or a number with the unit K, M or G. */
struct error *cli_parse_size(const char *flag, const char *text, uint64_t *out);

/* Rewrites the status line on a terminal, and does nothing elsewhere. */
void cli_progress(const char *format, ...) printf_like(1);
void cli_progress_clear(void);
void cli_print_quality(const struct quality *quality);

/* The user who ran sudo, or NULL. */
const struct file_owner *cli_invoking_user(void);
/* perf's build-id cache for the invoking user, or NULL if there is no home. */
const char *cli_build_id_cache(void);
