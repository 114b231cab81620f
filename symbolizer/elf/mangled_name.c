/* Each parse_ function reads one production of the Itanium C++ ABI, and copies it to `out`. */
#include "symbolizer/elf/mangled_name.h"

#include "common/cleanup.h"
#include "common/text.h"
#include "common/vector.h"

#define MAX_DEPTH 256
#define MAX_REMEMBERED_SIZE (4 << 20)
#define DIGITS "0123456789"

struct span {
	size_t start;
	size_t end;
};

/* What a back-reference stands for. Both spans are in `remembered`. */
struct substitution {
	struct span whole;
	struct span prefix; /* as the start of a nested name */
	bool needs_nesting; /* `whole` lacks the N and E around it */
};

struct parser {
	const char *next; /* an empty string once it has failed */
	bool failed;
	bool is_in_conversion; /* template arguments after this type belong to the operator */
	enum name_detail detail;
	unsigned int depth;
	size_t limit;
	struct buffer *out;
	struct buffer remembered;
	VECTOR(struct substitution) substitutions;
};

typedef void production(struct parser *parser);

static production parse_type, parse_expression, parse_argument, parse_encoding;
static struct span parse_name(struct parser *parser, bool is_type);

static void fail(struct parser *parser)
{
	parser->failed = true;
	parser->next = "";
}

static void parser_deinit(struct parser *parser)
{
	buffer_deinit(&parser->remembered);
	vector_deinit(&parser->substitutions);
}

static void emit(struct parser *parser, const void *text, size_t size)
{
	if (size && !parser->failed)
		buffer_append(parser->out, text, size);
	if (parser->out->failed || parser->out->size > parser->limit)
		fail(parser);
}

static void copy(struct parser *parser, size_t size)
{
	const char *text = parser->next;

	if (strnlen(text, size) < size) {
		fail(parser);
		return;
	}
	parser->next += size;
	emit(parser, text, size);
}

static bool is_at(const struct parser *parser, const char *prefix, const char *choices)
{
	return text_starts_with(parser->next, prefix) && parser->next[strlen(prefix)] &&
	       strchr(choices, parser->next[strlen(prefix)]);
}

static bool skip(struct parser *parser, const char *text)
{
	bool is_there = text_starts_with(parser->next, text);

	parser->next += is_there ? strlen(text) : 0;
	return is_there;
}

static bool accept(struct parser *parser, const char *text)
{
	bool is_there = text_starts_with(parser->next, text);

	copy(parser, is_there ? strlen(text) : 0);
	return is_there;
}

static bool accept_choice(struct parser *parser, const char *prefix, const char *choices)
{
	bool is_there = is_at(parser, prefix, choices);

	copy(parser, is_there ? strlen(prefix) + 1 : 0);
	return is_there;
}

static void accept_run(struct parser *parser, const char *choices)
{
	copy(parser, strspn(parser->next, choices));
}

static void expect(struct parser *parser, const char *text)
{
	if (!accept(parser, text))
		fail(parser);
}

/* Every cycle of productions passes through here. */
static void descend(struct parser *parser, production *parse)
{
	if (++parser->depth > MAX_DEPTH || !*parser->next)
		fail(parser);
	else
		parse(parser);
	parser->depth--;
}

static void repeat_until(struct parser *parser, production *parse, const char *end)
{
	while (!parser->failed && !accept(parser, end))
		descend(parser, parse);
}

static void leave_out(struct parser *parser, production *parse)
{
	size_t start = parser->out->size;

	descend(parser, parse);
	parser->out->size = start;
}

static void leave_out_constraint(struct parser *parser)
{
	if (skip(parser, "Q"))
		leave_out(parser, parse_expression);
}

static struct span since(const struct parser *parser, size_t start)
{
	return (struct span){ start, parser->out->size };
}

/* Gives the output from `start` on the next number. `prefix` lies within that. */
static void remember_with_prefix(struct parser *parser, size_t start, struct span prefix,
				 bool needs_nesting)
{
	struct buffer *remembered = &parser->remembered;
	size_t shift = remembered->size - start;
	struct substitution substitution = { { start + shift, parser->out->size + shift },
					     { prefix.start + shift, prefix.end + shift },
					     needs_nesting };

	if (parser->failed)
		return;
	buffer_append(remembered, parser->out->data + start, parser->out->size - start);
	if (remembered->failed || remembered->size > MAX_REMEMBERED_SIZE ||
	    !vector_push(&parser->substitutions, substitution))
		fail(parser);
}

