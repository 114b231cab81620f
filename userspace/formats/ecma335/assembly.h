/* Spells the methods of a .NET assembly as Mono does, from its metadata (ECMA-335, II.22 to 25). */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

struct mono_assembly;

/* Reads the file's metadata, which is untrusted, up to 64 MiB. */
struct error *mono_assembly_create(int fd, struct mono_assembly **out);
void mono_assembly_destroy(struct mono_assembly *assembly);
DEFINE_OWNED(mono_assembly)

uint32_t mono_assembly_method_count(const struct mono_assembly *assembly);
bool mono_assembly_is_platform_call(const struct mono_assembly *assembly, uint32_t method);
/*
 * Replaces the text in `name`. Methods count from 0. A generic one is named as the instance that
 * reference types share, such as "List`1<T_REF>:Add (T_REF)". False if the metadata is damaged.
 */
bool mono_assembly_name_method(const struct mono_assembly *assembly, uint32_t method,
			       struct buffer *name);
