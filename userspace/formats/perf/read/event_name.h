/* The name that perf gives an event when its file holds none. */
#pragma once

#include <linux/perf_event.h>

#include "common/buffer.h"

/* Appends it as buffer_printf() does. */
void perf_event_name(const struct perf_event_attr *attr, struct buffer *out);
