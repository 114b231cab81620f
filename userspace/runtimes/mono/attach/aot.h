/*
 * Gives the methods of an AOT image the names that the hook would. The image's symbols are mangled
 * beyond recovery, so each method of the assembly is spelled out, mangled as Mono does, and looked
 * up among them. A method with no symbol of just that name is left out.
 */
#pragma once

#include "common/error.h"
#include "symbolizer/code.h"

struct mono_aot;

/* `mapping` is the image's code. Both files are untrusted, and are read before this returns. */
struct error *mono_aot_create(const struct mapping_info *mapping, int image_fd, int assembly_fd,
			      struct mono_aot **out);
void mono_aot_destroy(struct mono_aot *aot);
DEFINE_OWNED(mono_aot)

/* The next method, valid until the next call. False after the last. */
bool mono_aot_next(struct mono_aot *aot, struct code_info *code);
