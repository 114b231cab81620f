/*
 * The tables and heaps of a .NET assembly or of its portable PDB. Rows count from 1, and a bad
 * index reads as 0 or "". Nothing is copied: each call reads from the source that was parsed.
 */
#pragma once

#include "common/error.h"
#include "formats/ecma335/byte_source.h"
#include "formats/ecma335/schema.h"

#define METADATA_SIGNATURE 0x424a5342
#define METADATA_MAX_STRING 1024

enum metadata_table {
	TABLE_MODULE = 0x00,
	TABLE_TYPE_REF = 0x01,
	TABLE_TYPE_DEF = 0x02,
	TABLE_METHOD_POINTER = 0x05,
	TABLE_METHOD = 0x06,
	TABLE_MEMBER_REF = 0x0a,
	TABLE_TYPE_SPEC = 0x1b,
	TABLE_ASSEMBLY = 0x20,
	TABLE_ASSEMBLY_REF = 0x23,
	TABLE_NESTED_CLASS = 0x29,
	TABLE_GENERIC_PARAMETER = 0x2a,
	TABLE_METHOD_SPEC = 0x2b,
	TABLE_DOCUMENT = 0x30,
	TABLE_METHOD_DEBUG = 0x31,
};

/* Both tables of types have their names in the same two. */
enum metadata_column {
	TYPE_NAME = 1,
	TYPE_NAMESPACE = 2,
	TYPE_DEF_BASE = 3,
	TYPE_DEF_METHODS = 5,
	METHOD_FLAGS = 2,
	METHOD_NAME = 3,
	METHOD_SIGNATURE = 4,
	ASSEMBLY_NAME = 5,
	ASSEMBLY_REF_NAME = 4,
	PARAMETER_OWNER = 2,
};

struct metadata {
	struct byte_source rows;
	struct byte_source strings;
	struct byte_source blobs;
	struct byte_source pdb_header;
	uint64_t sorted_tables; /* a bit for each */
	struct metadata_rows {
		uint32_t start;
		uint32_t count;
		uint8_t size;
		uint8_t column_starts[SCHEMA_MAX_COLUMNS + 1];
	} tables[SCHEMA_TABLE_COUNT];
};

/* 0 if the token is of another table. */
static inline uint32_t metadata_token_row(uint32_t token, enum metadata_table table)
{
	return token >> 24 == table ? token & 0xffffff : 0;
}

/* `root` starts with the metadata's signature. */
bool metadata_parse(struct metadata *metadata, const struct byte_source *root);
/* Parses a copy of an assembly's metadata, which it puts in `storage`. */
struct error *metadata_load(struct metadata *metadata, int fd, struct buffer *storage);

uint32_t metadata_cell(const struct metadata *metadata, enum metadata_table table, uint32_t row,
		       unsigned int column);
/* The string that a cell refers to, in `out`. */
const char *metadata_text(const struct metadata *metadata, enum metadata_table table, uint32_t row,
			  unsigned int column, char out[static METADATA_MAX_STRING]);
/* Replaces the contents of `storage`. The cursor fails if the blob is empty. */
struct cursor metadata_blob(const struct metadata *metadata, uint32_t index,
			    struct buffer *storage);
/* Reads one of the compressed integers that blobs are made of. */
uint32_t metadata_number(struct cursor *blob);
int32_t metadata_signed_number(struct cursor *blob);
/* In a table sorted by `column`, the first row whose cell is `value` or more. */
uint32_t metadata_lower_bound(const struct metadata *metadata, enum metadata_table table,
			      unsigned int column, uint32_t value);
/* The row of the type that has the method in this row. */
static inline uint32_t metadata_type_of_method(const struct metadata *metadata, uint32_t row)
{
	return metadata_lower_bound(metadata, TABLE_TYPE_DEF, TYPE_DEF_METHODS, row + 1) - 1;
}

/* The row, in the same table of types, of the type that encloses this one, or 0. */
uint32_t metadata_outer_type(const struct metadata *metadata, enum metadata_table table,
			     uint32_t row);
