/* Names the code of a Mono that has no hook, by reading the process and never touching it. */
#pragma once

#include "runtimes/runtime_process.h"

struct mono_attachment;

enum mono_phase {
	MONO_PHASE_STARTING, /* it has no domain yet, and may still load the hook */
	MONO_PHASE_HOOKED,
	MONO_PHASE_UNHOOKED, /* or unreadable, which mono_attachment_poll() then reports */
	MONO_PHASE_GONE,
};

/* Whether a file of this name is Mono's program or library. */
bool mono_is_runtime_file(const char *name);

/* Reads nothing until it is asked for the phase or polled. */
struct error *mono_attachment_create(struct runtime_process *process, struct mono_attachment **out);
void mono_attachment_destroy(struct mono_attachment *attachment);

/* Takes each executable mapping, from the one that showed the process to be Mono. */
struct error *mono_attachment_observe(struct mono_attachment *attachment,
				      const struct mapping_info *mapping);
/* In real time, which runs ahead of the stream. */
enum mono_phase mono_attachment_phase(struct mono_attachment *attachment);
/* Whether the runtime is in some other program than `mono`. */
bool mono_attachment_is_embedded(const struct mono_attachment *attachment);
/* Announces the code that came and went since the last call. */
struct error *mono_attachment_poll(struct mono_attachment *attachment);
