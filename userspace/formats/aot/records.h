/* Mono's AOT profile format, written from the details of the hook's method events. */
#pragma once

#include "common/error.h"
#include "common/intern.h"

/*
 * Writes the whole file, given details as in formats/jit/mono_method_detail.h. Sets `damaged` to
 * how many of them could not be read.
 */
struct error *aot_records_write(const struct interned *details, size_t count, FILE *out,
				size_t *damaged);
