/* The agent's flags that say where to push, and how. */
#pragma once

#include "cli/agent_request.h"

/* --push itself, and those that need it. */
extern const struct flag push_flag[], push_flags[];

/* For --service and --label, which both the recordings and the pushes get. */
struct error *parse_pushed_service(const struct flag_use *use);
struct error *parse_pushed_label(const struct flag_use *use);

struct push_options default_push_options(void);
/* Checks the flags together. With --push, it also sets the default event. */
struct error *complete_push_options(struct agent_request *request);
