/* The symbolizer's own state, shared by the files that implement symbolizer.h. */
#pragma once

#include "symbolizer/module/store.h"
#include "symbolizer/space/code_table.h"
#include "symbolizer/space/frame_cache.h"
#include "symbolizer/space/late_claims.h"

/* A value of a process's `mappings`. Processes share it after a fork, so it never changes. */
struct mapping_entry {
	struct range_value shared;
	bool is_anonymous;
	uint64_t time;
	struct mapping mapping;
};

struct process {
	int pid;
	uint64_t generation;
	uint64_t epoch;     /* like `generation`, but changes that only fill gaps leave it alone */
	uint64_t born_time; /* before it, the pid was another process's */
	uint64_t changed_time; /* the answers for all times from this one on are the same */
	uint64_t code_lost_time;
	struct range_map mappings;
	struct range_map code;
	struct module_entry *jit;          /* made when first needed */
	struct module_entry *previous_jit; /* may still be waiting for late names */
	struct target *target;             /* NULL unless live */
	struct process_traits traits;
};

struct running_kernel {
	bool is_visible; /* it is mapped, and shows its addresses */
	bool is_hidden;  /* it is mapped, and does not */
	uint64_t next_scan_time;
	uint64_t scan_interval;
};

#define RECENT_SYMBOLS 16384

/* What a file said of an offset. Unlike a cached frame, it serves every process. */
struct recent_symbol {
	uint64_t module_id;
	uint64_t offset;
	uint32_t module_version;
	const struct symbol *symbol;
};

struct symbolizer {
	struct symbolizer_options options;
	uint64_t last_id; /* of modules, symbols, mappings and generations alike */
	struct hash_map processes;
	struct module_table modules;
	struct code_store code;
	struct running_kernel kernel;
	struct range_owner mapping_owner;
	VECTOR(struct mapping_entry *) retired_mappings; /* frames may still point at these */
	struct late_claims late_claims;
	struct frame_cache cache;
	struct recent_symbol recent_symbols[RECENT_SYMBOLS];
	uint64_t redefinitions; /* times that a reader defined a symbol over another */
};

static inline struct process *process_find(const struct symbolizer *symbolizer, int pid)
{
	return hash_map_get(&symbolizer->processes, (uint32_t)pid);
}

/* Finds or creates it. NULL if memory ran out. */
struct process *process_get(struct symbolizer *symbolizer, int pid);
void process_destroy(struct symbolizer *symbolizer, struct process *process);
/* Empties the address space. */
void process_reset(struct symbolizer *symbolizer, struct process *process, uint64_t time);
/* Call one of these at each change: the first if it replaces nothing. */
void process_extend(struct symbolizer *symbolizer, struct process *process, uint64_t time);
void process_touch(struct symbolizer *symbolizer, struct process *process, uint64_t time);

/* Has the next lookup start a new JIT module. */
void process_renew_jit_module(struct symbolizer *symbolizer, struct process *process);

/* These free nothing that a frame points at, so lookups may call them too. */
struct error *process_map(struct symbolizer *symbolizer, struct process *process, uint64_t time,
			  const struct mapping_info *info);
const struct mapping *process_find_mapping(struct symbolizer *symbolizer, struct process *process,
					   uint64_t time, uint64_t address);
struct method_view *process_find_code(struct symbolizer *symbolizer, struct process *process,
				      uint64_t time, uint64_t start, uint64_t end);

/* Opens a module by way of a process that maps it. `process` may be NULL. */
bool process_open_module(struct symbolizer *symbolizer, const struct process *process,
			 struct module_entry *entry);

void mapping_release(struct range_owner *owner, struct range_value *value);
/* Frees the mappings and code that changes have retired. */
void symbolizer_collect(struct symbolizer *symbolizer);
