#include "formats/nettrace/names.h"

#include <ctype.h>
#include <string.h>

#include "common/cleanup.h"

struct span {
	const char *start;
	const char *end;
};

/* As signatures spell a type in events and in maps, as the class library names it, and in C#. */
static const struct {
	const char *spellings[3];
	const char *keyword;
} primitives[] = {
	{ { "bool", "bool", "System.Boolean" }, "bool" },
	{ { "wchar", "char", "System.Char" }, "char" },
	{ { "int8", "int8", "System.SByte" }, "sbyte" },
	{ { "int16", "int16", "System.Int16" }, "short" },
	{ { "int32", "int32", "System.Int32" }, "int" },
	{ { "int64", "int64", "System.Int64" }, "long" },
	{ { "int", "native int", "System.IntPtr" }, "nint" },
	{ { "unsigned int8", "uint8", "System.Byte" }, "byte" },
	{ { "unsigned int16", "uint16", "System.UInt16" }, "ushort" },
	{ { "unsigned int32", "uint32", "System.UInt32" }, "uint" },
	{ { "unsigned int64", "uint64", "System.UInt64" }, "ulong" },
	{ { "unsigned int", "native uint", "System.UIntPtr" }, "nuint" },
	{ { "float32", "float32", "System.Single" }, "float" },
	{ { "float64", "float64", "System.Double" }, "double" },
	{ { "string", "string", "System.String" }, "string" },
	{ { "object", "object", "System.Object" }, "object" },
	{ { "refany", "typedref", "System.TypedReference" }, "TypedReference" },
};

const char *clr_tier_name(unsigned int tier)
{
	static const char *const names[] = {
		NULL,
		"MinOptJitted",
		"Optimized",
		"QuickJitted",
		"OptimizedTier1",
		"OptimizedTier1OSR",
		"InstrumentedTier",
		"InstrumentedTierOptimized",
	};

	return tier < ARRAY_SIZE(names) ? names[tier] : NULL;
}

static void append(struct buffer *out, const char *text)
{
	buffer_append(out, text, strlen(text));
}

static char peek(const struct span *text, size_t ahead)
{
	return ahead < (size_t)(text->end - text->start) ? text->start[ahead] : '\0';
}

static bool skip(struct span *text, const char *prefix)
{
	size_t length = 0;

	while (prefix[length] && prefix[length] == peek(text, length))
		length++;
	if (prefix[length])
		return false;
	text->start += length;
	return true;
}

/* Steps past the next `open` and the `close` that matches it. */
static void skip_group(struct span *text, char open, char close)
{
	for (int depth = 0; text->start < text->end;) {
		char character = *text->start++;

		depth += character == open;
		if (character == close && --depth <= 0)
			return;
	}
}

static void skip_until(struct span *text, const char *stops)
{
	while (!strchr(stops, peek(text, 0)))
		text->start++;
}

#define DELIMITERS ",<>[]()&* "

static bool append_primitive(struct buffer *out, struct span *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(primitives); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(primitives[i].spellings); j++) {
			struct span rest = *text;

			if (skip(&rest, primitives[i].spellings[j]) &&
			    strchr(DELIMITERS, peek(&rest, 0))) {
				append(out, primitives[i].keyword);
				*text = rest;
				return true;
			}
		}
	}
	return false;
}

/* Copies a dotted name without its arity marks, and takes at least one character. */
static void append_name(struct buffer *out, struct span *text, bool is_qualified)
{
	size_t start = out->size;
	bool starts_part = true;

	do {
		struct span piece = *text;
		char character = *text->start;

		/* Compilers make names such as <Main>d__0. */
		if (starts_part && character == '<')
			skip_group(text, '<', '>');
		else
			text->start++;
		starts_part = character == '.' || character == '+' || character == '/';
		if (character == '`') {
			while (isdigit((unsigned char)peek(text, 0)))
				text->start++;
		} else if (!starts_part) {
			buffer_append(out, piece.start, text->start - piece.start);
		} else if (is_qualified) {
			buffer_u8(out, '.');
		} else {
			out->size = start;
		}
	} while (!strchr(DELIMITERS, peek(text, 0)) || (starts_part && peek(text, 0) == '<'));
}

static void append_type(struct buffer *out, struct span *text)
{
	if (skip(text, "value class ") || skip(text, "valuetype ") || skip(text, "class ")) {
		if (peek(text, 0) == '[')
			skip_group(text, '[', ']'); /* the assembly */
	} else if (skip(text, "required_modifier ") || skip(text, "optional_modifier ")) {
		skip_until(text, " ");
	} else if (skip(text, "modreq(") || skip(text, "modopt(")) {
		skip_group(text, '(', ')');
	} else if (skip(text, "/*")) {
		skip_group(text, '\0', '/');
	} else if (skip(text, "fnptr ") || skip(text, "method ")) {
		skip_group(text, '(', ')');
		append(out, "delegate*");
	} else if (skip(text, "pMT: ")) {
		/* A stub's signature has the address of a type in place of its name. */
		skip_until(text, DELIMITERS);
		append(out, "?");
	} else if (skip(text, "!!")) {
		append(out, "M");
	} else if (skip(text, "!")) {
		append(out, "T");
	} else if (!append_primitive(out, text)) {
		append_name(out, text, false);
	}
}

