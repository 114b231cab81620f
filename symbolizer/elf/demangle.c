#include "symbolizer/elf/demangle.h"

#include <libiberty/demangle.h>
#include <libiberty/safe-ctype.h>
#include <setjmp.h>

/* Back-references let a short name expand exponentially. */
#define MAX_DEMANGLED_SIZE (16 * 1024)

/*
 * The demanglers' licences let any program link them. That of the character table that Rust's uses
 * does not, so this one, with the only classes that it tests, keeps libiberty's out of the link.
 */
const unsigned short _sch_istable[256] = {
	['0' ... '9'] = _sch_isdigit,
	['A' ... 'Z'] = _sch_isupper,
	['a' ... 'z'] = _sch_islower,
};

typedef int demangler(const char *name, int options, demangle_callbackref emit, void *context);

struct expansion {
	struct buffer *out;
	size_t limit;
	jmp_buf too_long;
};

static void emit(const char *text, size_t size, void *context)
{
	struct expansion *expansion = context;

	/* The callback interfaces keep their state on the stack, so leaving them leaks nothing. */
	if (expansion->out->failed || expansion->out->size + size > expansion->limit)
		longjmp(expansion->too_long, 1);
	buffer_append(expansion->out, text, size);
}

static bool expand(struct buffer *out, const char *name, demangler *run)
{
	struct expansion expansion = { .out = out, .limit = out->size + MAX_DEMANGLED_SIZE };

	if (setjmp(expansion.too_long) == 0) {
		if (run(name, DMGL_NO_OPTS, emit, &expansion))
			return true;
	}
	out->size = expansion.limit - MAX_DEMANGLED_SIZE;
	return false;
}

void demangle(struct buffer *out, const char *name)
{
	/* Rust goes first, because its older names are valid C++ ones too. */
	bool is_expanded = name[0] == '_' && (expand(out, name, rust_demangle_callback) ||
					      expand(out, name, cplus_demangle_v3_callback));

	buffer_printf(out, "%s", is_expanded ? "" : name);
}
