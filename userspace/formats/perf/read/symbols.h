/* Rebuilds from a recording the build-id cache entries that stock perf needs to name its frames. */
#pragma once

#include "formats/perf/cache/build_id_cache.h"
#include "formats/reader.h"

struct restored_symbols {
	size_t files;
	size_t symbols;
};

/* The cache's `arch` is taken from the recording. */
struct error *perf_data_restore_symbols(const struct reader_input *file,
					struct build_id_cache cache,
					struct restored_symbols *restored);
