/*
 * Decides which runtimes get settings in a launched command. Settings change how programs run, and
 * reach every descendant. So a runtime gets them only if the user asks, or if the command names it
 * and its memory is not enough: it has events, or it cannot be read, which is logged.
 */
#pragma once

#include "runtimes/adapter.h"

/* Whether the command names a runtime that reports its collections and compilations. */
bool launch_has_runtime_events(char *const *command);
/* `sessions` has one for each adapter. */
struct error *launch_configure(struct launch *launch, struct adapter_session *sessions,
			       enum reading_ability ability);
