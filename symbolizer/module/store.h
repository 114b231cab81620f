/*
 * Modules, and what has been loaded for each. Processes that map the same file share its module.
 * Whatever was loaded can be dropped at a change, and is loaded again when it is next needed.
 */
#pragma once

#include "common/hash_map.h"
#include "symbolizer/elf/go_table.h"
#include "symbolizer/elf/symbols.h"
#include "symbolizer/search/file.h"
#include "symbolizer/space/late_names.h"

struct module_entry {
	struct module module;
	uint32_t version;         /* changes when an answer given earlier may no longer hold */
	uint32_t defined_version; /* the same for answers from `defined_symbols` */
	uint32_t last_used;       /* in trims */
	size_t references;
	uint64_t key; /* in the table's `files`, or 0 */
	struct file_identity identity;
	uint64_t mapped_time;
	uint64_t last_address; /* where a process last found it */
	bool is_defined;       /* by a reader */
	struct range_map defined_symbols;
	struct late_names late_names;

	/* Loaded on demand. */
	int failed_pid;
	uint8_t failures;
	bool has_asked_servers;
	bool has_tried_lines;
	struct elf_file *file;
	struct elf_file *debug;
	struct elf_symbols *elf_symbols;
	struct go_table go; /* this and the next are read with `elf_symbols` */
	struct extent plt_bounds;
	struct source_lines *lines;
	struct kernel_module *kernel;
	struct hash_map symbols; /* those that were asked for */
	struct attachment unwind;
	size_t symbol_memory;
	size_t unwind_memory;

	char path[];
};

struct module_table {
	struct file_search search;
	uint64_t *last_id;
	uint32_t trims;
	VECTOR(struct module_entry *) all;
	VECTOR(struct module_entry *) open; /* those that have a file */
	struct hash_map files;
};

static inline struct module_entry *module_entry_of(const struct module *module)
{
	return container_of(module, struct module_entry, module);
}

void module_table_deinit(struct module_table *table);
/* Frees modules that nothing has mapped for a while, and unloads the least used past the budget. */
void module_table_trim(struct module_table *table);
/* Unloads modules if too many files are open. */
void module_table_limit_files(struct module_table *table);

/* These give a module with no references, which lasts at least until the next trim, or NULL. */
struct module_entry *module_create(struct module_table *table, const struct module *fields);
struct module_entry *module_for_file(struct module_table *table, const struct module *fields,
				     const struct file_identity *identity, uint64_t time);

/* Fills in the path and identity of `wanted`. False if the file cannot be had. */
bool module_open(struct module_table *table, struct module_entry *entry, struct wanted_file wanted);
/* The separate debug file of an open module, downloaded if need be, or NULL. */
struct elf_file *module_debug_file(struct module_table *table, struct module_entry *entry);

/* The half in module_symbols.c. */

/* Lines, then all the strings, follow it. */
struct stored_symbol {
	struct range_value shared;
	struct symbol symbol;
	struct code_line lines[];
};

/* A copy with a new id, to be released with free(). NULL if memory ran out. */
struct stored_symbol *stored_symbol_create(struct module_table *table, const struct symbol *fields);

bool module_define_symbol(struct module_table *table, struct module_entry *entry,
			  const struct symbol *fields);
const struct symbol *module_defined_symbol(const struct module_entry *entry, uint64_t offset);
/* The symbol that the file of an open module gives an offset. */
const struct symbol *module_file_symbol(struct module_table *table, struct module_entry *entry,
					uint64_t offset);
/*
 * The module's lasting symbol for a range of offsets. With no name, only one that it has
 * already.
 */
const struct symbol *module_keep_symbol(struct module_table *table, struct module_entry *entry,
					uint64_t offset, uint64_t size, const char *name);
/* What the DWARF of an open module says of an offset. May be 0. */
size_t module_source_frames(struct module_table *table, struct module_entry *entry, uint64_t offset,
			    const struct source_frame **frames);
