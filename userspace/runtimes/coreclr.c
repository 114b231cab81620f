#include "common/text.h"
#include "runtimes/adapter.h"

static bool recognize(const char *process_name, const struct mapping_info *mapping)
{
	const char *file = text_base_name(mapping->path);

	(void)process_name;
	return text_starts_with(file, "libcoreclr.so");
}

const struct adapter coreclr_adapter = {
	.name = "dotnet",
	.alias = "coreclr",
	.recognize = recognize,
};
