/*
 * Finds the file that a process ran, and its debug file. A candidate is used only if its build-id
 * or inode matches. When live, no search waits long for a file system or at all for the network.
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

	/* Private. */
	struct targets *own_targets; /* if the options have none */
	struct target *self;
	bool has_stalled;
	bool has_lacked_descriptors;
};

void file_search_deinit(struct file_search *search);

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
	bool is_pending; /* set by a search that may succeed in a later round */
};

/* All of these give NULL when they find nothing, and else a file that the caller owns. */

struct elf_file *search_file(struct file_search *search, struct wanted_file *wanted);
/* Looks on this machine, by build-id and then by .gnu_debuglink. */
struct elf_file *search_debug_file(struct file_search *search, struct wanted_file *wanted,
				   const struct elf_file *file);
/* The file of shared DWARF that dwz made. */
struct elf_file *search_shared_debug_file(struct file_search *search, const struct build_id *id,
					  const char *path);
/* Asks debuginfod, unless the symbolizer is live and so must not wait on the network. */
struct elf_file *search_servers(struct file_search *search, enum debuginfod_kind kind,
				const struct build_id *id);

/* Whether a live process's file still has this version. False if that cannot be seen. */
bool search_has_version(struct file_search *search, const struct wanted_file *wanted,
			struct file_version version);
/* Whether using this path in our own root could block, as on FUSE or NFS. */
bool search_path_may_stall(struct file_search *search, const char *path);

/* For the files of this folder. */

/* The root with this id, or our own if it is 0. May be NULL. */
struct root *search_root(struct file_search *search, uint64_t id);
/* A path in `root`, or if that is NULL a path that the user chose. */
struct elf_file *search_open(struct file_search *search, struct wanted_file *wanted,
			     struct root *root, const char *path_format, ...) printf_like(4);
/* The path of an entry in perf's build-id cache. False if there is no cache or no id. */
bool search_cache_path(const struct file_search *search, const struct build_id *id,
		       const char *entry, char *path, size_t size);
/* Returns `file` if it has this build-id, and else destroys it. */
struct elf_file *keep_if_build(struct elf_file *file, const struct build_id *id);
