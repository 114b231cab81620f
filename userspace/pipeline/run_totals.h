/* Adds up each event of a run, and gives the ratios between them, as perf stat would. */
#pragma once

#include "common/buffer.h"
#include "stream/sink.h"

/* A stage that changes nothing. */
struct error *run_totals_create(struct sink *next, struct sink **out);
/* Appends a printable line for each event, if the stream has several. */
void run_totals_describe(const struct sink *stage, struct buffer *out);
