#include "hook/mono/describe.h"

#include <stdlib.h>
#include <string.h>

#include "formats/ecma335/types.h"
#include "formats/jit/mono_method_detail.h"
#include "hook/mono/code_log.h"

#define MAX_NESTING 16
#define HIDDEN_LINE 0xfeefee

struct description {
	struct buffer *out;
	MonoImage *images[MONO_DETAIL_MAX_IMAGES];
	size_t image_count;
};

static char *append(char *at, const char *end, const char *text)
{
	size_t length = text ? strnlen(text, end - at) : 0;

	return length ? mempcpy(at, text, length) : at;
}

/* Fills `chain` from the class outwards. */
static size_t find_nesting(MonoClass *class, MonoClass **chain)
{
	size_t depth = 0;

	for (; class && depth < MAX_NESTING; class = mono.class_get_nesting_type(class))
		chain[depth++] = class;
	return depth;
}

void describe_class(char *name, size_t size, MonoClass *class)
{
	MonoClass *chain[MAX_NESTING];
	size_t depth = find_nesting(class, chain);
	const char *end = name + size - 1;
	char *at = depth ? append(name, end, mono.class_get_namespace(chain[depth - 1])) : name;

	if (at != name)
		at = append(at, end, ".");
	while (depth--) {
		at = append(at, end, mono.class_get_name(chain[depth]));
		at = append(at, end, depth ? "/" : "");
	}
	*at = '\0';
}

static bool is_defined_type(int type)
{
	return type == ELEMENT_CLASS || type == ELEMENT_VALUE_TYPE || mono_primitive_name(type);
}

bool is_defined_class(MonoClass *class)
{
	return is_defined_type(mono.type_get_type(mono.class_get_type(class)));
}

static void add_text(struct buffer *out, const char *text)
{
	buffer_append(out, text, strlen(text));
}

static bool add_image(struct description *description, MonoImage *image)
{
	size_t index = 0;

	while (index < description->image_count && description->images[index] != image)
		index++;
	buffer_uleb128(description->out, index);
	if (index < description->image_count)
		return true;

	const char *name = mono.image_get_name(image);
	const char *mvid = mono.image_get_guid(image);

	if (index == MONO_DETAIL_MAX_IMAGES || !name || !mvid || mono.image_is_dynamic(image))
		return false;
	description->images[description->image_count++] = image;
	buffer_string(description->out, name);
	buffer_string(description->out, mvid);
	return true;
}

static bool add_class(struct description *description, MonoClass *class, int depth);

static bool add_arguments(struct description *description, const MonoGenericInst *instance,
			  int depth)
{
	size_t count = instance ? instance->count : 0;

	buffer_uleb128(description->out, count);
	for (size_t i = 0; i < count; i++) {
		MonoType *type = instance->arguments[i];
		int kind = mono.type_get_type(type);

		if ((kind != ELEMENT_GENERIC_INSTANCE && !is_defined_type(kind)) ||
		    !add_class(description, mono.class_from_mono_type(type), depth + 1))
			return false;
	}
	return true;
}

static bool add_class(struct description *description, MonoClass *class, int depth)
{
	struct buffer *out = description->out;
	MonoClass *chain[MAX_NESTING];
	size_t nesting = find_nesting(class, chain);

	if (!nesting || depth > MONO_DETAIL_MAX_DEPTH || out->size > MONO_DETAIL_MAX_SIZE ||
	    !add_image(description, mono.class_get_image(class)))
		return false;
	buffer_string(out, mono.class_get_namespace(chain[nesting - 1]));
	while (nesting--) {
		add_text(out, mono.class_get_name(chain[nesting]));
		buffer_u8(out, nesting ? '/' : '\0');
	}

	const MonoGenericContext *context = mono.class_get_context(class);

	return add_arguments(description, context ? context->class_instance : NULL, depth);
}

