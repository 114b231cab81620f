/*
 * The kernel's symbol list. The kernel takes most of 0.1 s to print all of it, in order of address
 * with its modules last, so it is read a line at a time and only as far as needed.
 */
#pragma once

#include "common/buffer.h"
#include "common/cleanup.h"
#include "symbolizer/elf/symbols.h"

#define KALLSYMS_PATH "/proc/kallsyms"
#define KERNEL_NOTES_PATH "/sys/kernel/notes"

struct kallsyms_line {
	uint64_t address; /* 0 if the kernel hides it */
	bool is_code;
	const char *name;
	const char *module; /* with its brackets, or NULL for the kernel proper */
};

struct kallsyms;

/* NULL if the file cannot be read. */
struct kallsyms *kallsyms_create(const char *path);
void kallsyms_destroy(struct kallsyms *kallsyms);
DEFINE_OWNED(kallsyms)

/* The line holds until the next call. False at the end. */
bool kallsyms_next(struct kallsyms *kallsyms, struct kallsyms_line *line);

/*
 * Where the running kernel's code starts, or 0 if that is hidden. Sets `anchor`, unless it is NULL,
 * to the name of the symbol there: "_text", or "_stext" in a kernel that does not list it.
 */
uint64_t kallsyms_text_start(const char **anchor);

struct kernel_symbol {
	uint64_t address;
	uint32_t name; /* an offset in the table's names */
	bool is_code;  /* else it only marks where code ends */
};

/* A zeroed table is empty. */
struct kernel_table {
	VECTOR(struct kernel_symbol) symbols;
	struct buffer names;
	bool is_unsorted;
};

void kernel_table_deinit(struct kernel_table *table);
void kernel_table_add(struct kernel_table *table, const struct kallsyms_line *line);
/* A function ends where the next symbol starts. The name holds until the table changes. */
const char *kernel_table_find(struct kernel_table *table, uint64_t address, struct extent *extent);
