/* Where a symbolizer looks for files, and how much memory it may use. */
#pragma once

#include "common/log.h"
#include "symbolizer/runtime.h"

#define MAX_SHARDS 8

struct build_id;
struct elf_file;

struct symbolizer_options {
	const struct logger *logger;
	bool is_live;            /* pids and the kernel are this machine's, right now */
	struct targets *targets; /* borrowed; NULL unless live */
	uint32_t shard;       /* keeps its ids apart from those of the stream's other symbolizers */
	const char *symfs;    /* look for files under this folder, or NULL */
	const char *kallsyms; /* a copy of the recorded kernel's symbol list, or NULL */
	const char *build_id_cache; /* perf's ~/.debug, or NULL */
	size_t memory_budget;       /* for tables that can be loaded again; 0 for the default */
	size_t code_budget;         /* for the names of JIT code, which cannot; 0 for the default */
	/* Says which runtime a file implements. May be NULL. */
	enum runtime_id (*runtime_of_file)(const struct elf_file *file);
	/* Gives announced or defined code a better name, or returns NULL. May be NULL. */
	const char *(*rename)(const void *context, const char *name);
	const void *rename_context;
	/* Copies the running kernel's symbol list to the build-id cache. May be NULL. */
	void (*save_kallsyms)(const void *context, const struct build_id *kernel);
	const void *save_context;
};
