#include "runtimes/mono/attach/names.h"

#include "common/cleanup.h"
#include "common/text.h"
#include "formats/ecma335/types.h"

#define MAX_IDENTIFIER 1024
#define MAX_NAME 4096
#define MAX_DEPTH 24
#define MAX_INFLATED_SIZE 112

/* MonoMethod's flags. */
#define WRAPPER_TYPE(flags) (((flags) >> 2) & 31)
#define IS_DYNAMIC (1 << 9)
#define IS_INFLATED (1 << 12)

#define SIGNATURE_COUNT 8
#define SIGNATURE_PARAMETERS 16
#define INSTANCE_COUNT 4
#define INSTANCE_COUNT_MASK 0x3fffff
#define INSTANCE_ARGUMENTS 8
#define PARAMETER_NUMBER 8
#define PARAMETER_NAME 32

static const char *const wrapper_names[] = {
	NULL,
	"delegate-invoke",
	"delegate-begin-invoke",
	"delegate-end-invoke",
	"runtime-invoke",
	"native-to-managed",
	"managed-to-native",
	"managed-to-managed",
	"remoting-invoke",
	"remoting-invoke-with-check",
	"xdomain-invoke",
	"xdomain-dispatch",
	"ldfld",
	"stfld",
	"synchronized",
	"dynamic-method",
	"castclass",
	"proxy_isinst",
	"stelemref",
	"unbox",
	"ldflda",
	"write-barrier",
	"other",
	"cominterop-invoke",
	"cominterop",
	"alloc",
};

/* A failed check sets `memory->failed`, and the name is then discarded. */
struct speller {
	const struct mono_layout *layout;
	struct memory *memory;
	struct buffer *out;
};

static bool expect(struct speller *speller, bool condition)
{
	speller->memory->failed |= !condition || speller->out->size > MAX_NAME;
	return !speller->memory->failed;
}

static uint64_t follow(struct speller *speller, uint64_t address)
{
	return memory_u64(speller->memory, address);
}

static void add_text(struct speller *speller, const char *text)
{
	buffer_printf(speller->out, "%s", text);
}

/* Returns its length. */
static size_t add_identifier(struct speller *speller, uint64_t address)
{
	struct buffer *out = speller->out;
	size_t start = out->size;
	uint32_t letter = ' ';

	if (!expect(speller,
		    memory_string(speller->memory, address, MAX_IDENTIFIER, out) && !out->failed))
		return 0;
	for (size_t at = start, length = 1; at < out->size && !speller->memory->failed;
	     at += length) {
		length = text_decode_utf8((char *)out->data + at, &letter);
		expect(speller, length > 0);
	}
	return out->size - start;
}

static void add_class(struct speller *speller, uint64_t class, int depth)
{
	const struct mono_layout *layout = speller->layout;
	uint64_t outer = follow(speller, class + layout->class_nested_in);

	/* A defined class's own type points back at it. */
	if (!expect(speller,
		    depth < MAX_DEPTH && follow(speller, class + layout->class_type) == class))
		return;
	if (outer) {
		add_class(speller, outer, depth + 1);
		add_text(speller, "/");
	}
	if (add_identifier(speller, follow(speller, class + layout->class_namespace)))
		add_text(speller, ".");
	expect(speller, add_identifier(speller, follow(speller, class + layout->class_name)));
}

static void add_type(struct speller *speller, uint64_t type, int depth);

static void add_types(struct speller *speller, uint64_t array, uint32_t count,
		      const char *separator, int depth)
{
	for (uint64_t i = 0; i < count && !speller->memory->failed; i++) {
		add_text(speller, i ? separator : "");
		add_type(speller, follow(speller, array + i * 8), depth);
	}
}

static void add_arguments(struct speller *speller, uint64_t instance, int depth)
{
	uint32_t count =
		memory_u32(speller->memory, instance + INSTANCE_COUNT) & INSTANCE_COUNT_MASK;

	expect(speller, count > 0);
	add_text(speller, "<");
	add_types(speller, instance + INSTANCE_ARGUMENTS, count, ", ", depth);
	add_text(speller, ">");
}

static void add_parameter(struct speller *speller, uint64_t parameter, const char *marker)
{
	uint64_t name = follow(speller, parameter + PARAMETER_NAME);

	if (name)
		expect(speller, add_identifier(speller, name));
	else
		buffer_printf(speller->out, "%s%u", marker,
			      memory_u16(speller->memory, parameter + PARAMETER_NUMBER));
}

