/* What each process has mapped, and the code that its runtime has announced. */
#pragma once

#include "symbolizer/module/store.h"
#include "symbolizer/space/code_table.h"

struct address_space {
	int pid;
	uint64_t change_id;      /* differs between any two states of any two spaces */
	uint64_t born_time;      /* before it, the pid was another process's */
	uint64_t code_lost_time; /* when code last went away; late code cannot be older */
	struct range_map mappings;
	struct code_table code;
	struct hash_map own_modules; /* see space_own_module() */
	struct target *target;       /* NULL unless live */
	struct process_traits traits;
};

struct space_table {
	struct module_table *modules;
	struct hash_map spaces; /* by pid */
	struct code_store code;
	struct range_owner mapping_owner;
};

void space_table_init(struct space_table *table, struct module_table *modules);
void space_table_deinit(struct space_table *table);

static inline struct address_space *space_find(const struct space_table *table, int pid)
{
	return hash_map_get(&table->spaces, (uint32_t)pid);
}

/* Finds or creates the space, and gives it a new change id. NULL if memory ran out. */
struct address_space *space_change(struct space_table *table, int pid);
/* Gives a new, empty space a copy of another's contents. */
void space_inherit(struct address_space *space, const struct address_space *parent);
/* Empties the space, for the program that the process runs from `time` on. */
void space_restart(struct space_table *table, struct address_space *space, uint64_t time);
void space_remove(struct space_table *table, int pid);

/* Finds the module of a process's file or anonymous memory. False if memory ran out. */
bool space_describe_mapping(struct space_table *table, struct address_space *space, uint64_t time,
			    const struct mapping_info *info, struct mapping *mapping);
struct error *space_map(struct space_table *table, struct address_space *space, uint64_t time,
			const struct mapping *mapping, bool is_doubtful);
/* False if memory ran out. */
bool space_doubt_mappings(struct space_table *table, struct address_space *space);
/* NULL if nothing was mapped there by `time`. It holds until the space changes. */
const struct mapping *space_find_mapping(const struct address_space *space, uint64_t time,
					 uint64_t address);

/* Opens a module by way of a process that maps it. `space` may be NULL. */
bool space_open_module(struct space_table *table, const struct address_space *space,
		       struct module_entry *entry);

/*
 * Code that only a runtime can name, in anonymous memory or in a file of precompiled methods, waits
 * for late names in a copy of the `shared` module that belongs to one process. So no process names
 * the frames of another. NULL if the process has no such copy yet.
 */
static inline struct module_entry *space_own_module(const struct address_space *space,
						    const struct module *shared)
{
	return hash_map_get(&space->own_modules, shared->id);
}

/* Has `offset` wait in the process's own module, which it returns. NULL if memory ran out. */
struct module_entry *space_await_name(struct space_table *table, struct address_space *space,
				      const struct module *shared, uint64_t offset);