/* Returns where the signature starts in `out`, or 0 if the method cannot be described. */
static size_t add_method(struct buffer *out, MonoMethod *method)
{
	struct description description = { .out = out };

	/* Wrappers and dynamic methods have no token. */
	if (!mono.method_get_token(method))
		return 0;

	const MonoGenericContext *context = mono.method_get_context(method);
	MonoMethodSignature *signature = mono.method_signature(method);

	if (!signature || !add_class(&description, mono.method_get_class(method), 0) ||
	    !add_arguments(&description, context ? context->method_instance : NULL, 0))
		return 0;
	buffer_uleb128(out, mono.signature_get_param_count(signature));
	buffer_string(out, mono.method_get_name(method));

	char *text = mono.signature_full_name(signature);
	size_t start = out->size;

	buffer_string(out, text);
	mono.free(text);
	return !out->failed && out->size <= MONO_DETAIL_MAX_SIZE ? start : 0;
}

/* Builds a plain method's name directly, at a tenth of the cost of mono_method_full_name(). */
static bool add_plain_name(struct buffer *name, MonoMethod *method, const char *signature)
{
	MonoClass *class = mono.method_get_class(method);
	int type = mono.type_get_type(mono.class_get_type(class));
	const char *parameters = strchr(signature, '(');
	char class_name[MAX_CLASS_NAME];

	if ((type != ELEMENT_CLASS && type != ELEMENT_VALUE_TYPE) || !parameters ||
	    strchr(parameters + 1, '(') || mono.method_get_context(method))
		return false;
	describe_class(class_name, sizeof(class_name), class);
	if (strlen(class_name) == sizeof(class_name) - 1)
		return false;
	add_text(name, class_name);
	add_text(name, ":");
	add_text(name, mono.method_get_name(method));
	add_text(name, " ");
	buffer_string(name, parameters);
	return true;
}

bool describe_method(struct method_text *text, MonoMethod *owner, MonoMethod *method)
{
	struct buffer *detail = &text->detail;

	text->name.size = detail->size = 0;
	text->name.failed = detail->failed = false;
	buffer_u8(detail, MONO_DETAIL_TAG);
	buffer_u8(detail, MONO_DETAIL_VERSION);

	size_t signature = add_method(detail, method);

	if (!signature)
		detail->size = 0;
	if (!signature || owner != method ||
	    !add_plain_name(&text->name, method, (char *)detail->data + signature)) {
		char *name = mono.method_full_name(owner, true);

		buffer_string(&text->name, name);
		mono.free(name);
	}
	return !text->name.failed;
}

static int compare_entries(const void *left, const void *right)
{
	const MonoDebugLineNumberEntry *a = left;
	const MonoDebugLineNumberEntry *b = right;

	return compare_u64(a->native_offset, b->native_offset)
		       ?: compare_u64(a->il_offset, b->il_offset);
}

static size_t add_lines(struct buffer *lines, MonoDebugMethodInfo *source,
			MonoDebugMethodJitInfo *code)
{
	uint32_t previous_row = 0;
	size_t count = 0;

	qsort(code->lines, code->line_count, sizeof(*code->lines), compare_entries);
	for (uint32_t i = 0; i < code->line_count; i++) {
		const MonoDebugLineNumberEntry *entry = &code->lines[i];

		/* Of several instructions at one address, only the last made any code. */
		if (entry->native_offset >= code->code_size ||
		    (i + 1 < code->line_count && entry[1].native_offset == entry->native_offset))
			continue;

		MonoDebugSourceLocation *place =
			mono.debug_method_lookup_location(source, entry->il_offset);

		if (!place)
			continue;
		if (place->file && place->row != previous_row && place->row != HIDDEN_LINE) {
			/* The prologue counts as the first line. */
			code_lines_add(lines, code->code_start + (count ? entry->native_offset : 0),
				       place->row, place->file);
			previous_row = place->row;
			count++;
		}
		mono.debug_free_source_location(place);
	}
	return count;
}

size_t describe_lines(struct buffer *lines, MonoMethod *method, const uint8_t *start)
{
	MonoDomain *domain = mono.domain_get();
	MonoDebugMethodInfo *source =
		domain && mono.method_get_token(method) ? mono.debug_lookup_method(method) : NULL;
	MonoDebugMethodJitInfo *code = source ? mono.debug_find_method(method, domain) : NULL;
	size_t count = 0;

	if (!code)
		return 0;
	if (code->code_start == start && code->line_count)
		count = add_lines(lines, source, code);
	mono.debug_free_method_jit_info(code);
	return count;
}
