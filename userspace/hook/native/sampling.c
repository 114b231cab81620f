#include "hook/native/sampling.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include "common/clock.h"

__thread struct hook_thread this_thread __attribute__((tls_model("initial-exec")));
uint64_t sampling_period;

static bool is_in_hook(const void *address)
{
	Dl_info ours;
	Dl_info theirs;

	return dladdr(is_in_hook, &ours) && dladdr(address, &theirs) &&
	       ours.dli_fbase == theirs.dli_fbase;
}

static void *open_file_of(const void *address)
{
	Dl_info place;

	return dladdr(address, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/*
 * A library that was loaded with RTLD_LOCAL may bring a C++ runtime that only it can see. The first
 * such stays open and serves all, since a caller is unknown where one operator jumps to another.
 */
static void *find_near(const void *caller, const char *name)
{
	static void *_Atomic runtime;
	void *function = runtime ? dlsym(runtime, name) : NULL;
	void *library = function || is_in_hook(caller) ? NULL : open_file_of(caller);

	if (!library)
		return function;
	function = dlsym(library, name);
	if (function)
		runtime = open_file_of(function);
	dlclose(library);
	return function;
}

void *find_next_slowly(void *_Atomic *known, const char *name, const void *caller)
{
	/* The loader calls only C's functions, and copes if those fail. */
	bool is_for_c = name[0] != '_';
	int saved_errno = errno;

	if (is_for_c && this_thread.is_looking_up)
		return NULL;
	this_thread.is_looking_up = is_for_c;
	void *function = dlsym(RTLD_NEXT, name);

	this_thread.is_looking_up = false;
	*known = function = function ?: find_near(caller, name);
	errno = saved_errno;
	return function;
}

/* A program that brings its own malloc() gets probes on that, which see operator new too. */
__attribute__((constructor)) static void start(void)
{
	const char *text = getenv("MIXPROF_ALLOC");

	/* An address would not tell, as a program can have a stub that stands for the function. */
	sampling_period = UINT64_MAX;
	void *volatile trial = malloc(1);

	free(trial);
	sampling_period = text && this_thread.sampler.random ? strtoull(text, NULL, 10) : 0;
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
