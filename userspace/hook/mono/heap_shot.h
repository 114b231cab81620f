/*
 * Sends the heap to `mixprof heap`, as an .mlpd file with one heap shot. That command listens on a
 * socket beside the hook's files, and the hook calls it. Only the process's user and root may ask.
 */
#pragma once

#include "hook/mono/mono_api.h"

void heap_shot_subscribe(void *profiler);
/* If someone is asking, starts a thread that answers. Only for the hook's own thread. */
void heap_shot_poll(const char *folder);

/* The rest pass Mono's events on. */

void heap_shot_note_collection(enum mono_gc_event event, uint32_t generation);
void heap_shot_note_domain_unloading(void);
/* Ends a shot that is under way, and allows no more. */
void heap_shot_shut_down(void);
