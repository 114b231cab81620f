/*
 * A C# compiler moves the body of an async method or an iterator into the MoveNext of a nested
 * type. This gives such a MoveNext the name that the source has: "Shop.Cart.<Pay>d__5:MoveNext ()"
 * is "Shop.Cart:Pay". The type's name says nothing of the parameters, so they are left out.
 */
#pragma once

#include "common/buffer.h"
#include "symbolizer/code.h"

/* `name` itself, unless it is a state machine's. Then the result replaces what `out` held. */
const char *state_machine_source_name(const char *name, struct buffer *out);
/* Whether `shown` is that result, with or without a tier. */
bool state_machine_is_shown_as(const char *name, const char *shown);
/* Whether `caller` is the method in the source, which only starts the state machine. */
bool state_machine_is_started_by(const char *name, const char *caller);

/* The same for a site that has a symbol. Code that is not managed keeps its name. */
static inline const char *site_source_name(const struct site *site, struct buffer *out)
{
	const char *name = site->symbol->name;

	return (site->module && site->module->kind == MODULE_JIT) ||
			       site->symbol->runtime == RUNTIME_ID_DOTNET
		       ? state_machine_source_name(name, out)
		       : name;
}
