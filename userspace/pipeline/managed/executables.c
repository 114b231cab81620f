#include "pipeline/managed/executables.h"

#include <link.h>

#define MAX_DYNAMIC_ENTRIES 256
#define MAX_LIBRARIES 1024

static void forget(struct walker_store *store, struct known_executable **slot)
{
	if (*slot)
		walker_store_remove(store, (*slot)->key);
	free(take(*slot));
}

void known_executables_deinit(struct known_executables *executables, struct walker_store *store)
{
	for (size_t i = 0; i < ARRAY_SIZE(executables->items); i++)
		forget(store, &executables->items[i]);
}

/* That of `key`, or else a free one, or else the one that has been idle longest. */
static struct known_executable **find_slot(struct known_executables *executables, uint32_t key)
{
	struct known_executable **oldest = executables->items;

	for (size_t i = 0; i < ARRAY_SIZE(executables->items); i++) {
		struct known_executable **slot = &executables->items[i];

		if (*slot && (*slot)->key == key)
			return slot;
		if (*oldest && (!*slot || (*slot)->last_use < (*oldest)->last_use))
			oldest = slot;
	}
	return oldest;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* The link-time address of the image's dynamic section, or 0. */
static uint64_t find_dynamic_section(const struct runtime_image *image)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(image->file->elf, i, &segment); i++) {
		if (segment.p_type == PT_DYNAMIC)
			return segment.p_vaddr;
	}
	return 0;
}

/* The link-time address at which the loader tells debuggers of its libraries, or 0. */
static uint64_t find_debug_slot(const struct runtime_image *program)
{
	uint64_t section = find_dynamic_section(program);
	Elf64_Dyn entries[MAX_DYNAMIC_ENTRIES] = {};

	image_read(program, program->bias + section, entries, sizeof(entries));
	for (size_t i = 0; section && i < ARRAY_SIZE(entries) && entries[i].d_tag; i++) {
		if (entries[i].d_tag == DT_DEBUG)
			return section + i * sizeof(*entries) + offsetof(Elf64_Dyn, d_un);
	}
	return 0;
}

/* Turns WALKER_BIAS from the program's into that of the library with this dynamic section. */
static void find_library(struct walker *walker, uint64_t debug_slot, uint64_t section)
{
	enum {
		LIBRARY = WALKER_SCRATCH,
		SECTION = WALKER_OTHER_SCRATCH,
		COUNT = WALKER_FIRST_FREE,
		NEXT = WALKER_FIRST_LABEL,
		FOUND,
	};

	WALKER_APPEND(walker, LOAD64(LIBRARY, AT(WALKER_BIAS, debug_slot)),
		      LOAD64(LIBRARY, AT(LIBRARY, offsetof(struct r_debug, r_map))), LABEL(NEXT),
		      LOAD64(WALKER_BIAS, AT(LIBRARY, offsetof(struct link_map, l_addr))),
		      LOAD64(SECTION, AT(LIBRARY, offsetof(struct link_map, l_ld))),
		      IF_EQUAL(SECTION, AT(WALKER_BIAS, section), FOUND),
		      LOAD64(LIBRARY, AT(LIBRARY, offsetof(struct link_map, l_next))),
		      ADD(COUNT, COUNT, VALUE(1)), IF_BELOW(COUNT, VALUE(MAX_LIBRARIES), NEXT),
		      GO_TO(FAIL), LABEL(FOUND), SET(COUNT, VALUE(0)));
}

/* Returns the serial, or 0. */
static uint32_t store_walker(struct walker_store *store, const struct managed_process *process,
			     const struct event *event, uint64_t section)
{
	const struct managed_stack *managed = event->sample.managed;
	struct walker walker = *process->walker;
	struct runtime_image program;

	if (!managed_find_image(process->functions->symbolizer, event->pid, event->time,
				managed->code_start, &program))
		return 0;
	if (program.bias != walker.bias) {
		uint64_t debug_slot = find_debug_slot(&program);

		walker = (struct walker){};
		find_library(&walker, debug_slot, section);
		if (!debug_slot || !walker_link_before(&walker, process->walker))
			return 0;
	}
	return walker_store_add(store, managed->executable, walker.operations,
				process->walker->parameters, program.bias - managed->code_start);
}

struct error *known_executables_add(struct known_executables *executables,
				    struct walker_store *store, struct managed_process *process,
				    const struct event *event)
{
	const struct stack_reader *reader = process->reader;
	uint32_t key = event->sample.managed->executable;
	struct runtime_image image;

	if (!reader->move || reader->close || process->executable == key)
		return NULL;
	process->executable = key;
	if (!managed_find_image(process->functions->symbolizer, event->pid, event->time,
				process->address, &image))
		return NULL;
	struct known_executable **slot = find_slot(executables, key);

	if (*slot && (*slot)->key == key && is_same_file(&(*slot)->file, &image.file->original) &&
	    memcmp((*slot)->walker.operations, process->walker->operations,
		   sizeof(process->walker->operations)) == 0) {
		(*slot)->last_use = event->time;
		return NULL;
	}
	cleanup_free struct known_executable *known = malloc(sizeof(*known) + reader->state_size);

	TRY_ALLOC(known);
	forget(store, slot);
	*known = (struct known_executable){ .key = key,
					    .last_use = event->time,
					    .file = image.file->original,
					    .functions = process->functions,
					    .address = process->address,
					    .walker = *process->walker };
	memcpy(known->state, process->state, reader->state_size);
	known->serial = store_walker(store, process, event, find_dynamic_section(&image));
	if (known->serial)
		*slot = take(known);
	return NULL;
}

const struct known_executable *known_executables_find(struct known_executables *executables,
						      const struct event *event)
{
	const struct managed_stack *managed = event->sample.managed;
	struct known_executable *known = *find_slot(executables, managed->executable);
	struct runtime_image image;

	if (!known || known->serial != managed->serial ||
	    !managed_find_image(known->functions->symbolizer, event->pid, event->time,
				known->address - known->walker.bias + managed->bias, &image) ||
	    image.bias != managed->bias || !is_same_file(&known->file, &image.file->original))
		return NULL;
	known->last_use = event->time;
	return known;
}
