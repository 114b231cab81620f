#include "symbolizer/elf/variables.h"

#include "symbolizer/elf/defined.h"
#include "symbolizer/elf/native_aot.h"

#define MAX_NAMES_SIZE (64 << 20)

static void add_variable(void *context, const struct defined_symbol *symbol)
{
	struct elf_variables *variables = context;
	struct elf_variable variable = { symbol->address, min_u64(symbol->size ?: 1, UINT32_MAX),
					 variables->names.size };
	/* NativeAOT gives its method tables neither a type nor a size. */
	bool is_data = symbol->type == STT_OBJECT ||
		       (symbol->type == STT_NOTYPE && native_aot_may_be_type(symbol->name));

	if (is_data && variables->names.size < MAX_NAMES_SIZE &&
	    vector_push(&variables->list, variable))
		buffer_string(&variables->names, symbol->name);
}

static int compare_variables(const void *left, const void *right)
{
	const struct elf_variable *a = left;
	const struct elf_variable *b = right;

	/* Of those at one address the last is found, so that is the largest and the earliest. */
	return compare_u64(a->address, b->address)
		       ?: compare_u64(a->size, b->size)
		       ?: compare_u64(b->name, a->name);
}

void elf_variables_load(struct elf_variables *variables, const struct elf_file *file,
			const struct elf_file *debug)
{
	if (variables->is_loaded)
		return;
	elf_file_visit_symbols(file, add_variable, variables);
	elf_file_visit_symbols(debug, add_variable, variables);
	if (variables->names.failed)
		elf_variables_deinit(variables);
	vector_sort(&variables->list, compare_variables);
	variables->is_loaded = true;
}

void elf_variables_deinit(struct elf_variables *variables)
{
	vector_deinit(&variables->list);
	buffer_deinit(&variables->names);
	*variables = (struct elf_variables){};
}

size_t elf_variables_memory(const struct elf_variables *variables)
{
	return variables->list.capacity * sizeof(struct elf_variable) + variables->names.capacity;
}

const char *elf_variables_find(const struct elf_variables *variables, uint64_t address)
{
	const struct elf_variable *list = variables->list.items;
	size_t count = partition_point(i, 0, variables->list.count, list[i].address <= address);

	return count && address - list[count - 1].address < list[count - 1].size
		       ? (const char *)variables->names.data + list[count - 1].name
		       : NULL;
}
