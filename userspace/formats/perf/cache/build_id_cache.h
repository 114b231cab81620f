/*
 * perf's build-id cache, usually ~/.debug. An entry is the folder PATH/ID, and a link to it from
 * .build-id/XX/REST. Every access is made with the owner's rights, so the owner's links lead only
 * where the owner may write. Those of other users are refused. Files appear whole or not at all.
 */
#pragma once

#include "common/file.h"
#include "formats/perf/cache/symbol_file.h"

struct build_id_cache {
	const char *folder;
	const struct file_owner *owner; /* NULL for the current user */
	enum arch arch;
};

/*
 * Whether perf will find the file that ran, at `path` or in the cache. A file with no build-id is
 * told by its inode, which may be 0 if unknown.
 */
bool build_id_cache_finds(const struct build_id_cache *cache, const char *path,
			  const struct build_id *id, uint64_t inode);

/* Stores symbols under an id that no real file has. */
struct error *build_id_cache_store(const struct build_id_cache *cache, const char *path,
				   const struct build_id *id, const struct symbol_list *symbols);
/* Stores the running kernel's symbol list where perf record does. */
struct error *build_id_cache_store_kallsyms(const struct build_id_cache *cache,
					    const struct build_id *id);
/*
 * If a real file is gone, stores a substitute: `symbols`, joined by those that other recordings
 * stored, as its debug file, so that the binary still comes first wherever it turns up. If the file
 * is back, removes the substitute. Sets `is_stored`.
 */
struct error *build_id_cache_update_substitute(const struct build_id_cache *cache, const char *path,
					       const struct build_id *id,
					       struct symbol_list *symbols, bool *is_stored);
