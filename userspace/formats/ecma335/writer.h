/*
 * Builds a .NET assembly. Equal rows, strings and blobs are stored once. A zeroed writer is empty.
 * Failure is sticky, and assembly_writer_finish() reports it.
 */
#pragma once

#include "common/intern.h"
#include "formats/ecma335/metadata.h"

struct assembly_heap {
	struct buffer bytes;
	struct intern_table values;
	u32_vector offsets;
};

struct assembly_writer {
	struct intern_table tables[SCHEMA_TABLE_COUNT]; /* of rows */
	struct assembly_heap strings;
	struct assembly_heap literals;
	struct assembly_heap blobs;
	struct buffer code;
	bool failed;
};

struct assembly_row {
	uint32_t cells[SCHEMA_MAX_COLUMNS];
};

void assembly_writer_deinit(struct assembly_writer *writer);

/* Each of these returns what a cell or an instruction refers to it by. */

uint32_t assembly_writer_row(struct assembly_writer *writer, enum metadata_table table,
			     struct assembly_row row);
uint32_t assembly_writer_string(struct assembly_writer *writer, const char *text);
uint32_t assembly_writer_blob(struct assembly_writer *writer, const struct buffer *bytes);
/* The token for `ldstr`. */
uint32_t assembly_writer_literal(struct assembly_writer *writer, const char *text);
/* The address of a method's body, which has no locals. */
uint32_t assembly_writer_body(struct assembly_writer *writer, const struct buffer *code);

/* Appends one of the compressed integers that blobs are made of. */
void assembly_write_number(struct buffer *out, uint32_t value);

/* Adds the rows for the module, the assembly and the type that has all methods, and writes it. */
struct error *assembly_writer_finish(struct assembly_writer *writer, const char *name, FILE *out);
