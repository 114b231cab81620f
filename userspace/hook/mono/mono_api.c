#include "hook/mono/mono_api.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

struct mono_api mono;

static bool bind_function(void *slot, const char *name)
{
	return (*(void **)slot = dlsym(mono.library, name));
}

bool mono_api_bind(const void *address)
{
	struct link_map *object;
	Dl_info place;
	bool is_whole = true;

	if (!dladdr1(address, &place, (void **)&object, RTLD_DL_LINKMAP))
		return false;
	/* Never closed, since the hook's thread calls into it for as long as the process lives. */
	mono.library = dlopen(object->l_name[0] ? object->l_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
	if (!mono.library)
		return false;
#define BIND(result, name, ...) is_whole &= bind_function(&mono.name, "mono_" #name);
	MONO_FUNCTIONS(BIND)
	return is_whole;
}

void mono_api_subscribe(void *profiler, const char *event, void *callback)
{
	void (*set_callback)(void *, void *);
	char name[96];

	snprintf(name, sizeof(name), "mono_profiler_set_%s_callback", event);
	if (bind_function(&set_callback, name))
		set_callback(profiler, callback);
}