static void remember_type(struct parser *parser, size_t start)
{
	remember_with_prefix(parser, start, since(parser, start), false);
}

static void remember_name(struct parser *parser, size_t start)
{
	remember_with_prefix(parser, start, since(parser, start), true);
}

static struct substitution read_back_reference(struct parser *parser)
{
	size_t length = strspn(++parser->next, DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
	size_t index = 0;

	for (size_t i = 0; i < length && index < parser->substitutions.count; i++)
		index = 36 * index + parser->next[i] - (parser->next[i] > '9' ? 'A' - 10 : '0');
	index += length > 0;
	parser->next += length;
	if (skip(parser, "_") && index < parser->substitutions.count)
		return parser->substitutions.items[index];
	fail(parser);
	return (struct substitution){};
}

static void recall(struct parser *parser, struct span span)
{
	if (!parser->failed)
		emit(parser, parser->remembered.data + span.start, span.end - span.start);
}

static void parse_identifier(struct parser *parser)
{
	size_t length = is_at(parser, "", DIGITS) ? strtoul(parser->next, NULL, 10) : 0;

	if (!length)
		fail(parser);
	accept_run(parser, DIGITS);
	copy(parser, length);
}

/* An optional number, and the underscore that ends it. */
static void parse_index(struct parser *parser)
{
	accept_run(parser, "n" DIGITS);
	expect(parser, "_");
}

static void parse_template_parameter(struct parser *parser)
{
	expect(parser, "T");
	if (accept(parser, "L"))
		parse_index(parser);
	parse_index(parser);
}

static void parse_concept(struct parser *parser)
{
	parse_name(parser, false);
}

static bool is_at_declaration(const struct parser *parser)
{
	return is_at(parser, "T", "ykntp");
}

static void parse_declaration(struct parser *parser)
{
	if (skip(parser, "Tk")) {
		leave_out(parser, parse_concept);
		emit(parser, "Ty", 2);
	} else if (accept(parser, "Tn")) {
		descend(parser, parse_type);
	} else if (accept(parser, "Tp")) {
		descend(parser, parse_declaration);
	} else if (accept(parser, "Tt")) {
		while (is_at_declaration(parser))
			descend(parser, parse_declaration);
		leave_out_constraint(parser);
		expect(parser, "E");
	} else {
		expect(parser, "Ty");
	}
}

/* Returns whether there were any. */
static bool parse_arguments(struct parser *parser)
{
	if (!accept(parser, "I"))
		return false;
	size_t start = parser->out->size;

	parser->is_in_conversion = false;
	while (!parser->failed && !is_at(parser, "", "QE")) {
		descend(parser, parse_argument);
		if (parser->detail == NAME_WITHOUT_ARGUMENTS)
			parser->out->size = start;
	}
	if (parser->detail == NAME_WITHOUT_ARGUMENTS)
		emit(parser, "3...", 4);
	leave_out_constraint(parser);
	expect(parser, "E");
	return true;
}

static void parse_argument(struct parser *parser)
{
	if (is_at_declaration(parser))
		leave_out(parser, parse_declaration);
	if (accept(parser, "X"))
		repeat_until(parser, parse_expression, "E");
	else if (accept_choice(parser, "", "JI"))
		repeat_until(parser, parse_argument, "E");
	else
		descend(parser, is_at(parser, "", "L") ? parse_expression : parse_type);
}

static void parse_operator_code(struct parser *parser)
{
	if (*parser->next >= 'a' && *parser->next <= 'z')
		copy(parser, 2);
	else
		fail(parser);
}

static void parse_operator(struct parser *parser)
{
	if (accept(parser, "cv")) {
		parser->is_in_conversion = true;
		descend(parser, parse_type);
		parser->is_in_conversion = false;
	} else if (accept(parser, "li") || accept_choice(parser, "v", DIGITS)) {
		parse_identifier(parser);
	} else {
		parse_operator_code(parser);
	}
}

static void parse_lambda(struct parser *parser)
{
	while (is_at_declaration(parser))
		descend(parser, parse_declaration);
	leave_out_constraint(parser);
	while (!parser->failed && !is_at(parser, "", "QE"))
		descend(parser, parse_type);
	leave_out_constraint(parser);
	expect(parser, "E");
	parse_index(parser);
}

static void parse_unqualified_name(struct parser *parser)
{
	skip(parser, "F"); /* a constrained friend */
	accept(parser, "L");
	if (is_at(parser, "", DIGITS))
		parse_identifier(parser);
	else if (accept(parser, "Ul"))
		parse_lambda(parser);
	else if (accept(parser, "Ut"))
		parse_index(parser);
	else if (accept_choice(parser, "CI", DIGITS))
		descend(parser, parse_type);
	else if (!accept_choice(parser, "C", DIGITS) && !accept_choice(parser, "D", DIGITS))
		parse_operator(parser);
	while (accept(parser, "B"))
		parse_identifier(parser);
}

static struct span parse_nested_name(struct parser *parser, bool is_type)
{
	skip(parser, "H"); /* an explicit `this` */
	accept_run(parser, "rVKRO");

