/* The two ways in: Mono's --profile option, and LD_PRELOAD for a host that embeds it. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "hook/mono/callbacks.h"
#include "hook/mono/heap_shot.h"
#include "hook/mono/mono_api.h"
#include "hook/mono/writer.h"
#include "hook/probes.h"

exported void mono_profiler_init_mixprof(const char *description);

/* `caller` is any address in Mono. If no file can be made, no callback is registered. */
static void install(const void *caller, const char *description)
{
	static atomic_flag is_installed = ATOMIC_FLAG_INIT;
	struct options options;

	if (atomic_flag_test_and_set(&is_installed))
		return;
	if (!mono_api_bind(caller)) {
		atomic_flag_clear(&is_installed);
		return;
	}
	options_init(&options, description);
	if (!writer_start(&options))
		return;

	void *profiler = mono.profiler_create(NULL);

	code_callbacks_subscribe(profiler, &options);
	runtime_callbacks_subscribe(profiler);
	call_callbacks_subscribe(profiler, &options);
	heap_shot_subscribe(profiler);
}

void mono_profiler_init_mixprof(const char *description)
{
	install(__builtin_return_address(0), description);
}

/*
 * Only the `mono` program reads MONO_ENV_OPTIONS. But in any host, Mono calls getenv("MONO_LLDB")
 * as it starts, just before it makes its first code, so the hook installs itself then. Unlike
 * dlopen() and dlsym(), getenv() does not depend on who calls it, so interposing it is safe.
 */
exported char *getenv(const char *name)
{
	if (strcmp(name, "MONO_LLDB") == 0)
		install(__builtin_return_address(0), NULL);
	return secure_getenv(name);
}
