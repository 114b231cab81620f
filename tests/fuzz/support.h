/* What the fuzz targets share. A target aborts when a parser breaks a promise of its header. */
#pragma once

#include <assert.h>

#include "formats/reader.h"
#include "unwind/arch/architecture.h"
#include "unwind/spans.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A borrowed descriptor of a file in memory, which from now on holds just these bytes. */
int fuzz_file(const uint8_t *data, size_t size);

/* Reads every byte, so that the sanitizer checks them. Both accept NULL. */
void fuzz_touch(const void *data, size_t size);
void fuzz_touch_text(const char *text);
void fuzz_check_code(const struct code_info *code);
/* Requires sorted, disjoint spans inside the list's range. */
void fuzz_check_spans(const struct span_list *list);

/* Takes a file that `reader` recognizes through the whole pipeline, and out in some format. */
void fuzz_report(const struct reader *reader, const uint8_t *data, size_t size);