	size_t start = parser->out->size;

	while (!parser->failed && !is_at(parser, "", "E")) {
		if (accept_choice(parser, "S", "tabsiod") || accept(parser, "M"))
			continue;
		if (is_at(parser, "", "S")) {
			recall(parser, read_back_reference(parser).prefix);
			continue;
		}
		if (is_at(parser, "", "T"))
			parse_template_parameter(parser);
		else if (accept_choice(parser, "D", "tT"))
			repeat_until(parser, parse_expression, "E");
		else if (!parse_arguments(parser))
			parse_unqualified_name(parser);
		if (is_type || !is_at(parser, "", "E"))
			remember_name(parser, start);
	}
	struct span span = since(parser, start);

	expect(parser, "E");
	return span;
}

static void parse_enclosing_function(struct parser *parser)
{
	descend(parser, parse_encoding);
	expect(parser, "E");
	if (accept(parser, "d"))
		parse_index(parser);
}

static struct span parse_substituted_name(struct parser *parser, bool is_type)
{
	struct substitution substitution = read_back_reference(parser);

	emit(parser, "N", substitution.needs_nesting);

	size_t start = parser->out->size;

	recall(parser, substitution.whole);
	if (parse_arguments(parser) && is_type)
		remember_with_prefix(parser, start, since(parser, start),
				     substitution.needs_nesting);
	struct span span = since(parser, start);

	emit(parser, "E", substitution.needs_nesting);
	return span;
}

/* Returns the part of the output that the name's members would start with. */
static struct span parse_name(struct parser *parser, bool is_type)
{
	size_t start = parser->out->size;

