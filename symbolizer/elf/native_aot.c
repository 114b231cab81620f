#include "symbolizer/elf/native_aot.h"

#include <ctype.h>

#include "common/text.h"
#include "symbolizer/elf/defined.h"
#include "symbolizer/elf/exports.h"

#define MAX_DEPTH 16 /* of type arguments */
#define MAX_SYMBOL_SIZE 8192
#define STATICS_PREFIX "__GCStaticEEType_" /* of the object that holds a class's static fields */

struct span {
	const char *start;
	const char *end;
};

struct speller {
	const struct native_aot *aot;
	struct buffer *out;
	bool qualifies_arguments;
	int depth;
};

/* These have neither an assembly nor a namespace in their symbols. */
static const char *const primitives[][3] = {
	{ "Bool", "Boolean", "bool" },
	{ "Char", "Char", "char" },
	{ "Int8", "SByte", "sbyte" },
	{ "UInt8", "Byte", "byte" },
	{ "Int16", "Int16", "short" },
	{ "UInt16", "UInt16", "ushort" },
	{ "Int32", "Int32", "int" },
	{ "UInt32", "UInt32", "uint" },
	{ "Int64", "Int64", "long" },
	{ "UInt64", "UInt64", "ulong" },
	{ "IntPtr", "IntPtr", "nint" },
	{ "UIntPtr", "UIntPtr", "nuint" },
	{ "Single", "Single", "float" },
	{ "Double", "Double", "double" },
	{ "String", "String", "string" },
	{ "Object", "Object", "object" },
	{ "System___Canon", "__Canon", "__Canon" },
};

bool native_aot_is_program(const struct elf_file *file)
{
	return elf_file_export(file, "DotNetRuntimeDebugHeader", &(Elf64_Sym){});
}

static void find_assembly(void *context, const struct defined_symbol *symbol)
{
	struct native_aot *aot = context;
	const char *rest = strstr(symbol->name, "__Module___");

	if (rest && symbol->type == STT_FUNC && strstr(rest, "Startup") &&
	    !text_starts_with(symbol->name, "Internal_"))
		snprintf(aot->assembly, sizeof(aot->assembly), "%.*s",
			 (int)(rest + 1 - symbol->name), symbol->name);
}

struct native_aot *native_aot_create(const struct elf_file *file, const struct elf_file *debug)
{
	GElf_Shdr header;
	struct native_aot *aot =
		elf_file_section(file, "__managedcode", &header) ? calloc(1, sizeof(*aot)) : NULL;

	if (!aot)
		return NULL;
	aot->code = (struct extent){ header.sh_addr, header.sh_addr + header.sh_size };
	if (elf_file_section(file, "__unbox", &header))
		aot->code.end = max_u64(aot->code.end, header.sh_addr + header.sh_size);
	elf_file_visit_symbols(debug ?: file, find_assembly, aot);
	return aot;
}

static bool starts(struct span text, const char *prefix)
{
	return (size_t)(text.end - text.start) >= strlen(prefix) &&
	       memcmp(text.start, prefix, strlen(prefix)) == 0;
}

static bool skip(struct span *text, const char *prefix)
{
	bool is_there = starts(*text, prefix);

	text->start += is_there ? strlen(prefix) : 0;
	return is_there;
}

/* The first place outside angle brackets where `word` is, or the end. */
static const char *find(struct span text, const char *word)
{
	for (int depth = 0; text.start < text.end; text.start++) {
		if (!depth && starts(text, word))
			break;
		depth += (*text.start == '<') - (*text.start == '>');
	}
	return text.start;
}

static bool is_digit_at(const char *at, struct span text)
{
	return at < text.end && isdigit((unsigned char)*at);
}

static void add(struct speller *speller, struct span text)
{
	buffer_printf(speller->out, "%.*s", (int)(text.end - text.start), text.start);
}

/* If a state machine's name starts `text`, where the "_d" after its method's name is. */
static const char *find_machine_mark(struct span text)
{
	bool is_of_lambda = starts(text, "_");

	for (const char *at = text.start; at < text.end && *at != '<'; at++) {
		struct span rest = { at, text.end };

		if (starts(rest, "_d__") && is_digit_at(at + 4, text))
			return at;
		if (is_of_lambda && skip(&rest, "_d") && isdigit((unsigned char)at[-1]) &&
		    (rest.start == rest.end || starts(rest, "__") || starts(rest, "<")))
			return at;
		if (!is_of_lambda && starts(rest, "__"))
			break;
	}
	return NULL;
}