static void add_type(struct speller *speller, uint64_t type, int depth)
{
	uint32_t class_type = speller->layout->class_type;
	uint8_t kind = memory_u8(speller->memory, type + MONO_TYPE_KIND);
	uint64_t data = follow(speller, type);

	if (!expect(speller, ++depth < MAX_DEPTH))
		return;
	switch (kind) {
	case ELEMENT_CLASS:
	case ELEMENT_VALUE_TYPE:
		add_class(speller, data, depth);
		break;
	case ELEMENT_POINTER:
		add_type(speller, data, depth);
		add_text(speller, "*");
		break;
	case ELEMENT_VECTOR:
		add_type(speller, data + class_type, depth);
		add_text(speller, "[]");
		break;
	case ELEMENT_ARRAY:
		add_type(speller, follow(speller, data) + class_type, depth);
		add_text(speller, "[");
		for (int rank = memory_u8(speller->memory, data + 8); rank > 1; rank--)
			add_text(speller, ",");
		add_text(speller, "]");
		break;
	case ELEMENT_GENERIC_INSTANCE:
		add_type(speller, follow(speller, data) + class_type, depth);
		add_arguments(speller, follow(speller, data + 8), depth);
		break;
	case ELEMENT_CLASS_PARAMETER:
	case ELEMENT_METHOD_PARAMETER:
		add_parameter(speller, data, kind == ELEMENT_CLASS_PARAMETER ? "!" : "!!");
		break;
	case ELEMENT_FUNCTION_POINTER:
		add_text(speller, "*()");
		break;
	default:
		if (expect(speller, mono_primitive_name(kind)))
			add_text(speller, mono_primitive_name(kind));
	}
	if (memory_u8(speller->memory, type + MONO_TYPE_FLAGS) & speller->layout->type_by_reference)
		add_text(speller, "&");
}

/* An inflated method points at its namesake definition, and then at its two sets of arguments. */
static void add_method_arguments(struct speller *speller, uint64_t method)
{
	uint32_t name_field = speller->layout->method_name;
	uint64_t name = follow(speller, method + name_field);

	if (speller->memory->failed)
		return;
	for (uint32_t offset = name_field + 16; offset < MAX_INFLATED_SIZE; offset += 8) {
		if (follow(speller, follow(speller, method + offset) + name_field) != name)
			continue;
		speller->memory->failed = false;

		uint64_t instance = follow(speller, method + offset + 16);

		if (instance)
			add_arguments(speller, instance, 0);
		return;
	}
	expect(speller, false);
}

bool mono_name_method(const struct mono_layout *layout, struct memory *memory, uint64_t method,
		      struct buffer *name, bool *is_dynamic)
{
	struct speller speller = { layout, memory, name };

	memory->failed = false;
	name->size = 0;

	uint32_t flags = memory_u32(memory, method + layout->method_name + 8);
	uint32_t token = memory_u32(memory, method + MONO_METHOD_TOKEN);
	uint64_t signature = follow(&speller, method + layout->method_signature);

	*is_dynamic = flags & IS_DYNAMIC;
	if (!expect(&speller, WRAPPER_TYPE(flags) < ARRAY_SIZE(wrapper_names) &&
				      (!token || token >> 24 == 0x06)))
		return false;
	if (WRAPPER_TYPE(flags))
		buffer_printf(name, "(wrapper %s) ", wrapper_names[WRAPPER_TYPE(flags)]);
	add_type(&speller, follow(&speller, method + layout->method_class) + layout->class_type, 0);
	add_text(&speller, ":");
	add_identifier(&speller, follow(&speller, method + layout->method_name));
	if (flags & IS_INFLATED)
		add_method_arguments(&speller, method);
	add_text(&speller, " (");
	add_types(&speller, signature + SIGNATURE_PARAMETERS,
		  memory_u16(memory, signature + SIGNATURE_COUNT), ",", 0);
	add_text(&speller, ")");
	return expect(&speller, !name->failed);
}

/* The hook is told only a trampoline's kind, so names are folded into those kinds. */
static const char *trampoline_kind(const char *name)
{
	static const struct {
		const char *part;
		const char *kind;
	} kinds[] = {
		{ "delegate_", "delegate invoke" },
		{ "rgctx_fetch", "generics" },
		{ "gsharedvt", "generics" },
		{ "throw_", "exception handling" },
		{ "call_filter", "exception handling" },
		{ "restore_context", "exception handling" },
		{ "resume_unwind", "exception handling" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (strstr(name, kinds[i].part))
			return kinds[i].kind;
	}
	return name;
}

bool mono_name_trampoline(struct memory *memory, uint64_t info, uint64_t start, uint32_t size,
			  struct buffer *name)
{
	CLEANUP(buffer_deinit) struct buffer own_name = {};
	struct speller speller = { NULL, memory, &own_name };

	memory->failed = false;
	name->size = 0;
	if (memory_u64(memory, info) != start || memory_u32(memory, info + 8) != size)
		return false;

	uint64_t text = follow(&speller, info + 16);

	buffer_printf(name, "(trampoline)");
	if (text && add_identifier(&speller, text) && !memory->failed)
		buffer_printf(name, " %s", trampoline_kind((char *)own_name.data));
	return !name->failed;
}
