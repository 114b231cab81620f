#include "runtimes/v8/layout.h"

#include <stdio.h>

#define VERSION_SYMBOL(part) "_ZN2v88internal7Version6" part "_E"
#define WORD 8

struct version {
	uint32_t major;
	uint32_t minor;
	uint32_t library;        /* the number in the name of libnode.so */
	struct v8_layout layout; /* what this version does not export */
};

/* The first of the symbols that exists gives the field, plus `distance`. */
struct exported_field {
	size_t field;
	const char *symbols[3];
	uint32_t distance;
};

/* clang-format off */
static const struct version versions[] = {
	/* Node 18 */
	{ 10, 2, 108,
	  { .debug_script = 24, .bytecode_positions = 32, .code_data = 16,
	    .code_positions = 24, .regexp_kind = 3, .deopt_literals = 2, .deopt_function = 6,
	    .deopt_inlined_calls = 7, .position_flag_bits = 1, .wasm = { 32, 48 } } },
	/* Node 20 */
	{ 11, 3, 115,
	  { .debug_script = 24, .bytecode_positions = 32, .code_start = 40, .code_size = 56,
	    .code_flags = 48, .code_data = 16, .code_positions = 24, .regexp_kind = 3,
	    .position_flag_bits = 1, .wasm = { 24, 44, 16, 12 } } },
	/* Node 22 */
	{ 12, 4, 127,
	  { .bytecode_positions = 24, .code_data = 8, .code_positions = 16, .regexp_kind = 3,
	    .position_flag_bits = 1, .wasm = { 24, 44, 16, 13 } } },
	/* Node 24 */
	{ 13, 6, 137,
	  { .bytecode_positions = 24, .code_data = 8, .code_positions = 16, .regexp_kind = 3,
	    .position_flag_bits = 1, .maglev_lacks_positions = true, .wasm = { 32, 56, 24, 13 } } },
	/* Node 26 */
	{ 14, 6, 147,
	  { .bytecode_positions = 24, .code_data = 8, .code_positions = 16, .regexp_kind = 4,
	    .position_flag_bits = 2, .wasm = { 32, 56, 24, 13 } } },
};

#define FIELD(name) offsetof(struct v8_layout, name)
#define SHARED "class_SharedFunctionInfo__"

static const struct exported_field exported_fields[] = {
	{ FIELD(map_type), { "type_Map__MAP_TYPE" } },
	{ FIELD(shared_type), { "type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE" } },
	{ FIELD(script_type), { "type_Script__SCRIPT_TYPE" } },
	{ FIELD(scope_type), { "type_ScopeInfo__SCOPE_INFO_TYPE" } },
	{ FIELD(debug_type), { "type_DebugInfo__DEBUG_INFO_TYPE" } },
	{ FIELD(code_type), { "type_Code__CODE_TYPE" } },
	{ FIELD(stream_type), { "type_InstructionStream__INSTRUCTION_STREAM_TYPE",
				"type_Code__CODE_TYPE" } },
	{ FIELD(bytecode_type), { "type_BytecodeArray__BYTECODE_ARRAY_TYPE" } },
	{ FIELD(byte_array_type), { "type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE",
				    "type_ByteArray__BYTE_ARRAY_TYPE" } },
	{ FIELD(function_shared), { "class_JSFunction__shared__SharedFunctionInfo" } },
	{ FIELD(shared_scope), { SHARED "name_or_scope_info__Tagged_NameOrScopeInfoT_",
				 SHARED "name_or_scope_info__Tagged_Object_",
				 SHARED "name_or_scope_info__Object" } },
	{ FIELD(shared_script), { SHARED "script__Tagged_HeapObject_",
				  SHARED "script_or_debug_info__HeapObject" } },
	{ FIELD(shared_id), { SHARED "flags__int" }, sizeof(uint32_t) },
	{ FIELD(script_source), { "class_Script__source__Object" } },
	{ FIELD(script_name), { "class_Script__name__Object" } },
	{ FIELD(script_id), { "class_Script__line_ends__Object" }, WORD },
	{ FIELD(scope_locals), { "scopeinfo_idx_first_vars" } },
	{ FIELD(bytecode_start), { "class_BytecodeArray__data__uintptr_t" } },
	{ FIELD(code_start), { "class_Code__instruction_start__Address",
			       "class_Code__instruction_start__uintptr_t" } },
	{ FIELD(code_header), { "class_InstructionStream__instruction_start__uintptr_t",
				"class_Code__instruction_start__uintptr_t" } },
	{ FIELD(code_size), { "class_Code__instruction_size__int" } },
	{ FIELD(code_flags), { "class_Code__flags__uint32_t" } },
	{ FIELD(baseline_kind), { "CodeKindBaseline" } },
	{ FIELD(deopt_literals), { "DeoptimizationDataLiteralArrayIndex" } },
	{ FIELD(deopt_function), { "DeoptimizationDataWrappedSharedFunctionInfoIndex",
				   "DeoptimizationDataSharedFunctionInfoIndex" } },
	{ FIELD(deopt_inlined_calls), { "DeoptimizationDataInliningPositionsIndex" } },
};

