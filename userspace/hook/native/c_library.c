/* Stands in for the C library's functions that allocate and free, whichever allocator has them. */
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "hook/native/sampling.h"

/* Parameters have the names that the C library declares them with. */
#define NEXT_OF(name) NEXT(typeof(&(name)), #name)

exported void *malloc(size_t size)
{
	__auto_type next = NEXT_OF(malloc);

	return next ? ALLOCATE(next(size), size, "malloc") : NULL;
}

exported void *calloc(size_t nmemb, size_t size)
{
	__auto_type next = NEXT_OF(calloc);

	return next ? ALLOCATE(next(nmemb, size), nmemb * size, "malloc") : NULL;
}

exported void *realloc(void *ptr, size_t size)
{
	__auto_type next = NEXT_OF(realloc);

	release(ptr);
	return next ? ALLOCATE(next(ptr, size), size, "malloc") : NULL;
}

exported void *memalign(size_t alignment, size_t size)
{
	return ALLOCATE(NEXT_OF(memalign)(alignment, size), size, "malloc");
}

exported void *aligned_alloc(size_t alignment, size_t size)
{
	return ALLOCATE(NEXT_OF(aligned_alloc)(alignment, size), size, "malloc");
}

exported int posix_memalign(void **memptr, size_t alignment, size_t size)
{
	int code;

	ALLOCATE((code = NEXT_OF(posix_memalign)(memptr, alignment, size)) ? NULL : *memptr, size,
		 "malloc");
	return code;
}

exported void free(void *ptr)
{
	__auto_type next = NEXT_OF(free);

	release(ptr);
	if (next)
		next(ptr);
}

static void *null_if_failed(void *mapping)
{
	return mapping == MAP_FAILED ? NULL : mapping;
}

exported void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
	__auto_type next = NEXT_OF(mmap);
	void *mapping;

	/* With no access allowed, it only reserves addresses. */
	if (!(flags & MAP_ANONYMOUS) || prot == PROT_NONE)
		return next(addr, len, prot, flags, fd, offset);
	ALLOCATE(null_if_failed(mapping = next(addr, len, prot, flags, fd, offset)), len, "mmap");
	return mapping;
}

exported void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

exported void *mremap(void *addr, size_t old_len, size_t new_len, int flags, ...)
{
	__auto_type next = NEXT_OF(mremap);
	va_list arguments;

	va_start(arguments, flags);
	void *place = va_arg(arguments, void *);

	va_end(arguments);
	/* Only of a sampled mapping is it known that it is anonymous. */
	if (!release(addr))
		return next(addr, old_len, new_len, flags, place);
	ALLOCATE(null_if_failed(place = next(addr, old_len, new_len, flags, place)), new_len,
		 "mmap");
	return place;
}

exported int munmap(void *addr, size_t len)
{
	release(addr);
	return NEXT_OF(munmap)(addr, len);
}
