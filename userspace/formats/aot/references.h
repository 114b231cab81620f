/*
 * Writes references to methods and types of other assemblies. A reference goes by name and
 * signature, so every token in a signature is made anew in the assembly that is being written.
 */
#pragma once

#include "formats/aot/assemblies.h"
#include "formats/ecma335/writer.h"

/* Zero it. */
struct references {
	struct assembly_writer writer;
	bool has_shared_code; /* some type argument is CoreCLR's __Canon */
};

/* Whether the type is the stand-in for all reference types, which belongs to no real assembly. */
bool references_is_canon(struct type_definition type);

/*
 * Appends a type to a signature: a keyword, a class or a struct. For a generic type, append its
 * arguments next.
 */
void references_write_type(struct references *references, struct type_definition type,
			   struct buffer *signature);
/*
 * The token of a method, or 0 if its metadata is damaged. `owner` is the signature of a generic
 * type's instance, or else empty. So is `arguments`, which starts with their number.
 */
uint32_t references_add_method(struct references *references, struct type_definition type,
			       const struct buffer *owner, uint32_t row,
			       const struct buffer *arguments);
/* How many generic parameters of its own a method has. */
uint32_t method_arity(const struct metadata *metadata, uint32_t row);
