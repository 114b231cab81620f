#include "symbolizer/elf/demangle.h"

#include <libiberty/demangle.h>
#include <libiberty/safe-ctype.h>
#include <setjmp.h>

/* Back-references let a short name expand exponentially. */
#define MAX_DEMANGLED_SIZE (16 * 1024)

/*
 * libiberty's demanglers may be linked into any program, but the character table that the Rust one
 * uses is under a stricter licence. Defining the table here keeps libiberty's out of the link. It
 * has all the classes, as in the C locale, in case a later demangler tests more of them.
 */
#define PRINTABLE (_sch_isprint | _sch_ispunct)
#define DIGIT (_sch_isprint | _sch_isdigit | _sch_isxdigit)
#define UPPER (_sch_isprint | _sch_isupper | _sch_isidst)
#define LOWER (_sch_isprint | _sch_islower | _sch_isidst)
#define LINE_END (_sch_iscntrl | _sch_isspace | _sch_isvsp)
#define BLANK (_sch_isspace | _sch_isnvsp)

const unsigned short _sch_istable[256] = {
	[0] = _sch_iscntrl | _sch_isnvsp,
	[1 ... 8] = _sch_iscntrl,
	['\t'] = _sch_iscntrl | _sch_isblank | BLANK,
	['\n'] = LINE_END,
	['\v' ... '\f'] = _sch_iscntrl | BLANK,
	['\r'] = LINE_END,
	[14 ... 31] = _sch_iscntrl,
	[' '] = _sch_isprint | _sch_isblank | BLANK,
	['!' ... '/'] = PRINTABLE,
	['0' ... '9'] = DIGIT,
	[':' ... '@'] = PRINTABLE,
	['A' ... 'F'] = UPPER | _sch_isxdigit,
	['G' ... 'Z'] = UPPER,
	['[' ... '^'] = PRINTABLE,
	['_'] = PRINTABLE | _sch_isidst,
	['`'] = PRINTABLE,
	['a' ... 'f'] = LOWER | _sch_isxdigit,
	['g' ... 'z'] = LOWER,
	['{' ... '~'] = PRINTABLE,
	[127] = _sch_iscntrl,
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
