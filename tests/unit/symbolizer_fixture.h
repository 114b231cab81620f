/* Shorthand for the symbolizer's tests. */
#pragma once

#include <string.h>

#include "symbolizer/symbolizer.h"
#include "tests/unit/unit.h"

static inline struct symbolizer *symbolizer_with(struct symbolizer_options options)
{
	struct symbolizer *symbolizer;

	if (!unit_check_error(symbolizer_create(&options, &symbolizer), NULL, __FILE__, __LINE__))
		abort();
	return symbolizer;
}

/* "" if it has none. */
static inline const char *name_at(struct symbolizer *symbolizer, int pid, uint64_t time,
				  uint64_t address)
{
	const struct site *site = symbolizer_site(symbolizer, pid, time, address);

	return site->symbol ? site->symbol->name : "";
}

static inline void map_path(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t start,
			    uint64_t size, const char *path)
{
	struct mapping_info mapping = { .start = start, .size = size, .path = path };

	REQUIRE_OK(symbolizer_map(symbolizer, pid, time, &mapping));
}
