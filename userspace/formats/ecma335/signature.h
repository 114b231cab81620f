/* Spells a method's signature (ECMA-335, II.23.2) as CoreCLR's events do, less the namespaces. */
#pragma once

#include "formats/ecma335/metadata.h"

/* Where the types of a signature are found. One that cannot be is spelled as unknown. */
struct signature_scope {
	const struct metadata *metadata; /* or NULL */
	/* For a signature that was made at run time: appends a loaded type's name. Optional. */
	bool (*add_loaded_type)(void *context, uint64_t address, struct buffer *out);
	void *context;
};

/* Appends text such as "(int32,class List`1<!0>)". False if the signature is damaged. */
bool signature_spell(const struct signature_scope *scope, struct cursor blob, struct buffer *out);
