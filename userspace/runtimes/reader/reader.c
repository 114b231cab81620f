#include "runtimes/reader/reader.h"

void frame_names_add(struct frame_names *names, const char *function, const char *file,
		     uint32_t line)
{
	if (names->count == MAX_MANAGED_INLINES)
		return;
	buffer_printf(&names->text, "%.*s%c%.*s%c", MAX_MANAGED_NAME, function, '\0',
		      MAX_MANAGED_NAME, file, '\0');
	buffer_string(&names->text, names->variant ?: "");
	names->lines[names->count++] = line;
}
