#include "hook/native/sampling.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"

__thread struct hook_thread this_thread __attribute__((tls_model("initial-exec")));
uint64_t sampling_period;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker defines them */
extern struct next_function __start_next_functions[] __attribute__((visibility("hidden")));
extern struct next_function __stop_next_functions[] __attribute__((visibility("hidden")));
/* NOLINTEND(bugprone-reserved-identifier) */

static bool is_in_hook(const void *address)
{
	Dl_info ours;
	Dl_info theirs;

	return dladdr(is_in_hook, &ours) && dladdr(address, &theirs) &&
	       ours.dli_fbase == theirs.dli_fbase;
}

struct library_search {
	size_t skipped;
	char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *library, size_t size, void *context)
{
	struct library_search *search = context;

	(void)size;
	return !search->skipped-- &&
	       snprintf(search->path, PATH_MAX, "%s", library->dlpi_name) >= 0;
}

/* NULL unless the library is loaded and knows the function. It then stays open. */
static void *open_if_it_has(const char *path, const char *name)
{
	void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	void *function = library ? dlsym(library, name) : NULL;

	if (function && !is_in_hook(function))
		return library;
	if (library)
		dlclose(library);
	return NULL;
}

/* A library that was loaded with RTLD_LOCAL may bring a C++ runtime that only it can see. */
static void *find_hidden_runtime(const char *name)
{
	void *library =
		open_if_it_has("libstdc++.so.6", name) ?: open_if_it_has("libc++.so.1", name);
	struct library_search search;

	/* The loader must not be called while it lists its libraries. */
	for (size_t i = 0; !library && (search.skipped = i, dl_iterate_phdr(copy_path, &search));
	     i++)
		library = open_if_it_has(search.path, name);
	return library;
}

/* Another thread may have found it elsewhere in the meantime. */
static void note_address(struct next_function *function, void *address)
{
	if (address)
		function->address = address;
}

/*
 * A lookup takes the loader's lock and clears dlerror(), so one in the middle of a program can hang
 * or break it. All are therefore made together.
 */
static void find_all_in(void *library)
{
	for (struct next_function *next = __start_next_functions; next < __stop_next_functions;
	     next++) {
		this_thread.is_looking_up = true;
		note_address(next, next->address ?: dlsym(library, next->name));
		this_thread.is_looking_up = false;
	}
	dlerror();
}

void *find_next_slowly(struct next_function *function)
{
	bool is_for_c = function->name[0] != '_';
	int saved_errno = errno;

	/* The loader calls only C's functions, and copes if those fail. */
	if (this_thread.is_looking_up)
		return NULL;
	this_thread.is_looking_up = true;
	note_address(function, dlsym(RTLD_NEXT, function->name));
	this_thread.is_looking_up = false;

	void *runtime = function->address || is_for_c ? NULL : find_hidden_runtime(function->name);

	if (runtime)
		find_all_in(runtime);
	errno = saved_errno;
	return function->address;
}

/* A program that brings its own malloc() gets probes on that, which see operator new too. */
__attribute__((constructor)) static void start(void)
{
	const char *text = getenv("MIXPROF_ALLOC");

	/* An address would not tell, as a program can have a stub that stands for the function. */
	sampling_period = UINT64_MAX;
	void *volatile trial = malloc(1);

	free(trial);
	bool is_called = this_thread.sampler.random;

	find_all_in(RTLD_NEXT);
	sampling_period = text && is_called ? strtoull(text, NULL, 10) : 0;
	this_thread.sampler = (struct byte_sampler){};
}

void sample_slowly(const void *block, size_t size, const char *type)
{
	struct byte_sampler *sampler = &this_thread.sampler;
	uint64_t weight = sampling_period ? byte_sampler_weigh(sampler, size, size, sampling_period,
							       sampler->random ? 0 : clock_now())
					  : 0;

	if (!weight || !allocations_are_wanted())
		return;
	blocks_add(block);
	report_allocation(weight, (uintptr_t)block, type, size);
}

bool release_slowly(const void *block)
{
	if (!blocks_remove(block))
		return false;
	report_free((uintptr_t)block);
	return true;
}