/* Steps over a nested type that the compiler made: "<>c", "<>c__DisplayClass1_0" or "<Run>d__2". */
static bool skip_generated_type(struct span *text)
{
	struct span rest = *text;
	const char *mark;

	if (skip(&rest, "___c") && (rest.start == rest.end || strchr("_<", *rest.start))) {
		if (!skip(&rest, "__DisplayClass") && starts(rest, "__") &&
		    is_digit_at(rest.start + 2, rest))
			rest.start += 2;
	} else if ((rest = *text, skip(&rest, "__")) && (mark = find_machine_mark(rest))) {
		rest.start = mark + 2;
		rest.start += starts(rest, "__") && is_digit_at(rest.start + 2, rest) ? 2 : 0;
	} else {
		return false;
	}
	while (is_digit_at(rest.start + starts(rest, "_"), rest))
		rest.start++;
	*text = rest;
	return true;
}

/* Takes the type that starts `text`, up to the two underscores before a method or an argument. */
static struct span take_type(struct span *text)
{
	struct span type = *text;

	if (!skip(text, "System___Canon") && !skip(text, "__Array"))
		skip(text, "__MDArray");
	do
		text->start = find(*text, "__");
	while (skip_generated_type(text));
	type.end = text->start;
	skip(text, "__");
	return type;
}

/* Most libraries' namespaces start as their assemblies' names do, or else as the framework's. */
static void skip_assembly(const struct native_aot *aot, struct span *name)
{
	bool is_framework = starts(*name, "S_P_") || starts(*name, "System_");
	const char *first_end = find(*name, "_");
	bool is_like_own = *aot->assembly && starts(*name, aot->assembly);

	if (skip(name, "S_P_CoreLib_"))
		return;
	for (struct span rest = { first_end, name->end }; skip(&rest, "_");
	     rest.start = find(rest, "_")) {
		/* The program's own namespaces can be anything, so only a whole repeat counts. */
		size_t length = (is_like_own ? rest.start : first_end + 1) - name->start;

		if (((size_t)(rest.end - rest.start) > length &&
		     memcmp(rest.start, name->start, length) == 0) ||
		    (is_framework && (starts(rest, "System_") || starts(rest, "Internal_") ||
				      starts(rest, "Interop") || starts(rest, "Microsoft_")))) {
			*name = rest;
			return;
		}
	}
	skip(name, aot->assembly);
}

/* A generic type's name has the number of its parameters, which is left out. */
static void add_dotted_name(struct speller *speller, struct span name, bool is_generic,
			    bool is_qualified)
{
	size_t start = speller->out->size;

	for (const char *end; name.start < name.end; name.start = end + (end < name.end)) {
		end = find(name, "_");
		if (is_digit_at(name.start, name) && is_generic)
			continue;
		if (is_qualified || is_digit_at(name.start, name))
			buffer_printf(speller->out, "%s",
				      speller->out->size == start     ? ""
				      : is_digit_at(name.start, name) ? "_"
								      : ".");
		else
			speller->out->size = start;
		add(speller, (struct span){ name.start, end });
	}
}

/* Restores the brackets of a lambda's or a local function's name, such as "<Run>b__0_1". */
static void add_method_name(struct speller *speller, struct span name)
{
	struct span rest = name;
	const char *lambda = find(name, "_b__");
	const char *mark = lambda < name.end ? lambda : find(name, "_g__");

	if (starts(name, "_ctor") || starts(name, "_cctor")) {
		buffer_printf(speller->out, ".");
		name.start++;
	} else if (skip(&rest, "_Main__") && rest.start == rest.end) {
		buffer_printf(speller->out, "<Main>$");
		return;
	} else if (starts(name, "_") && mark > name.start && mark < name.end) {
		buffer_printf(speller->out, "<");
		add_method_name(speller, (struct span){ name.start + 1, mark });
		buffer_printf(speller->out, ">");
		name.start = mark + 1;
	}
	add(speller, name);
}

static void add_generated_types(struct speller *speller, struct span text, bool is_qualified)
{
	for (struct span type = text; skip_generated_type(&text); type = text) {
		const char *mark = find_machine_mark((struct span){ type.start + 2, text.start });

		buffer_printf(speller->out, is_qualified ? ".<" : "<");
		if (mark)
			add_method_name(speller, (struct span){ type.start + 2, mark });
		buffer_printf(speller->out, ">");
		add(speller, (struct span){ mark ? mark + 1 : type.start + 3, text.start });
		is_qualified = true;
	}
}

