/* What the commands share. Results go to standard output, and all else to standard error. */
#pragma once

#include "common/file.h"
#include "common/log.h"
#include "profile/quality/quality.h"

#define EXIT_USAGE 2

/* Prints "mixprof: MESSAGE" lines, made safe for a terminal. */
extern const struct logger cli_logger;

/* Prints and consumes the error. Returns EXIT_FAILURE, or EXIT_SUCCESS if it is NULL. */
int cli_exit_status(struct error *error);

/* `flag` names the option in errors. */
struct error *cli_parse_number(const char *flag, const char *text, uint64_t lowest,
			       uint64_t highest, uint64_t *out);

/* Rewrites the status line on a terminal, and does nothing elsewhere. */
void cli_progress(const char *format, ...) printf_like(1);
void cli_progress_clear(void);
void cli_print_quality(const struct quality *quality);

/* The user who ran sudo, or NULL. */
const struct file_owner *cli_invoking_user(void);
/* perf's build-id cache for the invoking user, or NULL if there is no home. */
const char *cli_build_id_cache(void);
