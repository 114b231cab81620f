#include "profile/fold/state_machine.h"

#include "common/text.h"

#define STEP_METHOD ":MoveNext"

struct source_name {
	int type_length; /* of the declaring type, which starts the name */
	const char *method;
	int method_length;
};

/* What follows "<METHOD>" in the name of such a type, from Roslyn or from Mono's compiler. */
static bool is_state_machine_suffix(const char *suffix)
{
	if (suffix[0] == 'd')
		return text_starts_with(suffix, "d__") || strchr(":<`", suffix[1]);
	return text_starts_with(suffix, "c__async") || text_starts_with(suffix, "c__Iterator");
}

/* METHOD may hold brackets itself, as in a lambda's "<<Main>b__0>d", and so may type arguments. */
static bool parse(const char *name, struct source_name *out)
{
	const char *open = NULL;
	const char *close = NULL;
	int depth = 0;

	if (!text_ends_with(name, STEP_METHOD " ()") && !text_ends_with(name, STEP_METHOD))
		return false;
	for (const char *at = name, *end = strrchr(name, ':'); at < end; at++) {
		if (depth == 0 && strchr("./+", *at)) {
			open = at[1] == '<' ? at + 1 : NULL;
			close = NULL;
		}
		depth += (*at == '<') - (*at == '>');
		if (depth == 0 && *at == '>' && !close)
			close = at;
	}
	if (!open || !close || close == open + 1 || !is_state_machine_suffix(close + 1))
		return false;
	*out = (struct source_name){ open - 1 - name, open + 1, close - open - 1 };
	return true;
}

const char *state_machine_source_name(const char *name, struct buffer *out)
{
	struct source_name source;

	if (!parse(name, &source))
		return name;
	out->size = 0;
	buffer_printf(out, "%.*s:%.*s", source.type_length, name, source.method_length,
		      source.method);
	return out->failed ? name : (const char *)out->data;
}

bool state_machine_is_shown_as(const char *name, const char *shown)
{
	struct source_name source;

	if (!parse(name, &source) || strncmp(shown, name, source.type_length) != 0)
		return false;
	shown += source.type_length;
	if (*shown++ != ':' || strncmp(shown, source.method, source.method_length) != 0)
		return false;
	return !shown[source.method_length] || text_starts_with(shown + source.method_length, " [");
}

bool state_machine_is_started_by(const char *name, const char *caller)
{
	struct source_name source;

	/* An iterator's method only creates it, so a caller of that name is an overload. */
	if (!parse(name, &source) || strstr(name, ">c__Iterator"))
		return false;
	/* The two may differ in the type's arguments, which the state machine can carry itself. */
	size_t length = min_u64(strcspn(name, "<`"), source.type_length);
	const char *method = strchr(caller, ':');

	return method && strncmp(name, caller, length) == 0 && strchr(":<`./+", caller[length]) &&
	       strncmp(method + 1, source.method, source.method_length) == 0 &&
	       strchr(" <", method[1 + source.method_length]);
}