/* What the walker and the heap's readers take for granted. */
static const struct {
	const char *symbol;
	int32_t value;
} assumptions[] = {
	{ "TaggedSize", WORD },
	{ "off_fp_context_or_frame_type", -8 },
	{ "off_fp_function", -16 },
	{ "off_fp_bytecode_array", -32 },
	{ "off_fp_bytecode_offset", -40 },
	{ "class_Map__instance_type__uint16_t", 12 },
	{ "class_String__length__int32_t", 12 },
	{ "class_FixedArray__data__uintptr_t", 16 },
};
/* clang-format on */

/* 0 if there is no such symbol. */
static uint32_t read_integer(const struct runtime_image *image, const char *prefix,
			     const char *name)
{
	uint32_t value = 0;
	char symbol[128];

	snprintf(symbol, sizeof(symbol), "%s%s", prefix, name);

	uint64_t address = image_export(image, symbol).start;

	if (address)
		image_read(image, address, &value, sizeof(value));
	return value;
}

static struct target_error *read_field(const struct runtime_image *image,
				       const struct exported_field *field, struct v8_layout *layout)
{
	uint32_t *value = (uint32_t *)((char *)layout + field->field);

	for (size_t i = 0; !*value && i < ARRAY_SIZE(field->symbols) && field->symbols[i]; i++) {
		*value = read_integer(image, "v8dbg_", field->symbols[i]);
		*value += *value ? field->distance : 0;
	}
	if (!*value || *value >= UINT16_MAX)
		return target_error_create(0, V8_UNKNOWN_BUILD "its V8 lacks v8dbg_%s" V8_REMEDY,
					   field->symbols[0]);
	return NULL;
}

struct target_error *v8_layout_find(const struct runtime_image *image, struct v8_layout *out)
{
	uint32_t major = read_integer(image, "", VERSION_SYMBOL("major"));
	uint32_t minor = read_integer(image, "", VERSION_SYMBOL("minor"));
	const struct version *version = versions;

	while (version->major != major || version->minor != minor) {
		if (++version == versions + ARRAY_SIZE(versions))
			return target_error_create(
				0, V8_UNKNOWN_BUILD "V8 %u.%u is not known" V8_REMEDY, major,
				minor);
	}
	*out = version->layout;
	for (size_t i = 0; i < ARRAY_SIZE(assumptions); i++) {
		if ((int32_t)read_integer(image, "v8dbg_", assumptions[i].symbol) !=
		    assumptions[i].value)
			return target_error_create(
				0, V8_UNKNOWN_BUILD "its V8 has an unusual v8dbg_%s" V8_REMEDY,
				assumptions[i].symbol);
	}
	for (size_t i = 0; i < ARRAY_SIZE(exported_fields); i++)
		TRY_TARGET(read_field(image, &exported_fields[i], out));
	out->code_header = min_u64(out->code_header, V8_MAX_CODE_HEADER);
	/* A ScopeInfo starts with its map, its flags and two counts, and later with its extent. */
	out->scope_locals = (out->scope_locals + 1) * WORD;
	out->scope_extent = out->scope_locals > 4 * WORD ? 4 * WORD : 0;
	return NULL;
}

bool v8_knows_library(uint32_t number)
{
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		if (versions[i].library == number)
			return true;
	}
	return false;
}
