/* Where one build of CPython keeps the fields that lead from a thread to its functions' names. */
#pragma once

#include "runtimes/reader/image.h"
#include "target/error.h"

#define PYTHON_LAST_MINOR 15

/* The bits of a string's state, from `kind_bit` up. Its kind is the size of a character. */
#define PYTHON_KIND_MASK 7
#define PYTHON_IS_COMPACT 8
#define PYTHON_IS_ASCII 16

/* All are offsets in bytes. */
struct python_layout {
	uint32_t minor; /* of the version */
	/* The size of PyObject. It ends with the type, and a length follows it. */
	uint32_t header;
	uint32_t ascii_header; /* the sizes of a string before its text */
	uint32_t wide_header;
	uint32_t kind_bit;

	struct {
		uint32_t top; /* its frame; in 3.11 and 3.12, the _PyCFrame that has that */
		uint32_t id;  /* until 3.11 */
	} thread;
	struct {
		uint32_t previous;
		uint32_t code;
		uint32_t instruction;
		uint32_t entry_mark; /* is_entry in 3.11, and later the owner */
		uint32_t copy_index; /* of its thread's own bytecode; 0 if threads have none */
	} frame;
	struct {
		uint32_t first_line;
		uint32_t file;
		uint32_t name; /* qualified from 3.11 */
		uint32_t line_table;
		uint32_t size; /* from 3.11 the bytecode follows */
		uint32_t copies;
	} code;
};

/* Reads only the file. If the build is not known, only `minor` is set, or is 0 before 3.8. */
struct target_error *python_layout_find(const struct runtime_image *image,
					struct python_layout *layout);

/* The fields from the first line to the line table are set once, and from 3.12 include a serial. */
static inline uint32_t python_fixed_size(const struct python_layout *layout)
{
	return layout->code.line_table + sizeof(uint64_t) - layout->code.first_line;
}
