/* The Mono hook's stream of unloads and runtime events. */
#include "formats/jit/mono_events.h"
#include "tests/fuzz/support.h"

static struct error *read_stream(int fd)
{
	CLEANUP(mono_events_deinit) struct mono_events events;
	struct event event;

	TRY(mono_events_init(&events, fd));
	for (bool found = true; found;) {
		TRY(mono_events_next(&events, &event, &found));
		if (found && event.kind == EVENT_RUNTIME) {
			assert(event.runtime.name && event.runtime.duration <= event.time);
			fuzz_touch_text(event.runtime.name);
			fuzz_touch(event.runtime.detail, event.runtime.detail_size);
			fuzz_reached();
		}
	}
	return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	error_destroy(read_stream(dup(fuzz_file(data, size))));
	return 0;
}
