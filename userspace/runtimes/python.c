#include "common/text.h"
#include "runtimes/adapter.h"

static bool recognize(const char *process_name, const struct mapping_info *mapping)
{
	const char *file = text_base_name(mapping->path);

	(void)process_name;
	return text_starts_with(file, "python3") || text_starts_with(file, "libpython3");
}

const struct adapter python_adapter = {
	.name = "python",
	.recognize = recognize,
};
