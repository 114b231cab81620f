/* The sources of rules for a process's code: ELF files, Go's tables and generated code. */
#pragma once

#include "symbolizer/elf/go_table.h"
#include "symbolizer/symbolizer.h"
#include "unwind/cfi/cfi.h"

/* The code of one process, as it was at one time. */
struct code_view {
	struct symbolizer *symbolizer;
	const struct architecture *architecture;
	int pid;
	uint64_t time;
};

static inline bool view_read(const struct code_view *view, uint64_t address, void *out, size_t size)
{
	return symbolizer_read_code(view->symbolizer, view->pid, view->time, address, out, size);
}

static inline const struct mapping *view_mapping(const struct code_view *view, uint64_t address)
{
	return symbolizer_find_mapping(view->symbolizer, view->pid, view->time, address);
}

static inline bool view_code(const struct code_view *view, uint64_t start, uint64_t end)
{
	return symbolizer_find_code(view->symbolizer, view->pid, view->time, start, end,
				    &(struct loaded_code){});
}

/* The unwind information of an ELF file. It belongs to the file's module. */
struct native_file;

/* Where an address lies in an ELF file. The ranges are addresses in the process. */
struct native_place {
	struct native_file *file;
	uint64_t bias; /* an address in the process less the one that it was linked at */
	bool has_function;
	bool is_code; /* this and the next two are set only where there is no function */
	bool is_plt;
	bool is_go;
	struct cfi_function function;
	struct go_function go_function;
	/* The function, or else the whole stretch that no FDE covers. */
	uint64_t start;
	uint64_t end;
};

/* Whether the module is a readable ELF file for the target's architecture. */
bool native_has_file(const struct code_view *view, struct module *module);
/* False unless the mapping is of such a file. */
bool native_locate(const struct code_view *view, const struct mapping *mapping, uint64_t address,
		   struct native_place *out);
/* Adds the rules from `start` to `end`, which lie in the place and in one page. */
void native_add_rules(const struct code_view *view, const struct native_place *place,
		      uint64_t start, uint64_t end, struct span_list *list);

/* The same for a function of x86-64 Go, whose addresses in `table` are `bias` lower. */
void go_add_rules(const struct code_view *view, const struct go_table *table,
		  const struct go_function *function, uint64_t bias, uint64_t start, uint64_t end,
		  struct span_list *list);

/* Adds the rules from `start` to `end`, which lie in the code. */
void jit_add_rules(const struct code_view *view, const struct loaded_code *code, uint64_t start,
		   uint64_t end, struct span_list *list);
/* Adds rules by offset from `start`. False if the code cannot be read or decoded. */
bool jit_analyze(const struct code_view *view, uint64_t start, uint64_t size, enum code_frame frame,
		 struct span_list *list);
/* The rule for code that nobody announced, which may be of kind NONE. */
struct unwind_rule jit_unannounced_rule(const struct code_view *view);
/* The rule that the code from `pc` on proves, which may be of kind NONE. */
struct unwind_rule jit_prove_rule(const struct code_view *view, uint64_t pc, bool is_interrupted);
/* A better guess than `guess` for an interrupted frame whose code is gone, if the stack has one. */
struct unwind_rule jit_improve_guess(const struct code_view *view, const struct unwind_state *state,
				     const struct unwind_memory *stack, struct unwind_rule guess);
