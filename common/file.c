#include "common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

#define READ_SIZE (16 * 1024)

struct error *file_read(const char *path, size_t limit, struct buffer *contents)
{
	cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return error_from_errno(errno, "cannot open %s", path);
	contents->size = 0;
	while (contents->size <= limit) {
		char *room = buffer_extend(contents, READ_SIZE);

		TRY_ALLOC(room);
		ssize_t count = TEMP_FAILURE_RETRY(read(fd, room, READ_SIZE));

		contents->size -= READ_SIZE - (count < 0 ? 0 : count);
		if (count < 0)
			return error_from_errno(errno, "cannot read %s", path);
		if (count == 0) {
			*room = '\0';
			return NULL;
		}
	}
	return error_from_errno(EFBIG, "cannot read %s past %zu bytes", path, limit);
}

bool file_read_line(char *line, size_t size, const char *path_format, ...)
{
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, path_format);
	vsnprintf(path, sizeof(path), path_format, arguments);
	va_end(arguments);

	cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t count = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, line, size - 1));

	if (count < 0)
		return false;
	line[count] = '\0';
	line[strcspn(line, "\n")] = '\0';
	return true;
}

long file_read_number(const char *path, long fallback)
{
	char line[32];
	char *end;

	if (!file_read_line(line, sizeof(line), "%s", path))
		return fallback;
	long number = strtol(line, &end, 10);

	return end == line ? fallback : number;
}

int file_write_all(int fd, const void *data, size_t size)
{
	for (const char *next = data; size;) {
		ssize_t count = TEMP_FAILURE_RETRY(write(fd, next, size));

		if (count < 0)
			return errno;
		next += count;
		size -= count;
	}
	return 0;
}