	if (accept(parser, "N"))
		return parse_nested_name(parser, is_type);
	if (accept(parser, "Z")) {
		parse_enclosing_function(parser);
		if (is_at(parser, "", "Z"))
			fail(parser);
		struct span entity = parse_name(parser, false);

		if (is_at(parser, "__", DIGITS) && accept(parser, "__"))
			parse_index(parser);
		else
			accept_choice(parser, "_", DIGITS);
		if (is_type)
			remember_with_prefix(parser, start, entity, false);
		return entity;
	}
	if (accept_choice(parser, "S", "absiod")) {
		if (parse_arguments(parser) && is_type)
			remember_name(parser, start);
		return since(parser, start);
	}
	if (!accept(parser, "St") && is_at(parser, "", "S"))
		return parse_substituted_name(parser, is_type);
	parse_unqualified_name(parser);
	if (is_at(parser, "", "I"))
		remember_name(parser, start);
	parse_arguments(parser);
	if (is_type)
		remember_name(parser, start);
	return since(parser, start);
}

static bool is_at_function_type(const struct parser *parser)
{
	return is_at(parser, "", "F") || is_at(parser, "D", "oOwx");
}

static void parse_function_type(struct parser *parser)
{
	if (accept(parser, "DO"))
		repeat_until(parser, parse_expression, "E");
	else if (accept(parser, "Dw"))
		repeat_until(parser, parse_type, "E");
	accept(parser, "Do");
	accept(parser, "Dx");
	expect(parser, "F");
	accept(parser, "Y");
	while (!parser->failed && !accept(parser, "E") && !accept(parser, "RE") &&
	       !accept(parser, "OE"))
		descend(parser, parse_type);
}

static void parse_dimension(struct parser *parser)
{
	if (!is_at(parser, "", "_" DIGITS))
		descend(parser, parse_expression);
	parse_index(parser);
}

/* These have no number. */
static bool parse_builtin_type(struct parser *parser)
{
	if (accept(parser, "DF")) {
		accept_run(parser, DIGITS);
		copy(parser, 1);
	} else if (accept_choice(parser, "D", "BU")) {
		parse_dimension(parser);
	} else if (skip(parser, "Dk") || skip(parser, "DK")) {
		leave_out(parser, parse_concept);
		emit(parser, "Da", 2);
	} else {
		return accept_choice(parser, "", "vwbcahstijlmxynofdegz") ||
		       accept_choice(parser, "D", "defhisuacn");
	}
	return true;
}

static void parse_type(struct parser *parser)
{
	size_t start = parser->out->size;

	if (parse_builtin_type(parser))
		return;
	if (is_at(parser, "", "rVK") || is_at_function_type(parser)) {
		accept_run(parser, "rVK");
		descend(parser, is_at_function_type(parser) ? parse_function_type : parse_type);
	} else if (accept_choice(parser, "", "PROCG") || accept(parser, "Dp")) {
		descend(parser, parse_type);
	} else if (accept(parser, "A") || accept(parser, "Dv")) {
		parse_dimension(parser);
		descend(parser, parse_type);
	} else if (accept(parser, "M")) {
		descend(parser, parse_type);
		descend(parser, parse_type);
	} else if (accept_choice(parser, "D", "tT")) {
		repeat_until(parser, parse_expression, "E");
	} else if (accept(parser, "u")) {
		parse_identifier(parser);
		parse_arguments(parser);
	} else if (is_at(parser, "U", DIGITS) && accept(parser, "U")) {
		parse_identifier(parser);
		parse_arguments(parser);
		descend(parser, parse_type);
	} else if (is_at(parser, "T", "L_" DIGITS)) {
		parse_template_parameter(parser);
		if (is_at(parser, "", "I") && !parser->is_in_conversion) {
			remember_type(parser, start);
			parse_arguments(parser);
		}
	} else {
		parse_name(parser, true);
		return;
	}
	remember_type(parser, start);
}

static void parse_unresolved_name(struct parser *parser)
{
	if (accept(parser, "dn") && !is_at(parser, "", DIGITS)) {
		descend(parser, parse_type);
		return;
	}
	accept(parser, "on");
	parse_unqualified_name(parser);
	parse_arguments(parser);
}

static void parse_scope(struct parser *parser)
{
	bool has_levels = accept(parser, "N") || is_at(parser, "", DIGITS);

	if (is_at(parser, "", "T")) {
		size_t start = parser->out->size;

		parse_template_parameter(parser);
		remember_type(parser, start);
		parse_arguments(parser);
	} else if (!is_at(parser, "", DIGITS)) {
		descend(parser, parse_type);
	}
	if (has_levels)
		repeat_until(parser, parse_unresolved_name, "E");
}

static void parse_requirement(struct parser *parser)
{
	if (accept(parser, "T")) {
		descend(parser, parse_type);
	} else if (accept_choice(parser, "", "XQ")) {
		descend(parser, parse_expression);
		accept(parser, "N");
		if (accept(parser, "R"))
			descend(parser, parse_concept);
	} else {
		fail(parser);
	}
}

static void parse_literal(struct parser *parser)
{
	descend(parser, accept(parser, "_Z") ? parse_encoding : parse_type);
	copy(parser, strcspn(parser->next, "E"));
	expect(parser, "E");
}

static void parse_operand(struct parser *parser, char shape)
{
	switch (shape) {
	case 'e':
		descend(parser, parse_expression);
		break;
	case 't':
		descend(parser, parse_type);
		break;
	case 'n':
		parse_identifier(parser);
		break;
	case 'o':
		copy(parser, 2);
		break;
	case 's':
		parse_scope(parser);
		break;
	case 'u':
		parse_unresolved_name(parser);
		break;
	case 'E':
		repeat_until(parser, parse_expression, "E");
		break;
	case 'A':
		repeat_until(parser, parse_argument, "E");
		break;
	case 'R':
		repeat_until(parser, parse_requirement, "E");
		break;
	case 'P':
		repeat_until(parser, parse_type, "_");
		break;
	case 'p': /* the placement of a `new` */
		repeat_until(parser, parse_expression, "_");
		break;
	case 'i': /* its initializer */
		if (!accept(parser, "pi"))
			accept(parser, "il");
		repeat_until(parser, parse_expression, "E");
		break;
	case 'c': /* what a cast converts */
		parse_operand(parser, accept(parser, "_") ? 'E' : 'e');
		break;
	default: /* offsets */
		accept_run(parser, "np_" DIGITS);
		expect(parser, "E");
		break;
	}
}

/* By the letters of parse_operand(). Whatever is not listed is a binary operator. */
static const char *shape_of(const char *code)
{
	static const struct {
		const char *codes;
		const char *shape;
	} operators[] = {
		{ "adcodengntpsszaztenxsptwdldaawsZppmm", "e" },
		{ "dcscccrc", "te" },
		{ "statti", "t" },
		{ "clcpil", "E" },
		{ "qudX", "eee" },
		{ "nwna", "pti" },
		{ "flfr", "oe" },
		{ "fLfR", "oee" },
		{ "mcso", "te#" },
		{ "sr", "su" },
		{ "cv", "tc" },
		{ "tl", "tE" },
		{ "di", "ne" },
		{ "sP", "A" },
		{ "rq", "R" },
		{ "rQ", "PR" },
		{ "tr", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(operators); i++) {
		for (const char *known = operators[i].codes; *known; known += 2) {
			if (strncmp(known, code, 2) == 0)
				return operators[i].shape;
		}
	}
	return "ee";
}

static void parse_expression(struct parser *parser)
{
	accept(parser, "gs");
	if (accept(parser, "L")) {
		parse_literal(parser);
	} else if (is_at(parser, "", "T")) {
		parse_template_parameter(parser);
		parse_arguments(parser);
	} else if (is_at(parser, "f", "p") || is_at(parser, "fL", DIGITS)) {
		accept_run(parser, "fLprVK" DIGITS);
		if (!accept(parser, "T"))
			expect(parser, "_");
	} else if (is_at(parser, "", DIGITS) || is_at(parser, "o", "n") ||
		   is_at(parser, "d", "n")) {
		parse_unresolved_name(parser);
	} else if (accept(parser, "u")) {
		parse_identifier(parser);
		repeat_until(parser, parse_argument, "E");
	} else {
		const char *shape = shape_of(parser->next);

		if (!accept(parser, "pp_") && !accept(parser, "mm_"))
			parse_operator_code(parser);
		while (*shape)
			parse_operand(parser, *shape++);
	}
}

static void parse_thunk_offset(struct parser *parser)
{
	if (accept(parser, "v"))
		parse_index(parser);
	else
		expect(parser, "h");
	parse_index(parser);
}

static void parse_encoding(struct parser *parser)
{
	bool is_outermost = !parser->depth;

	if (accept(parser, "Tc")) {
		parse_thunk_offset(parser);
		parse_thunk_offset(parser);
		is_outermost = false;
	} else if (is_at(parser, "T", "hv") && accept(parser, "T")) {
		parse_thunk_offset(parser);
		is_outermost = false;
	} else {
		accept_choice(parser, "T", "HW"); /* what sets a thread-local up */
	}
	parse_name(parser, false);
	while (!is_outermost && *parser->next && !is_at(parser, "", "QE.")) {
		if (parser->detail == NAME_WITHOUT_ARGUMENTS)
			leave_out(parser, parse_type);
		else
			descend(parser, parse_type);
	}
	if (!is_outermost)
		leave_out_constraint(parser);
}

bool mangled_name_simplify(const char *name, enum name_detail detail, size_t limit,
			   struct buffer *out)
{
	CLEANUP(parser_deinit)
	struct parser parser = { .next = name, .detail = detail, .limit = limit, .out = out };

	expect(&parser, "_Z");
	parse_encoding(&parser);
	emit(&parser, "", 1);
	return !parser.failed;
}
