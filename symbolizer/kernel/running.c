#include "symbolizer/kernel/running.h"

#include <limits.h>

#include "common/clock.h"
#include "common/text.h"
#include "symbolizer/elf/build_id.h"
#include "symbolizer/kernel/kallsyms.h"

#define KERNEL_HALF (UINT64_C(1) << 63)
/* The true end is near the end of kallsyms, which is too slow to read just for this. */
#define MAX_KERNEL_TEXT_SIZE (128u << 20)
#define MAX_SCAN_INTERVAL (64 * SECOND)
#define MODULE_CHECK_TRIMS 5

struct loaded_module {
	uint64_t start;
	uint64_t size;
	char name[64];
};

static int compare_modules(const void *left, const void *right)
{
	return compare_u64(((const struct loaded_module *)left)->start,
			   ((const struct loaded_module *)right)->start);
}

/* "NAME SIZE USERS DEPENDANTS STATE 0xADDRESS" */
static bool parse_module(const char *line, struct loaded_module *module)
{
	const char *address = strstr(line, " 0x");
	size_t length = strcspn(line, " /");

	if (!address || length >= sizeof(module->name))
		return false;
	*module = (struct loaded_module){ .start = strtoull(address, NULL, 16),
					  .size = strtoull(line + length, NULL, 10) };
	memcpy(module->name, line, length);
	return module->start;
}

static struct error *map_module(struct kernel *kernel, const struct loaded_module *module)
{
	const struct mapping *known = space_find_mapping(space_find(kernel->spaces, KERNEL_PID),
							 UINT64_MAX, module->start);
	char notes[PATH_MAX];
	char name[NAME_MAX];

	snprintf(name, sizeof(name), "[%s]", module->name);
	if (known && known->start == module->start && strcmp(known->module->path, name) == 0)
		return NULL;
	snprintf(notes, sizeof(notes), "/sys/module/%s/notes/.note.gnu.build-id", module->name);

	struct mapping_info info = { .start = module->start,
				     .size = module->size,
				     .path = name,
				     .build_id = build_id_from_notes_file(notes) };

	return kernel_map(kernel, 0, &info);
}

static struct error *map_modules(struct kernel *kernel)
{
	CLEANUP(vector_deinit) VECTOR(struct loaded_module) modules = {};
	cleanup_file FILE *list = fopen("/proc/modules", "re");
	cleanup_free char *line = NULL;
	struct loaded_module module;
	size_t capacity = 0;

	while (list && getline(&line, &capacity, list) > 0) {
		if (parse_module(line, &module))
			TRY_ALLOC(vector_push(&modules, module));
	}
	if (modules.count)
		qsort(modules.items, modules.count, sizeof(module), compare_modules);
	for (size_t i = 0; i < modules.count; i++) {
		module = modules.items[i];
		/* Since Linux 6.4 the size includes data that lies elsewhere. */
		if (i + 1 < modules.count)
			module.size =
				min_u64(module.size, modules.items[i + 1].start - module.start);
		TRY(map_module(kernel, &module));
	}
	return NULL;
}

struct error *running_kernel_map(struct kernel *kernel)
{
	const char *anchor = "_text";
	uint64_t start = kallsyms_text_start(&anchor);
	char path[NAME_MAX];
	struct mapping_info info = {
		.start = start ?: KERNEL_HALF,
		.size = start ? MAX_KERNEL_TEXT_SIZE : KERNEL_HALF,
		.path = path,
		.build_id = build_id_from_notes_file(KERNEL_NOTES_PATH),
	};

	snprintf(path, sizeof(path), KERNEL_PATH "%s", anchor);
	kernel->is_visible = start;
	kernel->is_hidden = !start;
	kernel->scan_interval = SECOND;
	TRY(kernel_map(kernel, 0, &info));
	return start ? map_modules(kernel) : NULL;
}

bool running_kernel_rescan(struct kernel *kernel, uint64_t time)
{
	if (!kernel->is_visible || time < kernel->next_scan_time)
		return false;
	/* Some code never gets a name, and each scan costs up to 0.1 s. */
	kernel->next_scan_time = time + min_u64(kernel->scan_interval, UINT64_MAX - time);
	kernel->scan_interval = min_u64(2 * kernel->scan_interval, MAX_SCAN_INTERVAL);
	error_destroy(map_modules(kernel));
	kernel_read_extras(kernel);
	return true;
}

void running_kernel_check_modules(struct kernel *kernel)
{
	if (kernel->is_visible && kernel->spaces->modules->trims % MODULE_CHECK_TRIMS == 0)
		error_destroy(map_modules(kernel));
}
