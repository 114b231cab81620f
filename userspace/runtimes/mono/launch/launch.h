/* Gets the hook into the Mono processes of a command. */
#pragma once

#include "runtimes/adapter.h"
#include "runtimes/hook_file.h"

/* The adapter's configure(). */
struct error *mono_configure(struct adapter_session *session, struct launch *launch);

/*
 * Whether the command seems to run a program that embeds Mono: one that it names, perhaps through
 * scripts, or a library that such a program brings along. `path` is the value of PATH, or NULL.
 */
bool mono_is_embedded_in(char *const *command, const char *path);
