#include "common/text.h"
#include "runtimes/adapter.h"

static bool recognize(const char *process_name, const struct mapping_info *mapping)
{
	const char *file = text_base_name(mapping->path);

	(void)process_name;
	return strcmp(file, "node") == 0 || text_starts_with(file, "libnode.so");
}

const struct adapter node_adapter = {
	.name = "node",
	.recognize = recognize,
};
