#include "pipeline/calls/functions.h"

#include "common/text.h"
#include "symbolizer/elf/defined.h"

static const struct known_function {
	const char *name;
	enum probe_action action;
	bool is_prefix; /* the types of its parameters differ between releases */
} known_functions[] = {
	{ HOOK_PROBE_NAME, PROBE_HOOK },
	{ HOOK_MEMORY_PROBE_NAME, PROBE_HOOK_MEMORY },
	{ "malloc", PROBE_MALLOC },
	{ "calloc", PROBE_CALLOC },
	{ "realloc", PROBE_REALLOC },
	{ "memalign", PROBE_MEMALIGN },
	{ "aligned_alloc", PROBE_MEMALIGN },
	{ "posix_memalign", PROBE_POSIX_MEMALIGN },
	{ "mmap", PROBE_MMAP },
	{ "mremap", PROBE_MREMAP },
	{ "munmap", PROBE_FREE },
	{ "free", PROBE_FREE },
	{ "free_sized", PROBE_FREE },
	{ "dallocx", PROBE_FREE },
	{ "sdallocx", PROBE_FREE },
	{ "_Znwm", PROBE_NEW, true },
	{ "_Znam", PROBE_NEW, true },
	{ "_ZN11AllocTracer27send_allocation_in_new_tlabE", PROBE_JAVA_BUFFER, true },
	{ "_ZN11AllocTracer28send_allocation_outside_tlabE", PROBE_JAVA_OBJECT, true },
	{ "__cxa_throw", PROBE_THROW },
};

/* jemalloc, tcmalloc and mimalloc. Any other operator new calls malloc(), which has a probe. */
static const char *const has_own_new[] = { "mallctl", "tc_new", "mi_new" };

struct search {
	const struct elf_file *file;
	struct probed_functions *found;
	bool has_own_new;
};

static void add_function(struct search *search, const struct defined_symbol *symbol,
			 enum probe_action action)
{
	struct probed_functions *found = search->found;
	struct probed_function function = { .action = action, .is_exported = symbol->is_exported };

	if (!elf_file_offset(search->file, symbol->address, &function.offset))
		return;
	for (size_t i = 0; i < found->count; i++) {
		if (found->items[i].offset == function.offset)
			return;
	}
	if (found->count < MAX_PROBED_FUNCTIONS)
		found->items[found->count++] = function;
}

static void consider(void *context, const struct defined_symbol *symbol)
{
	struct search *search = context;

	/* A dot marks a part that the compiler split off. Placement new allocates nothing. */
	if (symbol->type != STT_FUNC || strchr(symbol->name, '.') ||
	    text_ends_with(symbol->name, "mPv"))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(has_own_new); i++)
		search->has_own_new |= strcmp(symbol->name, has_own_new[i]) == 0;
	for (size_t i = 0; i < ARRAY_SIZE(known_functions); i++) {
		const struct known_function *known = &known_functions[i];

		if (known->is_prefix ? text_starts_with(symbol->name, known->name)
				     : strcmp(symbol->name, known->name) == 0)
			add_function(search, symbol, known->action);
	}
}

void probed_functions_find(struct probed_functions *out, const struct elf_file *file,
			   const struct elf_file *debug)
{
	struct search search = { file, out };
	size_t kept = 0;

	out->count = 0;
	elf_file_visit_symbols(file, consider, &search);
	elf_file_visit_symbols(debug, consider, &search);
	for (size_t i = 0; i < out->count; i++) {
		if (out->items[i].action != PROBE_NEW || search.has_own_new)
			out->items[kept++] = out->items[i];
	}
	out->count = kept;
}

const char *probe_type_name(enum probe_action action)
{
	if (action == PROBE_MMAP || action == PROBE_MREMAP)
		return "mmap";
	return action == PROBE_NEW ? "new" : probe_needs_return(action) ? "malloc" : "";
}
