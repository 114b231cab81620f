#include "runtimes/dotnet/tables/process.h"

#include <string.h>

#include "common/text.h"

#define MAX_PATHS_SIZE (1 << 20)
#define MAX_FILES 32768

static bool read_memory(const void *context, uint64_t address, void *out, size_t size)
{
	return memory_read((struct memory *)context, address, out, size);
}

struct byte_source clr_bytes(struct clr_process *clr, uint64_t address, uint64_t size,
			     bool is_permanent)
{
	return (struct byte_source){ read_memory, is_permanent ? &clr->settled : clr->memory,
				     address, size };
}

bool clr_hold_memory(struct clr_process *clr, size_t size)
{
	if (!share_take_memory(&clr->settled.target->share, size))
		return false;
	clr->held_size += size;
	return true;
}

static void list_mappings(struct mapping_list *list, int pid, bool only_code)
{
	list->time = clock_now();

	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, only_code);
	size_t last = 0;

	list->mappings.count = list->paths.size = 0;
	for (struct procfs_mapping line; maps.file && procfs_maps_next(&maps, &line);) {
		if (!only_code && line.path[0] != '/')
			continue;
		if (!list->paths.size || strcmp((char *)list->paths.data + last, line.path) != 0) {
			last = list->paths.size;
			buffer_string(&list->paths, line.path);
		}
		if (list->paths.failed || list->paths.size > MAX_PATHS_SIZE ||
		    list->mappings.count == MAX_FILES ||
		    !vector_push(&list->mappings,
				 (struct mapped_file){ line.start, line.end, last }))
			return;
	}
}

static const struct mapped_file *find_listed(const struct mapping_list *list, uint64_t address)
{
	vector_for_each(mapping, &list->mappings) {
		if (address >= mapping->start && address < mapping->end)
			return mapping;
	}
	return NULL;
}

static const char *path_of(const struct mapping_list *list, const struct mapped_file *mapping)
{
	return mapping ? (const char *)list->paths.data + mapping->path : "";
}

const char *clr_mapped_path(struct clr_process *clr, uint64_t address, uint64_t time)
{
	if (!find_listed(&clr->files, address) && clr->files.time < time)
		list_mappings(&clr->files, clr->settled.target->pid, false);
	return path_of(&clr->files, find_listed(&clr->files, address));
}

static bool is_own_code(const struct mapping_list *list, const struct mapped_file *mapping)
{
	return text_starts_with(path_of(list, mapping), "/" CODE_HEAP_NAME);
}

uint64_t clr_own_code_start(struct clr_process *clr, uint64_t address, uint64_t time)
{
	const struct mapped_file *mapping = find_listed(&clr->code, address);

	/* An older list will do to rule out another JIT's code, but may show a heap since freed. */
	if (clr->code.time < time && (!mapping || is_own_code(&clr->code, mapping))) {
		list_mappings(&clr->code, clr->settled.target->pid, true);
		mapping = find_listed(&clr->code, address);
	}
	return mapping && is_own_code(&clr->code, mapping) ? mapping->start : 0;
}

static void mapping_list_deinit(struct mapping_list *list)
{
	vector_deinit(&list->mappings);
	buffer_deinit(&list->paths);
}

void clr_process_deinit(struct clr_process *clr)
{
	memory_stop_caching(&clr->settled);
	mapping_list_deinit(&clr->files);
	mapping_list_deinit(&clr->code);
	if (clr->held_size)
		share_return_memory(&clr->settled.target->share, clr->held_size);
}
