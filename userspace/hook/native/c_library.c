/* Stands in for the C library's functions that allocate and free, whichever allocator has them. */
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "hook/native/sampling.h"

#define NEXT_OF(name) NEXT(typeof(&(name)), #name)

exported void *malloc(size_t size)
{
	__auto_type next = NEXT_OF(malloc);

	return next ? ALLOCATE(next(size), size, "malloc") : NULL;
}

exported void *calloc(size_t count, size_t size)
{
	__auto_type next = NEXT_OF(calloc);

	return next ? ALLOCATE(next(count, size), count * size, "malloc") : NULL;
}

exported void *realloc(void *old, size_t size)
{
	__auto_type next = NEXT_OF(realloc);

	release(old);
	return next ? ALLOCATE(next(old, size), size, "malloc") : NULL;
}

exported void *memalign(size_t alignment, size_t size)
{
	return ALLOCATE(NEXT_OF(memalign)(alignment, size), size, "malloc");
}

exported void *aligned_alloc(size_t alignment, size_t size)
{
	return ALLOCATE(NEXT_OF(aligned_alloc)(alignment, size), size, "malloc");
}

exported int posix_memalign(void **result, size_t alignment, size_t size)
{
	int code;

	ALLOCATE((code = NEXT_OF(posix_memalign)(result, alignment, size)) ? NULL : *result, size,
		 "malloc");
	return code;
}

exported void free(void *block)
{
	__auto_type next = NEXT_OF(free);

	release(block);
	if (next)
		next(block);
}

static void *null_if_failed(void *mapping)
{
	return mapping == MAP_FAILED ? NULL : mapping;
}

exported void *mmap(void *hint, size_t size, int protection, int flags, int fd, off_t offset)
{
	__auto_type next = NEXT_OF(mmap);
	void *mapping;

	/* With no access allowed, it only reserves addresses. */
	if (!(flags & MAP_ANONYMOUS) || protection == PROT_NONE)
		return next(hint, size, protection, flags, fd, offset);
	ALLOCATE(null_if_failed(mapping = next(hint, size, protection, flags, fd, offset)), size,
		 "mmap");
	return mapping;
}

exported void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

exported void *mremap(void *old, size_t old_size, size_t size, int flags, ...)
{
	__auto_type next = NEXT_OF(mremap);
	va_list arguments;

	va_start(arguments, flags);
	void *place = va_arg(arguments, void *);

	va_end(arguments);
	/* Only of a sampled mapping is it known that it is anonymous. */
	if (!release(old))
		return next(old, old_size, size, flags, place);
	ALLOCATE(null_if_failed(place = next(old, old_size, size, flags, place)), size, "mmap");
	return place;
}

exported int munmap(void *mapping, size_t size)
{
	release(mapping);
	return NEXT_OF(munmap)(mapping, size);
}
