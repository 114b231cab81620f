/* Reads the labels that runtime/pprof gives a goroutine, in Go 1.18 and later. */
#pragma once

#include "runtimes/labels/emitted.h"
#include "runtimes/reader/walker.h"
#include "symbolizer/elf/file.h"
#include "target/error.h"

/* Zeroed for a file that sets no labels. */
struct go_labels {
	uint32_t offset; /* of `labels` in runtime.g */
	enum emitted_label layout;
};

/* Needs no symbols. Fails only for a Go program that sets labels in an unknown way. */
struct target_error *go_labels_find(const struct elf_file *file, struct go_labels *out);

/* These two use PARAMETER(0), and always go on with what is appended next. */

void walker_emit_go_labels(struct walker *walker, struct go_labels labels);
/* Emits what each known release of Go would mean. At most one of them is right. */
void walker_guess_go_labels(struct walker *walker);
