/*
 * (process, time, address) -> site: a module, an offset and a symbol. Source lines on request.
 *
 * The caller reports each process's changes in time order, and asks about a time no earlier than
 * the last change. Asked about an earlier time, the symbolizer never answers with something that
 * was mapped or loaded later: a name is right or absent. Files are opened at the first lookup that
 * needs them, inside the target's root, and used only if they are the ones that ran.
 *
 * One thread uses a symbolizer. It copies whatever it keeps of its arguments. No lookup changes a
 * process's mappings or code, or a site that has been given out, so sites can cross threads.
 */
#pragma once

#include <libelf.h>

#include "common/buffer.h"
#include "symbolizer/module/site_table.h"
#include "symbolizer/options.h"

struct symbolizer;

struct error *symbolizer_create(const struct symbolizer_options *options, struct symbolizer **out);
void symbolizer_destroy(struct symbolizer *symbolizer);
DEFINE_OWNED(symbolizer)

/* Changes. A process that was never mentioned starts empty. */

/* A new process `pid` with a copy of the address space of `parent`. Replaces an older `pid`. */
struct error *symbolizer_fork(struct symbolizer *symbolizer, int parent, int pid, uint64_t time);
/* Empties the address space: an exec, or a fresh start after changes were missed. */
struct error *symbolizer_exec(struct symbolizer *symbolizer, int pid, uint64_t time);
/* Makes each mapping doubtful until it is reported again. Announced code stays. */
struct error *symbolizer_doubt_mappings(struct symbolizer *symbolizer, int pid);
/* Frees all that belongs to the process. */
void symbolizer_exit(struct symbolizer *symbolizer, int pid);
/* Anonymous and memfd memory belongs to the JIT module, and keeps the code announced in it. */
struct error *symbolizer_map(struct symbolizer *symbolizer, int pid, uint64_t time,
			     const struct mapping_info *info);
struct error *symbolizer_set_traits(struct symbolizer *symbolizer, int pid,
				    const struct process_traits *traits);

struct error *symbolizer_load_code(struct symbolizer *symbolizer, int pid, uint64_t time,
				   const struct code_info *announced);
/*
 * Call it after a run of loads or definitions, and before any lookup. Gives `receiver` a named copy
 * of each awaiting site that the new code covers. The late names of one module never overlap.
 */
struct error *symbolizer_deliver_late_names(struct symbolizer *symbolizer,
					    const struct site_receiver *receiver);
/* Retires all code that starts in the range. A size of 0 means the one method at `start`. */
void symbolizer_unload_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t start,
			    uint64_t size);
/* Frees unused modules and tables past the budget. Counts as a change. Call about once a second. */
void symbolizer_trim(struct symbolizer *symbolizer);
/* Sets the budgets for tables that can be loaded again, and for JIT names, which cannot. */
void symbolizer_set_budgets(struct symbolizer *symbolizer, size_t tables, size_t jit_names);
size_t symbolizer_jit_memory(const struct symbolizer *symbolizer);
/*
 * Frees up to about `size` bytes of methods that no sample has met, in the process that has the
 * most, and says how many. Their frames go unnamed. Counts as a change.
 */
size_t symbolizer_shed_code(struct symbolizer *symbolizer, uint64_t time, size_t size, int *pid);

/* Lookups. */

/* Makes room for `count` new sites. Sites hold until a call that starts a new generation. */
const struct site_table *symbolizer_reserve_sites(struct symbolizer *symbolizer, size_t count);

enum site_flaw {
	FLAW_UNNAMED = 1 << 0,
	FLAW_AMBIGUOUS = 1 << 1, /* a map with no times gave the address another name before */
};

/*
 * Gives each address its site's id, and its mapping until the next change. Announced code needs no
 * mapping, and gets NULL. Returns the flaws of all the sites together.
 */
unsigned int symbolizer_resolve(struct symbolizer *symbolizer, int pid, uint64_t time,
				const uint64_t *addresses, size_t count, uint32_t *site_ids,
				const struct mapping **mappings);
/* Both of those, for one address. */
const struct site *symbolizer_site(struct symbolizer *symbolizer, int pid, uint64_t time,
				   uint64_t address);
/* Inlined calls at a site, innermost first, then the site's own line. Returns at least 1. */
size_t symbolizer_source_frames(struct symbolizer *symbolizer, const struct site *site,
				struct source_frame *out, size_t capacity);

/*
 * Appends the name of the global variable at `address`, or of the NativeAOT type whose method table
 * is there. It must lie after its file's code.
 */
bool symbolizer_name_variable(struct symbolizer *symbolizer, int pid, uint64_t time,
			      uint64_t address, struct buffer *name);

/* For unwinders. Results hold until the next change. */

/* Differs between any two states of any two processes, so it can key a cache. 0 if unknown. */
uint64_t symbolizer_change_id(const struct symbolizer *symbolizer, int pid);
const struct mapping *symbolizer_find_mapping(const struct symbolizer *symbolizer, int pid,
					      uint64_t time, uint64_t address);
struct process_traits symbolizer_traits(const struct symbolizer *symbolizer, int pid);
/* The code that owns `address`, or else the next above it that starts before `limit`. */
bool symbolizer_find_code(const struct symbolizer *symbolizer, int pid, uint64_t time,
			  uint64_t address, uint64_t limit, struct loaded_code *out);
/* Reads machine code: announced bytes, else the mapped file, else the live process. */
bool symbolizer_read_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t address,
			  void *out, size_t size);

struct module_files {
	const struct elf_file
		*file; /* the one that ran, or the vDSO; NULL if it cannot be had now */
	const struct elf_file *debug; /* its debug file, or NULL; looked for only `with_debug` */
	struct attachment *unwind;    /* destroyed before the files are closed; never NULL */
};

/* `pid` is a process that maps the module. */
struct module_files symbolizer_module_files(struct symbolizer *symbolizer, int pid,
					    struct module *module, bool with_debug);

/*
 * For a look at a file in which no sample may ever land, so nothing is loaded or reserved for it.
 * Unless the module has it open, the caller gets it in `opened` too, to destroy. NULL if it cannot
 * be had now, as on a file system that can stall.
 */
const struct elf_file *symbolizer_peek_file(struct symbolizer *symbolizer, int pid,
					    const struct mapping *mapping,
					    struct elf_file **opened);

/* For readers of files that carry their own names. */

/* A module with the given fields, bar the id, that lives until it is released and unmapped. */
struct error *symbolizer_define_module(struct symbolizer *symbolizer, const struct module *fields,
				       struct module **out);
/* `module` may be NULL. */
void symbolizer_release_module(struct module *module);
/*
 * These come before the file's own symbols, which are still tried for other offsets. They
 * are late names for the sites that they cover.
 */
struct error *symbolizer_define_symbol(struct symbolizer *symbolizer, struct module *module,
				       const struct symbol *fields);
/* Says that these offsets are the first of one function, which has no name. */
struct error *symbolizer_define_unnamed_function(struct module *module, uint64_t offset,
						 uint64_t size);

/*
 * Maps the running kernel and its modules under KERNEL_PID. Their symbols, and those of BPF
 * programs, load at the first lookup. A hidden kernel becomes one unnamed module.
 */
struct error *symbolizer_map_running_kernel(struct symbolizer *symbolizer);
