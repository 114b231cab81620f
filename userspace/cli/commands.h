/*
 * The table of commands. A command's file adds its row with COMMAND(), and the linker collects
 * them.
 */
#pragma once

#include "cli/cli.h"

#define COMMAND(variable)                                                                          \
	static const struct command *const variable##_row                                          \
		__attribute__((used, section("mixprof_commands"))) = &(variable)

/* The one that is running. */
extern const struct command *current_command;
