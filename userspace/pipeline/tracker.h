/*
 * The stage that keeps the symbolizer in step with the stream, and gives each sample its thread
 * name, process name, cgroup path and image. It passes every event on after applying it. A process
 * is forgotten a second after its last thread exits, since it can still be sampled on its way out.
 * In a live stream, it also sends the exits whose records were lost.
 */
#pragma once

#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct error *tracker_create(struct symbolizer *symbolizer, bool is_live, struct sink *next,
			     struct sink **out);
