#include "symbolizer/state.h"
#include "symbolizer/symbolizer.h"

const struct elf_file *symbolizer_peek_file(struct symbolizer *symbolizer, int pid,
					    const struct mapping *mapping, struct elf_file **opened)
{
	const struct address_space *space = space_find(&symbolizer->spaces, pid);
	struct module_entry *entry = module_entry_of(mapping->module);

	if (entry->file || !space || !space->target)
		return entry->file;
	*opened = module_peek(&symbolizer->modules, entry,
			      (struct wanted_file){ .pid = pid,
						    .target = space->target,
						    .address = mapping->start,
						    .mapping_start = mapping->start,
						    .mapping_end = mapping->end });
	return *opened;
}
