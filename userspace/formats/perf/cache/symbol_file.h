/*
 * ELF files that hold only symbols, which is all that perf needs to name addresses. A symbol's
 * address in such a file is its module offset.
 */
#pragma once

#include <libelf.h>

#include "common/arch.h"
#include "common/buffer.h"
#include "common/hash_map.h"
#include "common/vector.h"
#include "symbolizer/code.h"

struct listed_symbol {
	uint64_t offset;
	uint64_t size;
	size_t name; /* an index into `names` */
};

/* A zeroed list is empty. */
struct symbol_list {
	VECTOR(struct listed_symbol) symbols;
	struct buffer names;
	struct hash_map offsets;
};

void symbol_list_deinit(struct symbol_list *list);
/* Keeps the first symbol at each offset. False if memory ran out. */
bool symbol_list_add(struct symbol_list *list, uint64_t offset, uint64_t size, const char *name);

static inline bool symbol_list_has(const struct symbol_list *list, uint64_t offset)
{
	return hash_map_find(&list->offsets, offset);
}

/* `out` starts empty. */
void symbol_file_build(const struct symbol_list *list, const struct build_id *id, enum arch arch,
		       struct buffer *out);
/* Whether symbol_file_build() made this file. */
bool symbol_file_is_generated(Elf *elf);
/* Adds the symbols of a generated file. False if memory ran out. */
bool symbol_file_read(Elf *elf, struct symbol_list *list);
