#include "runtimes/mono/launch/launch.h"

#include <inttypes.h>

static bool asks_for_hook(const char *options)
{
	return options && strstr(options, "--profile=mixprof:");
}

static struct error *set_hook_options(const struct adapter_session *session, struct launch *launch,
				      const char *folder)
{
	char item[PATH_MAX];

	if (!session)
		return launch_append(launch, "MIXPROF_MONO", ',', "tidy");
	/* Whoever chose the hook's folder wants the files there afterwards. */
	if (!strstr(launch_get(launch, "MIXPROF_MONO") ?: "", "folder=") &&
	    !strstr(launch_get(launch, "MONO_ENV_OPTIONS") ?: "", "folder=")) {
		snprintf(item, sizeof(item), "folder=%s", folder);
		TRY(launch_append(launch, "MIXPROF_MONO", ',', item));
	}
	snprintf(item, sizeof(item), "alloc=%" PRIu64,
		 session->options->has_probes ? runtimes_allocation_period(session->options) : 0);
	TRY(launch_append(launch, "MIXPROF_MONO", ',', item));
	return session->options->wants_lines ? launch_append(launch, "MIXPROF_MONO", ',', "lines")
					     : NULL;
}

struct error *mono_configure(struct adapter_session *session, struct launch *launch)
{
	const char *folder;
	char hook[PATH_MAX];

	/* A recording says this only if a Mono turns up. */
	if (!hook_file_find(MONO_HOOK_FILE, hook)) {
		if (!session)
			log_warning(launch->logger,
				    "cannot find " MONO_HOOK_FILE " beside mixprof or in "
				    "../lib/mixprof, so there are no settings for Mono");
		return NULL;
	}
	TRY(launch_folder(launch, &folder));
	if ((session && !folder) || !hook_file_offer(launch, folder, hook))
		return NULL;
	if (!asks_for_hook(launch_get(launch, "MONO_ENV_OPTIONS")))
		TRY(launch_append(launch, "MONO_ENV_OPTIONS", ' ', "--profile=mixprof"));
	TRY(set_hook_options(session, launch, folder));
	/* Preloading disturbs sanitized, 32-bit and chrooted programs, so it is not for all. */
	if (session && session->options->command &&
	    mono_is_embedded_in(session->options->command, launch_get(launch, "PATH")))
		TRY(launch_append(launch, "LD_PRELOAD", ':', hook));
	*strrchr(hook, '/') = '\0';
	return launch_append(launch, "LD_LIBRARY_PATH", ':', hook);
}
