#include "unwind/cfi/lazy_bytes.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLOCK_SIZE 4096

struct lazy_bytes *lazy_bytes_create(int fd, uint64_t offset, uint64_t size,
				     struct allowance *allowance)
{
	struct stat status;

	if (!size || fstat(fd, &status) != 0 || offset > (uint64_t)status.st_size ||
	    size > status.st_size - offset)
		return NULL;

	struct lazy_bytes *bytes = calloc(1, sizeof(*bytes) + size / BLOCK_SIZE + 1);

	if (!bytes)
		return NULL;
	bytes->data = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (bytes->data == MAP_FAILED) {
		free(bytes);
		return NULL;
	}
	madvise(bytes->data, size, MADV_NOHUGEPAGE);
	bytes->size = size;
	bytes->fd = fd;
	bytes->share.allowance = allowance;
	bytes->file_offset = offset;
	return bytes;
}

void lazy_bytes_destroy(struct lazy_bytes *bytes)
{
	if (!bytes)
		return;
	share_return_memory(&bytes->share, bytes->share.memory_used);
	munmap(bytes->data, bytes->size);
	free(bytes);
}

bool lazy_bytes_fetch(struct lazy_bytes *bytes, uint64_t position, uint64_t size)
{
	if (!bytes || position >= bytes->size)
		return true;

	uint64_t end = position + min_u64(size, bytes->size - position);

	for (uint64_t at = position - position % BLOCK_SIZE; at < end; at += BLOCK_SIZE) {
		if (bytes->is_fetched[at / BLOCK_SIZE])
			continue;
		if (!share_take_memory(&bytes->share, BLOCK_SIZE))
			return false;
		if (pread(bytes->fd, bytes->data + at, min_u64(BLOCK_SIZE, bytes->size - at),
			  bytes->file_offset + at) < 0) {
			share_return_memory(&bytes->share, BLOCK_SIZE);
			return false;
		}
		bytes->is_fetched[at / BLOCK_SIZE] = true;
	}
	return true;
}
