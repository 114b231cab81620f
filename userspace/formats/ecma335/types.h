/* The element types of ECMA-335 (II.23.1.16), and how Mono spells them in method names. */
#pragma once

#include "common/macros.h"

enum element_type {
	ELEMENT_VOID = 0x01,
	ELEMENT_STRING = 0x0e,
	ELEMENT_POINTER = 0x0f,
	ELEMENT_BY_REFERENCE = 0x10,
	ELEMENT_VALUE_TYPE = 0x11,
	ELEMENT_CLASS = 0x12,
	ELEMENT_CLASS_PARAMETER = 0x13,
	ELEMENT_ARRAY = 0x14,
	ELEMENT_GENERIC_INSTANCE = 0x15,
	ELEMENT_FUNCTION_POINTER = 0x1b,
	ELEMENT_OBJECT = 0x1c,
	ELEMENT_VECTOR = 0x1d,
	ELEMENT_METHOD_PARAMETER = 0x1e,
	ELEMENT_REQUIRED_MODIFIER = 0x1f,
	ELEMENT_OPTIONAL_MODIFIER = 0x20,
	ELEMENT_INTERNAL = 0x21, /* CoreCLR's own: the address of a loaded type follows */
	ELEMENT_INTERNAL_MODIFIER = 0x22,
	ELEMENT_SENTINEL = 0x41,
};

/* NULL unless the type has a keyword. */
static inline const char *mono_primitive_name(unsigned int type)
{
	static const char *const names[] = {
		[0x01] = "void",    [0x02] = "bool",   [0x03] = "char",       [0x04] = "sbyte",
		[0x05] = "byte",    [0x06] = "int16",  [0x07] = "uint16",     [0x08] = "int",
		[0x09] = "uint",    [0x0a] = "long",   [0x0b] = "ulong",      [0x0c] = "single",
		[0x0d] = "double",  [0x0e] = "string", [0x16] = "typedbyref", [0x18] = "intptr",
		[0x19] = "uintptr", [0x1c] = "object",
	};

	return type < ARRAY_SIZE(names) ? names[type] : NULL;
}
