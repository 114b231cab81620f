/*
 * DWARF call frame information, read in place and one function at a time. libdw is not used here
 * because it cannot list a function's rows or read CFI from outside an ELF file, and because it
 * keeps all that it has ever parsed. Addresses are those that the CFI's file was linked at.
 */
#pragma once

#include "common/cursor.h"
#include "unwind/arch/architecture.h"
#include "unwind/cfi/lazy_bytes.h"
#include "unwind/spans.h"

/* The bytes of a section, and their address. */
struct cfi_section {
	const uint8_t *data;
	size_t size;
	uint64_t address;
	struct lazy_bytes *source; /* fills `data` on demand; NULL if it is all there */
};

struct cfi_index_entry {
	uint64_t start;
	uint64_t position;
};

/* An .eh_frame or a .debug_frame. It borrows the bytes. A zeroed table is empty. */
struct cfi_table {
	struct cfi_section frames;
	bool is_debug_frame;
	/* FDEs are found through the search table of .eh_frame_hdr, or else through `index`. */
	struct cfi_section header;
	size_t search_position;
	VECTOR(struct cfi_index_entry) index;
	size_t count;
};

/* An FDE, with what it takes from its CIE. */
struct cfi_function {
	uint64_t start;
	uint64_t end;
	struct cursor initial_instructions;
	struct cursor instructions;
	const struct cfi_table *table;
	uint64_t code_alignment;
	int64_t data_alignment;
	uint64_t return_column;
	uint8_t pointer_encoding;
	bool has_augmentation_data;
	bool is_signal_frame;
};

/* Where an .eh_frame_hdr says that .eh_frame is, or 0. */
uint64_t cfi_header_frames_address(struct cfi_section header);
/* `header` may be empty. Damaged entries are left out. False if memory ran out. */
bool cfi_table_init(struct cfi_table *table, struct cfi_section frames, struct cfi_section header,
		    bool is_debug_frame);
void cfi_table_deinit(struct cfi_table *table);
/* The function that holds `address`. If none does, narrows the gap around it and returns false. */
bool cfi_table_find(const struct cfi_table *table, uint64_t address, struct cfi_function *out,
		    uint64_t *gap_start, uint64_t *gap_end);
/* The function of that rank by address. */
bool cfi_table_get(const struct cfi_table *table, size_t rank, struct cfi_function *out);
/* Reads an address from a cursor over part of `section`. */
uint64_t cfi_read_pointer(struct cursor *cursor, uint8_t encoding,
			  const struct cfi_section *section);

enum cfi_location_kind {
	CFI_UNCHANGED,
	CFI_UNDEFINED,
	CFI_AT_OFFSET, /* from the CFA */
	CFI_IS_OFFSET,
	CFI_IN_REGISTER, /* plus the offset */
	CFI_AT_EXPRESSION,
	CFI_IS_EXPRESSION,
};

/* How to recover one value of the caller's. */
struct cfi_location {
	uint8_t kind;
	uint8_t source; /* the register of CFI_IN_REGISTER */
	uint32_t expression_size;
	union {
		int64_t offset;
		const uint8_t *expression;
	};
};

struct cfi_row {
	struct cfi_location cfa;
	struct cfi_location registers[DWARF_REGISTERS];
};

#define CFI_MAX_REMEMBERED 8

/* Goes through a function's rows in order. `row` holds from `start` to `end`. */
struct cfi_rows {
	uint64_t start;
	uint64_t end;
	struct cfi_row row;

	const struct cfi_function *function;
	struct cursor instructions;
	struct cfi_row initial;
	struct cfi_row remembered[CFI_MAX_REMEMBERED];
	size_t remembered_count;
	int64_t plain_cfa_offset;
};

void cfi_rows_init(struct cfi_rows *rows, const struct cfi_function *function);
/* False after the last row, and at the first instruction that makes no sense. */
bool cfi_rows_next(struct cfi_rows *rows);

/* Adds the function's rules from `start` to `end`. Those and the list are `bias` higher. */
void cfi_add_rules(const struct architecture *architecture, const struct cfi_function *function,
		   uint64_t bias, uint64_t start, uint64_t end, struct span_list *list);

struct registers {
	uint64_t values[DWARF_REGISTERS];
	uint64_t known; /* a bit for each */
};

/* The part of a stack that is at hand. */
struct unwind_memory {
	uint64_t start;
	const uint8_t *bytes;
	size_t size;
	uint64_t red_zone_word; /* a guess at what lies just below `start`; 0 for none */
	/* For a thread of a Go program, else NULL. Part of its other stack follows `size` bytes. */
	const struct go_thread *go_thread;
	uint64_t other_start;
	size_t other_size;
};

static inline bool stack_read(const struct unwind_memory *stack, uint64_t address, void *word)
{
	uint64_t offset = address - stack->start;

	if (stack->size < 8 || offset > stack->size - 8) {
		offset = address - stack->other_start;
		if (stack->other_size < 8 || offset > stack->other_size - 8)
			return false;
		offset += stack->size;
	}
	memcpy(word, stack->bytes + offset, 8);
	return true;
}

enum cfi_outcome {
	CFI_DONE,
	CFI_OUTSIDE_STACK,
	CFI_IN_RED_ZONE, /* it needs a word from just below the stack that is at hand */
	CFI_UNUSABLE,    /* it is malformed, or needs a register that is not known */
};

/* Turns the registers of a frame at `address` into those of its caller. */
enum cfi_outcome cfi_step(const struct architecture *architecture,
			  const struct cfi_function *function, uint64_t address,
			  const struct unwind_memory *stack, struct registers *registers);
