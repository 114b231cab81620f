/*
 * Finds the file that a process ran, and its debug file. A candidate counts only if it
 * checks out.
 */
#pragma once

#include "symbolizer/elf/file.h"
#include "symbolizer/options.h"
#include "symbolizer/search/debuginfod.h"
#include "symbolizer/search/identity.h"

#define VDSO_PATH "[vdso]"

struct file_search {
	const struct symbolizer_options *options;
	struct debuginfod debuginfod;
	bool is_own_kernel; /* a recording with no build-ids is of the kernel that we run on */
};

struct wanted_file {
	const char *path;
	struct file_identity identity;
	/* For a live process: */
	int pid;
	struct target *target; /* or NULL */
	uint64_t address;      /* any that maps the file, or 0 */
	uint64_t mapping_start;
	uint64_t mapping_end;
	uint64_t mapped_time;
};

/* All of these give NULL when they find nothing, and else a file that the caller owns. */

struct elf_file *search_file(struct file_search *search, const struct wanted_file *wanted);
/* Looks on this machine, by build-id and then by .gnu_debuglink. */
struct elf_file *search_debug_file(struct file_search *search, const struct wanted_file *wanted,
				   const struct elf_file *file);
/* The file of shared DWARF that dwz made. */
struct elf_file *search_shared_debug_file(struct file_search *search, const struct build_id *id,
					  const char *path);
/* Asks debuginfod, unless the symbolizer is live and so must not wait on the network. */
struct elf_file *search_servers(struct file_search *search, enum debuginfod_kind kind,
				const struct build_id *id);

/* The path of an entry in perf's build-id cache. False if there is no cache or no id. */
bool search_cache_path(const struct file_search *search, const struct build_id *id,
		       const char *entry, char *path, size_t size);
/* Returns `file` if it has this build-id, and else destroys it. */
struct elf_file *keep_if_build(struct elf_file *file, const struct build_id *id);