/* Parameters or type arguments. The latter come in square brackets after a declaring type. */
static void append_types(struct buffer *out, struct span text, char previous)
{
	while (text.start < text.end) {
		char character = *text.start;
		bool starts_type = strchr(",<[ ", previous);

		if (character == '[' && strchr("],*0123456789.", peek(&text, 1))) {
			buffer_u8(out, '[');
			for (text.start++; !strchr("]", peek(&text, 0)); text.start++)
				if (*text.start == ',')
					buffer_u8(out, ',');
			skip(&text, "]");
			buffer_u8(out, ']');
		} else if (!strchr(DELIMITERS, character) || (character == '<' && starts_type)) {
			append_type(out, &text);
		} else {
			text.start++;
			if (character == ',')
				append(out, ", ");
			else if (character == '[' || character == ']')
				buffer_u8(out, character == '[' ? '<' : '>');
			else if (character != ' ')
				buffer_u8(out, character);
		}
		previous = text.start[-1];
	}
}

/* The last parenthesised group of `text`, without the parentheses. Its start is NULL if none. */
static struct span find_parameters(const char *text)
{
	const char *close = strrchr(text, ')');
	int depth = 0;

	for (size_t i = close ? close - text + 1 : 0; i--;) {
		depth += (text[i] == ')') - (text[i] == '(');
		if (!depth)
			return (struct span){ text + i + 1, close };
	}
	return (struct span){};
}

static void append_method(struct buffer *out, struct span type, struct span method,
			  struct span parameters)
{
	out->size = 0;
	if (type.start < type.end) {
		append_name(out, &type, true);
		append_types(out, type, '`');
		append(out, ":");
	}
	buffer_append(out, method.start, method.end - method.start);
	if (parameters.start) {
		append(out, " (");
		append_types(out, parameters, ',');
		append(out, ")");
	}
	buffer_u8(out, 0);
}

static struct span span_of(const char *text)
{
	return (struct span){ text, text + strlen(text) };
}

const char *clr_name_from_parts(const char *type, const char *method, const char *signature,
				struct buffer *out)
{
	struct span parameters = find_parameters(signature);
	/* MonoVM has its own spelling, with no space after the result's type. */
	bool is_of_mono =
		parameters.start && parameters.start > signature + 1 && parameters.start[-2] != ' ';
	CLEANUP(buffer_deinit) struct buffer respelled = {};

	append_method(out, span_of(type), span_of(method),
		      is_of_mono ? (struct span){} : parameters);
	if (is_of_mono && !out->failed) {
		out->size--;
		buffer_printf(out, " %s",
			      clr_name_from_mono(parameters.start - 1, &respelled) ?: "");
	}
	return out->failed ? "" : (const char *)out->data;
}

enum code_frame clr_tier_frame(const char *tier)
{
	bool is_first =
		tier && (strcmp(tier, "QuickJitted") == 0 || strcmp(tier, "InstrumentedTier") == 0);

	return is_first ? CODE_FRAME_REPLACEABLE : CODE_FRAME_ANALYZE;
}

/* RETURN_TYPE [ASSEMBLY] TYPE::METHOD(PARAMETERS)[TIER] */
const char *clr_name_from_map(const char *entry, struct buffer *out, const char **variant)
{
	const char *colons = strstr(entry, "::");
	struct span parameters = find_parameters(entry);
	const char *type = colons;

	if (!colons || !parameters.start || parameters.start < colons + 3)
		return NULL;
	while (type >= entry + 2 && memcmp(type - 2, "] ", 2) != 0)
		type--;
	if (type < entry + 2)
		return NULL;
	append_method(out, (struct span){ type, colons },
		      (struct span){ colons + 2, parameters.start - 1 }, parameters);

	size_t name_size = out->size;
	const char *tier = parameters.end + 1;
	bool has_tier = tier[0] == '[';

	if (has_tier)
		buffer_printf(out, "%.*s", (int)strcspn(tier + 1, "]"), tier + 1);
	if (out->failed)
		return NULL;
	*variant = has_tier ? (const char *)out->data + name_size : NULL;
	return (const char *)out->data;
}

/* Appends one word of a Mono signature, without its namespace or enclosing types. */
static void append_mono_type(struct buffer *out, const char *word, size_t length)
{
	static const char *const keywords[][2] = {
		{ "intptr", "nint" },   { "uintptr", "nuint" }, { "int16", "short" },
		{ "uint16", "ushort" }, { "single", "float" },
	};
	const char *end = word + length;

	for (const char *at = word; at < end; at++) {
		if (*at == '.' || *at == '/')
			word = at + 1;
	}
	length = end - word;
	for (size_t i = 0; i < ARRAY_SIZE(keywords); i++) {
		if (strlen(keywords[i][0]) == length && memcmp(word, keywords[i][0], length) == 0) {
			buffer_printf(out, "%s", keywords[i][1]);
			return;
		}
	}
	buffer_append(out, word, length);
}

const char *clr_name_from_mono(const char *name, struct buffer *out)
{
	const char *parameters = strrchr(name, '(') ?: name + strlen(name);

	out->size = 0;
	for (; name < parameters; name++)
		buffer_u8(out, *name == '/' ? '.' : *name);
	while (*name) {
		size_t length = strcspn(name, "(),*&[]<> ");

		if (length)
			append_mono_type(out, name, length);
		else
			buffer_printf(out, name[0] == ',' && name[1] != ' ' ? "%c " : "%c", *name);
		name += length ?: 1;
	}
	buffer_printf(out, "%s", "");
	return out->failed ? NULL : (const char *)out->data;
}