static void add_type(struct speller *speller, struct span type, bool is_qualified);

/* `text` is empty, or has the arguments in their brackets. */
static void add_arguments(struct speller *speller, struct span text)
{
	if (!skip(&text, "<") || text.start == text.end)
		return;
	text.end--;
	buffer_printf(speller->out, "<");
	while (text.start < text.end) {
		add_type(speller, take_type(&text), speller->qualifies_arguments);
		buffer_printf(speller->out, "%s", text.start < text.end ? ", " : "");
	}
	buffer_printf(speller->out, ">");
}

static bool add_primitive(struct speller *speller, struct span type, bool is_qualified)
{
	for (size_t i = 0; i < ARRAY_SIZE(primitives); i++) {
		struct span rest = type;

		if (skip(&rest, primitives[i][0]) && rest.start == rest.end) {
			buffer_printf(speller->out, is_qualified ? "System.%s" : "%s",
				      primitives[i][is_qualified ? 1 : 2]);
			return true;
		}
	}
	return false;
}

static void add_class(struct speller *speller, struct span type, bool is_qualified)
{
	struct span name = { type.start, find(type, "<") };
	struct span generated = { find(name, "__"), name.end };

	if (!add_primitive(speller, name, is_qualified)) {
		name.end = generated.start;
		skip_assembly(speller->aot, &name);
		if (is_qualified || generated.start == generated.end)
			add_dotted_name(speller, name, generated.end < type.end, is_qualified);
		add_generated_types(speller, generated, is_qualified);
	}
	add_arguments(speller, (struct span){ generated.end, type.end });
}

static void add_type(struct speller *speller, struct span type, bool is_qualified)
{
	skip(&type, "Boxed_");
	if (++speller->depth > MAX_DEPTH) {
		buffer_printf(speller->out, "...");
	} else if ((skip(&type, "__Array<") || skip(&type, "__MDArray<")) &&
		   type.start < type.end) {
		const char *comma = find((struct span){ type.start, --type.end }, ",");
		int rank = is_digit_at(comma + 1, type) ? comma[1] - '0' : 1;

		add_type(speller, (struct span){ type.start, comma }, is_qualified);
		buffer_printf(speller->out, "[%.*s]", rank > 1 ? rank - 1 : 0, ",,,,,,,,");
	} else {
		add_class(speller, type, is_qualified);
	}
	speller->depth--;
}

bool native_aot_name_method(const struct native_aot *aot, const char *symbol, struct buffer *out)
{
	struct speller speller = { aot, out };
	struct span text = { symbol, symbol + strlen(symbol) };
	bool unboxes = skip(&text, "unbox_");
	const char *module = find(text, "__Module___");

	unboxes |= skip(&text, "<Boxed>");
	if (text.end - text.start > MAX_SYMBOL_SIZE || starts(text, "_") || starts(text, "<"))
		return false;
	if (module < text.end) {
		buffer_printf(out, "<Module>:%s", module + strlen("__Module___"));
		return true;
	}
	struct span type = take_type(&text);

	/* Such a stub names its type a second time, without the arguments. */
	if (skip(&text, "<unbox>"))
		take_type(&text);
	if (text.start == text.end)
		return false;
	const char *arguments = find(text, "<");

	buffer_printf(out, "%s", unboxes ? "(unbox) " : "");
	add_type(&speller, type, true);
	buffer_printf(out, ":");
	add_method_name(&speller, (struct span){ text.start, arguments });
	add_arguments(&speller, (struct span){ arguments, text.end });
	return true;
}

bool native_aot_may_be_type(const char *symbol)
{
	return text_starts_with(symbol, "_ZTV") || text_starts_with(symbol, STATICS_PREFIX);
}

bool native_aot_name_type(const struct native_aot *aot, const char *symbol, struct buffer *out)
{
	struct span text = { symbol, symbol + strlen(symbol) };

	if (starts(text, STATICS_PREFIX)) {
		buffer_printf(out, "[static fields]");
		return true;
	}
	if (text.end - text.start > MAX_SYMBOL_SIZE || !skip(&text, "_ZTV"))
		return false;
	while (is_digit_at(text.start, text))
		text.start++;
	buffer_printf(out, "%s", "");
	add_type(&(struct speller){ aot, out, true }, text, true);
	return true;
}
