#include "formats/jit/file_tail.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"

#define READ_SIZE (64 << 10)

void file_tail_reset(struct file_tail *tail, int fd)
{
	buffer_deinit(&tail->window);
	*tail = (struct file_tail){ .fd = fd };
}

static uint64_t read_end(const struct file_tail *tail)
{
	return tail->position + tail->window.size - tail->skipped;
}

static bool last_bytes_are_unchanged(const struct file_tail *tail, uint64_t end)
{
	uint8_t now[sizeof(tail->last_bytes)];

	return !tail->last_size || (pread(tail->fd, now, tail->last_size, end - tail->last_size) ==
					    (ssize_t)tail->last_size &&
				    memcmp(now, tail->last_bytes, tail->last_size) == 0);
}

void file_tail_refresh(struct file_tail *tail)
{
	struct stat status;

	if (fstat(tail->fd, &status) < 0)
		return;
	uint64_t wall_time = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;

	if ((uint64_t)status.st_size < tail->size ||
	    (wall_time != tail->wall_time && !last_bytes_are_unchanged(tail, read_end(tail))))
		tail->is_rewritten = true;
	tail->size = status.st_size;
	tail->wall_time = wall_time;
}

static void read_more(struct file_tail *tail, size_t at_least)
{
	uint64_t end = read_end(tail);
	size_t size = min_u64(max_u64(at_least, READ_SIZE), tail->size - end);

	buffer_consume(&tail->window, tail->skipped);
	tail->skipped = 0;

	uint8_t *room = buffer_extend(&tail->window, size);

	if (!room)
		return;
	ssize_t count = pread(tail->fd, room, size, end);

	if (!last_bytes_are_unchanged(tail, end))
		tail->is_rewritten = true;
	if (count < 0 || tail->is_rewritten)
		count = 0;
	tail->window.size -= size - count;
	if (count) {
		tail->last_size = min_u64(tail->window.size, sizeof(tail->last_bytes));
		memcpy(tail->last_bytes, room + count - tail->last_size, tail->last_size);
	}
}

const uint8_t *file_tail_peek(struct file_tail *tail, size_t wanted, size_t *available)
{
	size_t held = tail->window.size - tail->skipped;

	if (held < wanted && read_end(tail) < tail->size && !tail->is_rewritten)
		read_more(tail, wanted - held);
	*available = tail->window.size - tail->skipped;
	if (*available)
		return tail->window.data + tail->skipped;
	buffer_deinit(&tail->window);
	tail->skipped = 0;
	return (const uint8_t *)"";
}

void file_tail_skip(struct file_tail *tail, size_t size)
{
	if (size > tail->window.size - tail->skipped) {
		file_tail_seek(tail, tail->position + size);
		return;
	}
	tail->skipped += size;
	tail->position += size;
}

void file_tail_seek(struct file_tail *tail, uint64_t position)
{
	size_t size = min_u64(position, sizeof(tail->last_bytes));

	assert(position <= tail->size);
	tail->window.size = tail->skipped = 0;
	tail->position = position;
	tail->last_size = pread(tail->fd, tail->last_bytes, size, position - size) == (ssize_t)size
				  ? size
				  : 0;
}
