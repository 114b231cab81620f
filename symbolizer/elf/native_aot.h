/*
 * C# names for the symbols of a .NET NativeAOT binary, which are ASSEMBLY_NAMESPACE_TYPE__METHOD
 * with all punctuation turned into underscores (NativeAotNameMangler.cs in dotnet/runtime). That
 * cannot be undone exactly: an underscore in a type's own name becomes a dot.
 */
#pragma once

#include "symbolizer/elf/file.h"

struct native_aot {
	struct extent code; /* the managed methods, and the stubs that unbox for them */
	char assembly[128]; /* the program's own, as mangled; may be empty */
};

/* Whether the file holds the NativeAOT runtime. */
bool native_aot_is_program(const struct elf_file *file);
/* NULL if the file has no managed code. `debug` may be NULL. Release it with free(). */
struct native_aot *native_aot_create(const struct elf_file *file, const struct elf_file *debug);

static inline bool native_aot_is_managed(const struct native_aot *aot, uint64_t address)
{
	return aot && address >= aot->code.start && address < aot->code.end;
}

bool native_aot_may_be_type(const char *symbol);

/* These two append as buffer_printf() does, or return false for a symbol of another kind. */

/* Such as "Shop.Box<int>:Add". A later overload keeps its number, as in "Add_0". */
bool native_aot_name_method(const struct native_aot *aot, const char *symbol, struct buffer *out);
/* From the symbol of a type's method table. */
bool native_aot_name_type(const struct native_aot *aot, const char *symbol, struct buffer *out);
