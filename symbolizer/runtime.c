#include "symbolizer/runtime.h"

#include <string.h>

static const char *const names[RUNTIME_ID_COUNT] = {
	[RUNTIME_ID_NONE] = "",     [RUNTIME_ID_MONO] = "mono", [RUNTIME_ID_DOTNET] = "dotnet",
	[RUNTIME_ID_JAVA] = "java", [RUNTIME_ID_NODE] = "node", [RUNTIME_ID_PYTHON] = "python",
	[RUNTIME_ID_RUBY] = "ruby", [RUNTIME_ID_PHP] = "php",   [RUNTIME_ID_PERL] = "perl",
	[RUNTIME_ID_GO] = "go",
};

const char *runtime_id_name(enum runtime_id id)
{
	return names[id];
}

enum runtime_id runtime_id_find(const char *name)
{
	for (enum runtime_id id = RUNTIME_ID_NONE; name && id < RUNTIME_ID_COUNT; id++) {
		if (strcmp(names[id], name) == 0)
			return id;
	}
	return RUNTIME_ID_NONE;
}
