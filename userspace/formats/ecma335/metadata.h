/* The tables and heaps of a .NET assembly. Rows count from 1, and a bad index reads as 0 or "". */
#pragma once

#include "common/cursor.h"
#include "common/error.h"

#define METADATA_TABLE_COUNT 0x2b /* as far as the last that is of use */
#define METADATA_MAX_COLUMNS 9

enum metadata_table {
	TABLE_TYPE_REF = 0x01,
	TABLE_TYPE_DEF = 0x02,
	TABLE_METHOD = 0x06,
	TABLE_NESTED_CLASS = 0x29,
	TABLE_GENERIC_PARAMETER = 0x2a,
};

struct metadata {
	uint8_t *bytes;
	struct cursor strings;
	struct cursor blobs;
	struct metadata_rows {
		const uint8_t *start;
		uint32_t count;
		uint8_t size;
		uint8_t column_starts[METADATA_MAX_COLUMNS + 1];
	} tables[METADATA_TABLE_COUNT];
};

/* Call metadata_deinit() also after a failure. */
struct error *metadata_init(struct metadata *metadata, int fd);
void metadata_deinit(struct metadata *metadata);

uint32_t metadata_cell(const struct metadata *metadata, enum metadata_table table, uint32_t row,
		       unsigned int column);
const char *metadata_string(const struct metadata *metadata, uint32_t index);
struct cursor metadata_blob(const struct metadata *metadata, uint32_t index);
/* Reads one of the compressed integers that blobs are made of. */
uint32_t metadata_number(struct cursor *blob);
/* In a table sorted by `column`, the first row whose cell is `value` or more. */
uint32_t metadata_lower_bound(const struct metadata *metadata, enum metadata_table table,
			      unsigned int column, uint32_t value);
