#include "sampler/rings/ring.h"

#include <errno.h>
#include <sys/mman.h>

struct error *ring_init(struct ring *ring, int fd, enum ring_content content, uint64_t size)
{
	size_t page_size = getpagesize();
	void *memory = mmap(NULL, page_size + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	*ring = (struct ring){ .fd = fd, .content = content };
	if (memory == MAP_FAILED)
		return error_from_errno(errno, "cannot map a ring of %zu KiB", (size_t)size / 1024);
	ring->control = memory;
	ring->data = (uint8_t *)memory + page_size;
	ring->size = size;
	return NULL;
}

void ring_deinit(struct ring *ring)
{
	if (ring->control)
		munmap(ring->control, getpagesize() + ring->size);
	close_pointer(&ring->fd);
	ring->control = NULL;
}
