/*
 * either  = both {"||" both}
 * both    = operand {"&&" operand}
 * operand = "!" operand | "(" either ")" | field relation value
 */
#include "events/trace/filter.h"

#include <errno.h>
#include <fnmatch.h>

#include "common/intern.h"
#include "common/suggestion.h"
#include "common/text.h"

#define LONGEST_FILTER 4096
#define SPACES " \t\n"

enum operation {
	EQUAL,
	UNEQUAL,
	AT_MOST,
	AT_LEAST,
	BELOW,
	ABOVE,
	HAS_BITS,
	MATCHES,
	NOT,
	AND,
	OR
};

static const char *const relations[NOT] = { "==", "!=", "<=", ">=", "<", ">", "&", "~" };

struct step {
	enum operation operation;
	const struct trace_field *field;
	uint64_t number;
	const char *text;
};

struct trace_filter {
	struct trace_format format;
	VECTOR(struct step) steps; /* operands before their operators */
	struct intern_table texts;
	struct buffer value;
	const char *next; /* while parsing */
};

static bool skip(struct trace_filter *filter, const char *token)
{
	filter->next += strspn(filter->next, SPACES);
	if (!text_starts_with(filter->next, token))
		return false;
	filter->next += strlen(token);
	return true;
}

static struct error *add_step(struct trace_filter *filter, struct step step)
{
	TRY_ALLOC(vector_push(&filter->steps, step));
	return NULL;
}

static struct error *take_field(struct trace_filter *filter, const struct trace_field **out)
{
	CLEANUP(buffer_deinit) struct buffer names = {};
	int length = strcspn(filter->next, SPACES "=!<>&~()|");
	char name[sizeof((*out)->name)];
	struct suggestion suggestion = { name };

	snprintf(name, sizeof(name), "%.*s", length, filter->next);
	filter->next += length;
	buffer_printf(&names, "its fields are");
	vector_for_each(field, &filter->format.fields) {
		*out = field;
		if (strcmp(field->name, name) == 0)
			return NULL;
		suggestion_consider(&suggestion, field->name);
		buffer_printf(&names, " %s", field->name);
	}
	TRY_ALLOC(!names.failed);
	if (!strcasecmp(name, "comm") || !strcasecmp(name, "cpu"))
		return error_create("the event has no field '%s'; use report --comms, or -C", name);
	return suggestion_append(&suggestion, error_create("the event has no field '%s'", name),
				 (const char *)names.data);
}

static struct error *take_value(struct trace_filter *filter, const char **out)
{
	const char *quote = skip(filter, "\"") ? "\"" : skip(filter, "'") ? "'" : NULL;
	size_t length = strcspn(filter->next, quote ?: SPACES "()&|");
	uint32_t id = intern(&filter->texts, filter->next, length);

	TRY_ALLOC(id != INTERN_FAILED);
	*out = intern_get(&filter->texts, id);
	filter->next += length;
	if (quote ? !skip(filter, quote) : !length)
		return error_create(quote ? "a quote is not closed" : "a value is missing");
	return NULL;
}

static struct error *parse_comparison(struct trace_filter *filter)
{
	struct step step = { .text = "" };
	char *end;

	TRY(take_field(filter, &step.field));
	assert(step.field);
	while (step.operation < NOT && !skip(filter, relations[step.operation]))
		step.operation++;
	bool is_number = trace_field_is_number(step.field);

	if (is_number ? step.operation >= MATCHES
		      : step.operation > UNEQUAL && step.operation != MATCHES)
		return error_create("'%s' must be followed by %s", step.field->name,
				    is_number ? "==, !=, <, <=, >, >= or &" : "==, != or ~");
	TRY(take_value(filter, &step.text));
	errno = 0;
	step.number = strtoull(step.text, &end, 0);
	if (is_number && (*end || end == step.text || errno))
		return error_create("'%s' is a number, unlike '%s'", step.field->name, step.text);
	return add_step(filter, step);
}

static struct error *parse_list(struct trace_filter *filter, enum operation operation);

static struct error *parse_operand(struct trace_filter *filter)
{
	if (skip(filter, "!"))
		return parse_operand(filter) ?: add_step(filter, (struct step){ NOT });
	if (!skip(filter, "("))
		return parse_comparison(filter);
	TRY(parse_list(filter, OR));
	return skip(filter, ")") ? NULL : error_create("a ')' is missing");
}

static struct error *parse_list(struct trace_filter *filter, enum operation operation)
{
	for (bool is_first = true; is_first || skip(filter, operation == OR ? "||" : "&&");
	     is_first = false) {
		TRY(operation == OR ? parse_list(filter, AND) : parse_operand(filter));
		if (!is_first)
			TRY(add_step(filter, (struct step){ operation }));
	}
	return NULL;
}

struct error *trace_filter_create(const char *name, const char *format, const char *text,
				  struct trace_filter **out)
{
	OWNED(trace_filter) filter = calloc(1, sizeof(*filter));

	TRY_ALLOC(filter);
	if (strlen(text) > LONGEST_FILTER)
		return error_create("a filter has at most %d characters", LONGEST_FILTER);
	TRY(trace_format_init(&filter->format, format));
	filter->next = text;
	struct error *error = parse_list(filter, OR)
				      ?: *filter->next
					 ? error_create("'%s' must follow && or ||", filter->next)
					 : NULL;

	if (error)
		return error_wrap(error, "bad --filter for %s", name);
	*out = take(filter);
	return NULL;
}

void trace_filter_destroy(struct trace_filter *filter)
{
	if (!filter)
		return;
	trace_format_deinit(&filter->format);
	vector_deinit(&filter->steps);
	intern_table_deinit(&filter->texts);
	buffer_deinit(&filter->value);
	free(filter);
}

static bool holds(struct trace_filter *filter, const struct step *step, const void *raw,
		  size_t size)
{
	if (!trace_field_is_number(step->field)) {
		const char *text = trace_field_text(step->field, raw, size, &filter->value);

		return step->operation == MATCHES
			       ? fnmatch(step->text, text, 0) == 0
			       : (strcmp(step->text, text) == 0) == (step->operation == EQUAL);
	}
	uint64_t value = trace_field_number(step->field, raw, size);
	uint64_t sign = (uint64_t)(step->field->kind == FIELD_SIGNED) << 63;
	int order = compare_u64(value ^ sign, step->number ^ sign);
	const bool results[] = { order == 0, order != 0,        order <= 0,
				 order >= 0, order<0, order> 0, value & step->number };

	return results[step->operation];
}

bool trace_filter_matches(struct trace_filter *filter, const void *raw, size_t size)
{
	bool stack[LONGEST_FILTER / 2] = {};
	bool *top = stack;

	vector_for_each(step, &filter->steps) {
		if (step->operation < NOT) {
			*++top = holds(filter, step, raw, size);
		} else if (step->operation == NOT) {
			*top = !*top;
		} else {
			assert(top > stack);
			top--;
			*top = step->operation == AND ? top[0] && top[1] : top[0] || top[1];
		}
	}
	return *top;
}
