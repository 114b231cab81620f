#include "pipeline/managed/functions.h"

/* No process has such addresses. They are positive, since a set top bit means the kernel. */
#define FIRST_ADDRESS (UINT64_C(1) << 62)
#define RUNTIME_SIZE (UINT64_C(1) << 56)
#define FUNCTION_SIZE (UINT64_C(1) << 20) /* later lines show as unknown */
#define FUNCTION_OVERHEAD 160
#define MODULE_BUDGET (8 << 20)

struct function_table function_table_for(struct symbolizer *symbolizer, const char *runtime,
					 size_t number)
{
	uint64_t start = FIRST_ADDRESS + number * RUNTIME_SIZE;

	return (struct function_table){ symbolizer, runtime, start,
					.first_address = start + FUNCTION_SIZE };
}

void function_table_deinit(struct function_table *table)
{
	table->first_address += table->functions.values.count * FUNCTION_SIZE;
	table->size = 0;
	intern_table_deinit(&table->functions);
	symbolizer_release_module(take(table->module));
}

struct error *function_table_reserve(struct function_table *table)
{
	char path[32];
	struct module fields = { .kind = MODULE_JIT,
				 .path = path,
				 .unnamed_cause = UNNAMED_FREED,
				 .runtime = runtime_id_find(table->runtime) };

	if (table->module && table->size <= MODULE_BUDGET)
		return NULL;
	function_table_deinit(table);
	snprintf(path, sizeof(path), "[%s]", table->runtime);
	return symbolizer_define_module(table->symbolizer, &fields, &table->module);
}

struct error *function_table_map(struct function_table *table, int pid)
{
	struct mapping_info mapping = { .start = table->start,
					.size = RUNTIME_SIZE,
					.module = table->module };

	return symbolizer_map(table->symbolizer, pid, 0, &mapping);
}

struct error *function_table_add(struct function_table *table, const char **text, uint32_t line,
				 uint64_t *address)
{
	const char *name = *text;
	const char *file = name + strlen(name) + 1;
	const char *variant = file + strlen(file) + 1;
	size_t count = table->functions.values.count;

	*text = variant + strlen(variant) + 1;
	uint32_t id = intern(&table->functions, name, *text - name);
	uint64_t start = table->first_address + id * FUNCTION_SIZE;
	struct symbol symbol = {
		.offset = start - table->start,
		.size = FUNCTION_SIZE,
		.name = name,
		.variant = *variant ? variant : NULL,
		.lines = &(struct code_line){ .line = LINE_IS_OFFSET, .file = file },
		.line_count = *file ? 1 : 0,
	};

	TRY_ALLOC(id != INTERN_FAILED);
	*address = start + (line < FUNCTION_SIZE ? line : 0);
	if (id < count)
		return NULL;
	table->size += 2 * (*text - name) + FUNCTION_OVERHEAD;
	return symbolizer_define_symbol(table->symbolizer, table->module, &symbol);
}
