#include "common/text.h"
#include "runtimes/adapter.h"

static bool recognize(const char *process_name, const struct mapping_info *mapping)
{
	const char *file = text_base_name(mapping->path);

	(void)process_name;
	return strcmp(file, "mono") == 0 || text_starts_with(file, "mono-sgen") ||
	       text_starts_with(file, "libmonosgen-");
}

const struct adapter mono_adapter = {
	.name = "mono",
	.recognize = recognize,
};
