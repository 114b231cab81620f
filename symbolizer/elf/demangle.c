#include "symbolizer/elf/demangle.h"

#include <libiberty/demangle.h>
#include <libiberty/safe-ctype.h>
#include <setjmp.h>

#include "common/cleanup.h"
#include "common/text.h"
#include "common/thread.h"
#include "symbolizer/elf/mangled_name.h"

/* Back-references let a short name expand exponentially. */
#define MAX_DEMANGLED_SIZE (15 * 1024)
/* libiberty works on the stack, and so refuses a longer C++ name unless it is told not to. */
#define MAX_SHORT_LENGTH (DEMANGLE_RECURSION_LIMIT / 2)
#define MAX_LONG_LENGTH (32 * 1024)
#define MAX_TEMPLATE_COPIES (1 << 19) /* of up to 64 bytes */
#define LARGE_STACK_SIZE (64 << 20)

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

static bool expand(struct buffer *out, const char *name, demangler *run, int options)
{
	struct expansion expansion = { .out = out, .limit = out->size + MAX_DEMANGLED_SIZE };

	if (setjmp(expansion.too_long) == 0) {
		if (run(name, options, emit, &expansion))
			return true;
	}
	out->size = expansion.limit - MAX_DEMANGLED_SIZE;
	return false;
}

struct long_name {
	const char *name;
	struct buffer *out;
	bool is_expanded;
};

static void *expand_long_name(void *argument)
{
	struct long_name *work = argument;

	work->is_expanded =
		expand(work->out, work->name, cplus_demangle_v3_callback, DMGL_NO_RECURSE_LIMIT);
	return NULL;
}

/* libiberty makes room for a copy of each template at each reference to a template's parameter. */
static uint64_t most_template_copies(const char *name)
{
	uint64_t templates = 0;
	uint64_t references = 0;

	for (; *name; name++) {
		templates += *name == 'I';
		references += (*name == 'R' || *name == 'O') && (name[1] == 'T' || name[1] == 'S');
	}
	return templates * references;
}

static bool expand_cpp(struct buffer *out, const char *name)
{
	struct long_name work = { name, out };
	size_t length = strlen(name);
	pthread_t thread;

	if (length <= MAX_SHORT_LENGTH)
		return expand(out, name, cplus_demangle_v3_callback, DMGL_NO_OPTS);
	if (length <= MAX_LONG_LENGTH && most_template_copies(name) <= MAX_TEMPLATE_COPIES &&
	    thread_start_with_stack(&thread, "mixprof-names", LARGE_STACK_SIZE, expand_long_name,
				    &work) == 0)
		pthread_join(thread, NULL);
	return work.is_expanded;
}

static bool expand_simplified(struct buffer *out, const char *name, enum name_detail detail)
{
	CLEANUP(buffer_deinit) struct buffer simple = {};

	return mangled_name_simplify(name, detail, 8 * (size_t)MAX_LONG_LENGTH, &simple) &&
	       expand_cpp(out, (const char *)simple.data);
}

void demangle(struct buffer *out, const char *name)
{
	/* Rust goes first, because its older names are valid C++ ones too. */
	bool is_expanded =
		name[0] == '_' &&
		(expand(out, name, rust_demangle_callback, DMGL_NO_OPTS) || expand_cpp(out, name) ||
		 expand_simplified(out, name, NAME_WITH_ARGUMENTS) ||
		 expand_simplified(out, name, NAME_WITHOUT_ARGUMENTS));

	buffer_printf(out, "%.*s", MAX_DEMANGLED_SIZE, is_expanded ? "" : name);
}
