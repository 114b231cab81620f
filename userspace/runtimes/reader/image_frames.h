/* What an image's call frame information says about one of its functions. */
#pragma once

#include "bpf/abi/unwind_rule.h"
#include "runtimes/reader/image.h"

/* The bounds of the function that holds `address`. Both are 0 if there is none. */
struct extent image_function_at(const struct runtime_image *image, uint64_t address);
/* The rule between the function's prologue and its epilogues. Of kind NONE if it has none. */
struct unwind_rule image_body_rule(const struct runtime_image *image, struct extent function);
/* Where the compiler moved the function's unlikely paths. Both ends are 0 if it did not. */
struct extent image_cold_part(const struct runtime_image *image, struct extent function);
