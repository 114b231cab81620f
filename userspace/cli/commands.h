/* Each command's file defines its row, and main.c lists them. */
#pragma once

#include "cli/flags.h"

extern const struct command agent_command, annotate_command, diff_command, doctor_command,
	env_command, heap_command, list_command, record_command, report_command, script_command,
	stat_command, symbols_command, top_command;
