/* How wide the columns of .NET's metadata tables are (ECMA-335, II.22 and II.24.2.6). */
#pragma once

#include "common/macros.h"

#define SCHEMA_TABLE_COUNT 0x32 /* as far as the last that is of use */
#define SCHEMA_MAX_COLUMNS 9

/* In bytes, or 0 past the table's last column. `wide_heaps` is as in the tables' header. */
uint8_t schema_column_width(size_t table, size_t index, const uint32_t *row_counts,
			    uint8_t wide_heaps);
