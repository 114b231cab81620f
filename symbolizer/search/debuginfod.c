#include "symbolizer/search/debuginfod.h"

#include <errno.h>
#include <string.h>

#include "common/dynamic_library.h"

static void start(struct debuginfod *debuginfod, const struct logger *logger)
{
	const char *urls = getenv("DEBUGINFOD_URLS");

	debuginfod->is_started = true;
	if (!urls || !urls[strspn(urls, " ")])
		return;
	void *(*begin)(void);
	const struct dynamic_symbol symbols[] = {
		{ "debuginfod_begin", &begin },
		{ "debuginfod_end", &debuginfod->end },
		{ "debuginfod_find_executable", &debuginfod->find[DEBUGINFOD_EXECUTABLE] },
		{ "debuginfod_find_debuginfo", &debuginfod->find[DEBUGINFOD_DEBUG_FILE] },
		{},
	};
	struct error *error = dynamic_library_load("libdebuginfod.so.1", "libdebuginfod1", symbols);

	if (error)
		log_error(logger, error_wrap(error, "ignoring DEBUGINFOD_URLS"));
	else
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
