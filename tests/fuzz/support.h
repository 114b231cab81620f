/* What the fuzz targets share. A target aborts when a parser breaks a promise of its header. */
#pragma once

#include <assert.h>

#include "formats/exporter.h"
#include "formats/reader.h"
#include "runtimes/runtime_process.h"
#include "unwind/arch/architecture.h"
#include "unwind/spans.h"

/* Above the kernel's highest. */
#define FUZZ_ABSENT_PID (1 << 22)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/*
 * Says that an input got all the way through the parser. scripts/fuzz fails a target that never
 * calls it, as its seeds then stop at the first check.
 */
void fuzz_reached(void);
/* Aborts on an error. */
void fuzz_require(struct error *error);

/* A borrowed descriptor of a file in memory, which from now on holds just these bytes. */
int fuzz_file(const uint8_t *data, size_t size);
/* Another such file, which the caller closes. */
int fuzz_new_file(const uint8_t *data, size_t size);

/* This process as the runtimes see one, with a file of its own that holds the input. */
struct fuzz_process {
	struct runtime_context context;
	struct runtime_process process;
	char path[64];
	int fd;
};

/* `path` is a template for mkstemps(). */
void fuzz_process_init(struct fuzz_process *self, const char *path, const uint8_t *data,
		       size_t size);
void fuzz_process_deinit(struct fuzz_process *self);

/* Reads every byte, so that the sanitizer checks them. Both accept NULL. */
void fuzz_touch(const void *data, size_t size);
void fuzz_touch_text(const char *text);
void fuzz_check_code(const struct code_info *code);
/* Requires sorted, disjoint spans inside the list's range. */
void fuzz_check_spans(const struct span_list *list);

/* Takes a file that `reader` recognizes through the whole pipeline, and out in some format. */
void fuzz_report(const struct reader *reader, const uint8_t *data, size_t size);
/* Sends the events to the exporter of an AOT profile, and returns the size of what it wrote. */
size_t fuzz_aot_profile(const struct exporter *exporter, const struct runtime_event *events,
			size_t count);
