#include "symbolizer/search/debuginfod.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static void start(struct debuginfod *debuginfod, const struct logger *logger)
{
	const char *urls = getenv("DEBUGINFOD_URLS");

	debuginfod->is_started = true;
	if (!urls || !urls[strspn(urls, " ")])
		return;
	/* Never unloaded: libcurl and its TLS libraries do not survive that. */
	void *library = dlopen("libdebuginfod.so.1", RTLD_LAZY | RTLD_LOCAL);

	if (!library) {
		log_warning(logger, "ignoring DEBUGINFOD_URLS: %s; install libdebuginfod1",
			    dlerror());
		return;
	}
	void *(*begin)(void) = dlsym(library, "debuginfod_begin");

	debuginfod->end = dlsym(library, "debuginfod_end");
	debuginfod->find[DEBUGINFOD_EXECUTABLE] = dlsym(library, "debuginfod_find_executable");
	debuginfod->find[DEBUGINFOD_DEBUG_FILE] = dlsym(library, "debuginfod_find_debuginfo");
	if (begin && debuginfod->end && debuginfod->find[0] && debuginfod->find[1])
		debuginfod->client = begin();
}

void debuginfod_deinit(struct debuginfod *debuginfod)
{
	if (debuginfod->client)
		debuginfod->end(take(debuginfod->client));
}

int debuginfod_fetch(struct debuginfod *debuginfod, const struct logger *logger,
		     enum debuginfod_kind kind, const struct build_id *id)
{
	if (!debuginfod->is_started)
		start(debuginfod, logger);
	if (!debuginfod->client || !id->size)
		return -1;
	int fd = debuginfod->find[kind](debuginfod->client, id->bytes, id->size, NULL);

	/* A silent server would cost its whole timeout again for every file. */
	if (fd == -ETIME || fd == -ETIMEDOUT) {
		log_warning(logger, "the servers in DEBUGINFOD_URLS timed out; not asking again");
		debuginfod_deinit(debuginfod);
	}
	return fd < 0 ? -1 : fd;
}
