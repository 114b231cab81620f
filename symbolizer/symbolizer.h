/*
 * (process, time, address) -> module, symbol and source line.
 *
 * The caller reports each process's changes in time order, and asks about a time no earlier than
 * the last change. Asked about an earlier time, the symbolizer never answers with something that
 * was mapped or loaded later: a name is right or absent. Files are opened at the first lookup that
 * needs them, inside the target's root, and used only if they are the ones that ran.
 *
 * One thread uses a symbolizer. It copies whatever it keeps of its arguments.
 */
#pragma once

#include <libelf.h>

#include "common/arch.h"
#include "common/log.h"
#include "common/vector.h"
#include "symbolizer/code.h"

/* The process that kernel mappings and kernel code belong to. */
#define KERNEL_PID (-1)

struct symbolizer;

struct symbolizer_options {
	const struct logger *logger;
	bool is_live;               /* pids and the kernel are this machine's, right now */
	struct targets *targets;    /* borrowed; NULL unless live */
	const char *symfs;          /* look for files under this folder, or NULL */
	const char *kallsyms;       /* a copy of the recorded kernel's symbol list, or NULL */
	const char *build_id_cache; /* perf's ~/.debug, or NULL */
	size_t memory_budget;       /* for tables that can be loaded again; 0 for the default */
	size_t code_budget;         /* for the names of JIT code, which cannot; 0 for the default */
};

struct error *symbolizer_create(const struct symbolizer_options *options, struct symbolizer **out);
void symbolizer_destroy(struct symbolizer *symbolizer);
DEFINE_OWNED(symbolizer)

/* Changes. A process that was never mentioned starts empty. */

/* A new process `pid` with a copy of the address space of `parent`. Replaces an older `pid`. */
struct error *symbolizer_fork(struct symbolizer *symbolizer, int parent, int pid, uint64_t time);
/* Empties the address space: an exec, or a fresh start after changes were missed. */
struct error *symbolizer_exec(struct symbolizer *symbolizer, int pid, uint64_t time);
/* Frees all that belongs to the process. */
void symbolizer_exit(struct symbolizer *symbolizer, int pid);
/* Anonymous and memfd memory belongs to the process's JIT module, and keeps its announced code. */
struct error *symbolizer_map(struct symbolizer *symbolizer, int pid, uint64_t time,
			     const struct mapping_info *mapping);
struct error *symbolizer_set_traits(struct symbolizer *symbolizer, int pid,
				    const struct process_traits *traits);

/* A name for earlier frames that had this module, no symbol, and an offset inside the symbol. */
struct late_name {
	const struct module *module;
	const struct symbol *symbol;
};

struct error *symbolizer_load_code(struct symbolizer *symbolizer, int pid, uint64_t time,
				   const struct code_info *code);
/*
 * After a run of loads, and before any lookup, gives one by one the names that late code has for
 * addresses that were resolved without one. The late names of one module never overlap: the process
 * gets a new JIT module when an address that has had one goes unnamed again.
 */
bool symbolizer_take_late_name(struct symbolizer *symbolizer, struct late_name *out);
/* Retires all code that starts in the range. A size of 0 means the one method at `start`. */
void symbolizer_unload_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t start,
			    uint64_t size);
/* Frees unused modules and tables past the budget. Counts as a change. Call about once a second. */
void symbolizer_trim(struct symbolizer *symbolizer);
/* Sets the budgets for tables that can be loaded again, and for JIT names, which cannot. */
void symbolizer_set_budgets(struct symbolizer *symbolizer, size_t tables, size_t jit_names);
size_t symbolizer_jit_memory(const struct symbolizer *symbolizer);
/*
 * Frees up to about `size` bytes of methods that no lookup has found, in the process that has the
 * most, and says how many. Their frames go unnamed. Counts as a change.
 */
size_t symbolizer_shed_code(struct symbolizer *symbolizer, uint64_t time, size_t size, int *pid);

/* Lookups. */

/* Fills one frame per address. Running out of memory leaves frames unnamed. */
void symbolizer_resolve(struct symbolizer *symbolizer, int pid, uint64_t time,
			const uint64_t *addresses, size_t count, struct frame *frames);
/* Differs between any two states of any two processes, so it can key a cache. 0 if unknown. */
uint64_t symbolizer_generation(const struct symbolizer *symbolizer, int pid);
/* While this is the same and not 0, addresses of the process that have names keep those names. */
uint64_t symbolizer_names_stamp(const struct symbolizer *symbolizer, int pid, uint64_t time);
/* Inlined calls at a frame, innermost first, then the frame's own line. Returns at least 1. */
size_t symbolizer_source_frames(struct symbolizer *symbolizer, const struct frame *frame,
				struct source_frame *out, size_t capacity);

/* For unwinders. Results hold until the next change. */

const struct mapping *symbolizer_find_mapping(struct symbolizer *symbolizer, int pid, uint64_t time,
					      uint64_t address);
struct process_traits symbolizer_traits(const struct symbolizer *symbolizer, int pid);

/* Memory that a user of the symbolizer hangs on a module or on code, to be freed with it. */
struct attachment {
	void *data;
	void (*destroy)(void *data);
};

struct loaded_code {
	struct code_info info; /* `bytes` may be NULL even if it was given */
	struct attachment unwind;
};

/* The code that owns `address`, or else the next above it that starts before `limit`, or NULL. */
struct loaded_code *symbolizer_find_code(struct symbolizer *symbolizer, int pid, uint64_t time,
					 uint64_t address, uint64_t limit);
/* Reads machine code: announced bytes, else the mapped file, else the live process. */
bool symbolizer_read_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t address,
			  void *out, size_t size);

struct module_files {
	Elf *elf;   /* the file that ran, or the vDSO's image; NULL if it cannot be had */
	Elf *debug; /* its separate debug file, or NULL; looked for only when `with_debug` */
	int fd;     /* of the file that ran, borrowed, for pread(); -1 if none, as for the vDSO */
	struct attachment *unwind; /* destroyed before the files are closed; never NULL */
};

/* `pid` is a process that maps the module. */
struct module_files symbolizer_module_files(struct symbolizer *symbolizer, int pid,
					    struct module *module, bool with_debug);

/* For readers of files that carry their own names. */

/* A module with the given fields, bar the id, that lives as long as the symbolizer. */
struct error *symbolizer_define_module(struct symbolizer *symbolizer, const struct module *fields,
				       struct module **out);
/* These come before the file's own symbols, which are still tried for other offsets. */
struct error *symbolizer_define_symbol(struct symbolizer *symbolizer, struct module *module,
				       const struct symbol *fields);

/*
 * Maps the running kernel and its modules under KERNEL_PID. Their symbols, and those of BPF
 * programs, load at the first lookup. A hidden kernel becomes one unnamed module.
 */
struct error *symbolizer_map_running_kernel(struct symbolizer *symbolizer);
