/* The flags, and the handling of signals, that record, stat, top and agent share. */
#pragma once

#include "cli/flags.h"
#include "session/session.h"

/* The first member of a command's settings. */
struct sampling {
	struct session_options options;
	struct buffer events;
	VECTOR(const char *) command_line;
};

extern const struct flag selection_flags[], sampling_flags[];
/* Those that top lacks, or has meanings of its own for. */
extern const struct flag recording_flags[];

struct error *sampling_parse_events(const struct flag_use *use);
struct error *sampling_parse_filter(const struct flag_use *use);
struct error *sampling_parse_delay(const struct flag_use *use);
/* flags_parse(), which also takes the operands as the command, and checks the flags together. */
struct error *sampling_parse_flags(struct sampling *sampling, int argc, char **argv);
void sampling_deinit(struct sampling *sampling);

/* From here on SIGINT, SIGTERM and SIGHUP only ask for a stop. Call it after session_create(). */
void sampling_catch_signals(void);
bool sampling_is_interrupted(void);
int sampling_interruptions(void);
/*
 * Lets this thread keep up on an overloaded machine, if it may and the user has not chosen a
 * niceness. Call it after session_create(), or the command would inherit it.
 */
void sampling_raise_priority(void);
