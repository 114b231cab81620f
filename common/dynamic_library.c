#include "common/dynamic_library.h"

#include <dlfcn.h>
#include <string.h>

struct error *dynamic_library_load(const char *file, const char *package,
				   const struct dynamic_symbol *symbols)
{
	void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
	void *address = library;

	for (; address && symbols->name; symbols++) {
		address = dlsym(library, symbols->name);
		memcpy(symbols->pointer, &address, sizeof(address));
	}
	return address ? NULL : error_create("%s; install the package %s", dlerror(), package);
}
