#include <strings.h>

#include "runtimes/adapter.h"
#include "runtimes/reader/reader.h"

/* Each row NAME stands for a NAME_adapter. The first is the default of `mixprof env`. */
#define ADAPTERS(ROW)                                                                              \
	ROW(mono)                                                                                  \
	ROW(coreclr)                                                                               \
	ROW(jvm)                                                                                   \
	ROW(node)                                                                                  \
	ROW(ruby)                                                                                  \
	ROW(python)                                                                                \
	ROW(php)                                                                                   \
	ROW(perl)

#define DECLARE(name) extern const struct adapter name##_adapter;
#define ADDRESS(name) &name##_adapter,

ADAPTERS(DECLARE)
const struct adapter *const adapters[] = { ADAPTERS(ADDRESS) };
const size_t adapter_count = ARRAY_SIZE(adapters);

struct error *adapters_find(const char *name, const struct adapter **out)
{
	CLEANUP(buffer_deinit) struct buffer known = {};

	for (size_t i = 0; i < adapter_count; i++) {
		*out = adapters[i];
		if (strcasecmp(adapters[i]->name, name) == 0 ||
		    (adapters[i]->alias && strcasecmp(adapters[i]->alias, name) == 0))
			return NULL;
		if (i)
			buffer_printf(&known, i + 1 < adapter_count ? ", " : " or ");
		buffer_printf(&known, "%s", adapters[i]->name);
	}
	TRY_ALLOC(!known.failed);
	return error_create("unknown runtime '%s'; use %s", name, (const char *)known.data);
}

enum runtime_id adapters_runtime_of_file(const struct elf_file *file)
{
	for (size_t i = 0; i < adapter_count; i++) {
		const struct stack_reader *reader = adapters[i]->reader;

		for (size_t j = 0; reader && reader->markers[j]; j++) {
			if (elf_file_export(file, reader->markers[j], &(Elf64_Sym){}))
				return runtime_id_find(adapters[i]->name);
		}
	}
	return RUNTIME_ID_NONE;
}

enum runtime_id adapters_runtime_with_events(struct procfs_maps *maps)
{
	for (struct procfs_mapping line; procfs_maps_next(maps, &line);) {
		for (size_t i = 0; i < adapter_count; i++) {
			if (adapters[i]->has_events &&
			    adapters[i]->recognize(&(struct mapping_info){ .path = line.path }))
				return runtime_id_find(adapters[i]->name);
		}
	}
	return RUNTIME_ID_NONE;
}
