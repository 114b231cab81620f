/* Downloads files by build-id from the servers in DEBUGINFOD_URLS, through libdebuginfod. */
#pragma once

#include "common/log.h"
#include "symbolizer/code.h"

enum debuginfod_kind {
	DEBUGINFOD_EXECUTABLE,
	DEBUGINFOD_DEBUG_FILE,
	DEBUGINFOD_KIND_COUNT,
};

/* A zeroed client loads the library at its first request. */
struct debuginfod {
	bool is_started;
	void *client;
	void (*end)(void *client);
	int (*find[DEBUGINFOD_KIND_COUNT])(void *client, const uint8_t *id, int size, char **path);
};

void debuginfod_deinit(struct debuginfod *debuginfod);
/* A descriptor, or -1. */
int debuginfod_fetch(struct debuginfod *debuginfod, const struct logger *logger,
		     enum debuginfod_kind kind, const struct build_id *id);
