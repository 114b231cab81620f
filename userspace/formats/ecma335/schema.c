#include "formats/ecma335/schema.h"

/* A column's type is the number of the table whose rows it refers to, or one of these. */
enum column {
	FIRST_CODED = 0x40,
	TYPE_DEF_OR_REF = FIRST_CODED,
	HAS_CONSTANT,
	HAS_ATTRIBUTE,
	HAS_MARSHAL,
	HAS_SECURITY,
	MEMBER_PARENT,
	HAS_SEMANTICS,
	METHOD_DEF_OR_REF,
	FORWARDED,
	IMPLEMENTATION,
	ATTRIBUTE_TYPE,
	SCOPE,
	TYPE_OR_METHOD,
	U16,
	U32,
	STRING,
	GUID,
	BLOB,
};

/* A coded index has a tag of `bits` bits, and is short if all these tables are. */
static const struct {
	uint8_t bits;
	uint8_t tables[24];
} coded_indexes[] = {
	{ 2, { 0x02, 0x01, 0x1b } },
	{ 2, { 0x04, 0x08, 0x17 } },
	{ 5, { 0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x0e, 0x17, 0x14, 0x11,
	       0x1a, 0x1b, 0x20, 0x23, 0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b } },
	{ 1, { 0x04, 0x08 } },
	{ 2, { 0x02, 0x06, 0x20 } },
	{ 3, { 0x02, 0x01, 0x1a, 0x06, 0x1b } },
	{ 1, { 0x14, 0x17 } },
	{ 1, { 0x06, 0x0a } },
	{ 1, { 0x04, 0x06 } },
	{ 2, { 0x26, 0x23, 0x27 } },
	{ 3, { 0x06, 0x0a } },
	{ 2, { 0x1a, 0x23, 0x01 } },
	{ 1, { 0x02, 0x06 } },
};

static const uint8_t schema[SCHEMA_TABLE_COUNT][SCHEMA_MAX_COLUMNS] = {
	[0x00] = { U16, STRING, GUID, GUID, GUID },                    /* Module */
	[0x01] = { SCOPE, STRING, STRING },                            /* TypeRef */
	[0x02] = { U32, STRING, STRING, TYPE_DEF_OR_REF, 0x04, 0x06 }, /* TypeDef */
	[0x03] = { 0x04 },                                             /* FieldPtr */
	[0x04] = { U16, STRING, BLOB },                                /* Field */
	[0x05] = { 0x06 },                                             /* MethodPtr */
	[0x06] = { U32, U16, U16, STRING, BLOB, 0x08 },                /* MethodDef */
	[0x07] = { 0x08 },                                             /* ParamPtr */
	[0x08] = { U16, U16, STRING },                                 /* Param */
	[0x09] = { 0x02, TYPE_DEF_OR_REF },                            /* InterfaceImpl */
	[0x0a] = { MEMBER_PARENT, STRING, BLOB },                      /* MemberRef */
	[0x0b] = { U16, HAS_CONSTANT, BLOB },                          /* Constant */
	[0x0c] = { HAS_ATTRIBUTE, ATTRIBUTE_TYPE, BLOB },              /* CustomAttribute */
	[0x0d] = { HAS_MARSHAL, BLOB },                                /* FieldMarshal */
	[0x0e] = { U16, HAS_SECURITY, BLOB },                          /* DeclSecurity */
	[0x0f] = { U16, U32, 0x02 },                                   /* ClassLayout */
	[0x10] = { U32, 0x04 },                                        /* FieldLayout */
	[0x11] = { BLOB },                                             /* StandAloneSig */
	[0x12] = { 0x02, 0x14 },                                       /* EventMap */
	[0x13] = { 0x14 },                                             /* EventPtr */
	[0x14] = { U16, STRING, TYPE_DEF_OR_REF },                     /* Event */
	[0x15] = { 0x02, 0x17 },                                       /* PropertyMap */
	[0x16] = { 0x17 },                                             /* PropertyPtr */
	[0x17] = { U16, STRING, BLOB },                                /* Property */
	[0x18] = { U16, 0x06, HAS_SEMANTICS },                         /* MethodSemantics */
	[0x19] = { 0x02, METHOD_DEF_OR_REF, METHOD_DEF_OR_REF },       /* MethodImpl */
	[0x1a] = { STRING },                                           /* ModuleRef */
	[0x1b] = { BLOB },                                             /* TypeSpec */
	[0x1c] = { U16, FORWARDED, STRING, 0x1a },                     /* ImplMap */
	[0x1d] = { U32, 0x04 },                                        /* FieldRVA */
	[0x1e] = { U32, U32 },                                         /* EncLog */
	[0x1f] = { U32 },                                              /* EncMap */
	[0x20] = { U32, U32, U32, U32, BLOB, STRING, STRING },         /* Assembly */
	[0x21] = { U32 },                                              /* AssemblyProcessor */
	[0x22] = { U32, U32, U32 },                                    /* AssemblyOS */
	[0x23] = { U32, U32, U32, BLOB, STRING, STRING, BLOB },        /* AssemblyRef */
	[0x24] = { U32, 0x23 },                                        /* AssemblyRefProcessor */
	[0x25] = { U32, U32, U32, 0x23 },                              /* AssemblyRefOS */
	[0x26] = { U32, STRING, BLOB },                                /* File */
	[0x27] = { U32, U32, STRING, STRING, IMPLEMENTATION },         /* ExportedType */
	[0x28] = { U32, U32, STRING, IMPLEMENTATION },                 /* ManifestResource */
	[0x29] = { 0x02, 0x02 },                                       /* NestedClass */
	[0x2a] = { U16, U16, TYPE_OR_METHOD, STRING },                 /* GenericParam */
	[0x2b] = { METHOD_DEF_OR_REF, BLOB },                          /* MethodSpec */
	[0x2c] = { 0x2a, TYPE_DEF_OR_REF },                            /* GenericParamConstraint */
	[0x30] = { BLOB, GUID, BLOB, GUID },                           /* Document */
	[0x31] = { 0x30, BLOB },                                       /* MethodDebugInformation */
};

uint8_t schema_column_width(size_t table, size_t index, const uint32_t *row_counts,
			    uint8_t wide_heaps)
{
	uint8_t column = index < SCHEMA_MAX_COLUMNS ? schema[table][index] : 0;

	if (!column)
		return 0;
	if (column == U16 || column == U32)
		return column == U16 ? 2 : 4;
	if (column >= STRING)
		return wide_heaps & (1 << (column - STRING)) ? 4 : 2;
	if (column < FIRST_CODED)
		return row_counts[column] > UINT16_MAX ? 4 : 2;
	for (const uint8_t *other = coded_indexes[column - FIRST_CODED].tables; *other; other++) {
		if (row_counts[*other] >> (16 - coded_indexes[column - FIRST_CODED].bits))
			return 4;
	}
	return 2;
}
