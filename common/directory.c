#include "common/directory.h"

#include <string.h>

DIR *directory_open(int parent, const char *path)
{
	cleanup_close int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);

	if (directory)
		take_fd(&fd);
	return directory;
}

void directory_close(DIR **directory)
{
	if (*directory)
		closedir(take(*directory));
}

const char *directory_next(DIR *directory)
{
	for (const struct dirent *entry; directory && (entry = readdir(directory));) {
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return entry->d_name;
	}
	return NULL;
}
