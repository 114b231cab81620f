/*
 * The hook's own thread, which Mono knows nothing of and so never stops. It moves events from the
 * ring to their file, reports the heap size and the counters, listens for requests, and keeps both
 * files small.
 */
#pragma once

#include "hook/mono/options.h"

/* Makes the files and starts the thread. False if there is nowhere to write. */
bool writer_start(const struct options *options);
/*
 * False once the files are gone for good. The first call in a forked child gives it files and a
 * thread of its own, so this is not for a thread that has stopped the world.
 */
bool writer_is_running(void);
/* Whether the runtime is in a state to be asked about itself. */
void writer_watch_heap(bool is_watched);
/* Writes out all that is buffered. */
void writer_flush(void);
