/*
 * The stage that takes a runtime's machinery out of stacks, so that self time lands on the
 * program's own functions. It goes by what a sample and its sites say, so a recording needs no
 * other file. It comes after the namer, and after anything that writes a recording.
 */
#pragma once

#include "stream/sink.h"

/* For one stream. */
struct error *fold_stage_create(struct sink *next, struct sink **out);

/* The runtime in whose language a frame of the sample is written. */
static inline enum runtime_id frame_runtime(const struct sample *sample, const struct site *site)
{
	if (site->module && site->module->kind == MODULE_JIT)
		return site->module->runtime ?: sample->runtime;
	return site->symbol ? site->symbol->runtime : RUNTIME_ID_NONE;
}
