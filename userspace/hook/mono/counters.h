/* Mono's own counters, such as those that `mono --stats` prints, as runtime events. */
#pragma once

#include <stdbool.h>

/* Reports those that have changed, or all that are not 0. One thread at a time. */
void report_counters(bool reports_all);
