/*
 * Modules, and what has been loaded for each. Processes that map the same file share its module.
 * Whatever was loaded can be dropped at a change, and is loaded again when it is next needed.
 */
#pragma once

#include "common/hash_map.h"
#include "symbolizer/elf/eh_frame.h"
#include "symbolizer/elf/go_lines.h"
#include "symbolizer/elf/native_aot.h"
#include "symbolizer/elf/symbols.h"
#include "symbolizer/elf/variables.h"
#include "symbolizer/module/unnamed_sites.h"
#include "symbolizer/search/file.h"

struct module_entry {
	struct module module;
	uint64_t scope;     /* of its sites; changes when an answer given earlier may not hold */
	uint32_t last_used; /* in trims */
	size_t references;
	uint64_t key; /* in the table's `files`, or 0 */
	struct file_identity identity;
	uint64_t mapped_time;
	bool is_defined; /* by a reader */
	bool was_opened;
	struct file_version version; /* when it was first opened */
	struct range_map defined_symbols;
	struct range_map unnamed_functions; /* those that a reader defined or that were asked for */
	struct unnamed_sites unnamed;
	struct module_entry *previous; /* see space_await_name(); referenced */
	struct attachment kernel;      /* the symbols of a part of the kernel */

	/* Loaded on demand. */
	uint64_t pending_round; /* in which its file system last said "not yet" */
	int opener_pid;         /* whose half of the allowance its open files count against */
	int failed_pid;
	uint8_t failures; /* since it was last mapped */
	bool has_failed;  /* since it was last open */
	bool has_asked_servers;
	bool has_tried_lines;
	struct elf_file *file;
	struct elf_file *debug;
	struct elf_symbols *elf_symbols;
	struct go_table go;     /* this and the next two are read with `elf_symbols` */
	struct native_aot *aot; /* or NULL */
	struct extent plt_bounds;
	struct eh_frame_index eh_frame;
	struct elf_variables variables;
	struct source_lines *lines;
	struct go_lines *go_lines;
	struct hash_map symbols; /* those that were asked for */
	struct attachment unwind;
	size_t symbol_memory;
	size_t unwind_memory;

	char path[];
};

struct module_table {
	struct file_search search;
	uint64_t last_id;
	uint32_t trims;
	struct hash_map all;                /* by id */
	VECTOR(struct module_entry *) open; /* those that have a file */
	struct hash_map files;
	struct module_entry *jit; /* of anonymous memory and of announced methods */
	struct module_entry *bpf; /* the same in the kernel */
};

static inline struct module_entry *module_entry_of(const struct module *module)
{
	return container_of(module, struct module_entry, module);
}

/* Modules, symbols, scopes, mappings and changes all take their ids from here. Never 0. */
static inline uint64_t module_table_new_id(struct module_table *table)
{
	return ++table->last_id;
}

static inline void module_renew_scope(struct module_table *table, struct module_entry *entry)
{
	entry->scope = module_table_new_id(table);
}

/* False if memory ran out. */
bool module_table_init(struct module_table *table, const struct symbolizer_options *options);
void module_table_deinit(struct module_table *table);
/* Frees modules that nothing has mapped for a while, and unloads the least used past the budget. */
void module_table_trim(struct module_table *table);
/* Unloads modules if too many files are open. */
void module_table_limit_files(struct module_table *table);

/* These give a module with no references, which lasts at least until the next trim, or NULL. */
struct module_entry *module_create(struct module_table *table, const struct module *fields);
struct module_entry *module_for_file(struct module_table *table, const struct module *fields,
				     const struct wanted_file *mapped);

/* Whether the file is not open, and the process `pid` might lead to it. */
bool module_is_worth_opening(const struct module_table *table, const struct module_entry *entry,
			     int pid);
/* Fills in the path and identity of `wanted`. False if the file cannot be had. */
bool module_open(struct module_table *table, struct module_entry *entry, struct wanted_file wanted);
/* The file of a live process, which the caller owns. NULL on a file system that can stall. */
struct elf_file *module_peek(struct module_table *table, const struct module_entry *entry,
			     struct wanted_file wanted);
/* The separate debug file of an open module, downloaded if need be, or NULL. */
struct elf_file *module_debug_file(struct module_table *table, struct module_entry *entry);

/* The half in symbols.c. */

struct stored_symbol {
	struct range_value shared;
	struct symbol symbol; /* its lines and strings follow */
};

/* A copy with a new id, to be released with free(). NULL if memory ran out. */
struct stored_symbol *stored_symbol_create(struct module_table *table, const struct symbol *fields);

bool module_define_symbol(struct module_table *table, struct module_entry *entry,
			  const struct symbol *fields);
const struct symbol *module_defined_symbol(const struct module_entry *entry, uint64_t offset);
bool module_define_unnamed_function(struct module_entry *entry, uint64_t offset, uint64_t size);
/* How far an offset with no name is into its function, or 0. With `may_read`, the file is open. */
uint32_t module_function_offset(struct module_entry *entry, uint64_t offset, bool may_read);
/* The symbol that the file of an open module gives an offset. */
const struct symbol *module_file_symbol(struct module_table *table, struct module_entry *entry,
					uint64_t offset);
/* Appends the name of the variable at a link-time address of an open module. */
bool module_name_variable(struct module_table *table, struct module_entry *entry, uint64_t address,
			  struct buffer *name);
/* The module's symbol for a range of offsets, which is made if need be unless `name` is NULL. */
const struct symbol *module_keep_symbol(struct module_table *table, struct module_entry *entry,
					uint64_t offset, uint64_t size, const char *name);
/* What an open module's DWARF or Go table says of an offset, until the next call. May be 0. */
size_t module_source_frames(struct module_table *table, struct module_entry *entry, uint64_t offset,
			    const struct source_frame **frames);
