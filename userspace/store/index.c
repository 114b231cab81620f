#include "store/index.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define LEAST_GROWTH 4096
#define SIZE_LIMIT (512 << 20)

/* The contents follow it. */
struct entry_head {
	char name[FILE_NAME_SIZE];
	uint32_t size;
};

static bool is_plausible(const struct entry_head *head)
{
	return !head->name[FILE_NAME_SIZE - 1] && head->size <= CONTENTS_MAX_SIZE;
}

void index_writer_deinit(struct index_writer *writer)
{
	close_pointer(&writer->fd);
}

static bool append_entry(int fd, const struct entry_head *head, const void *contents)
{
	return !file_write_all(fd, head, sizeof(*head)) &&
	       !file_write_all(fd, contents, head->size);
}

static bool copy_living_entries(const struct folder *folder, int to)
{
	int from = openat(folder->fd, INDEX_NAME, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	cleanup_file FILE *file = from < 0 ? NULL : fdopen(from, "r");
	uint8_t contents[CONTENTS_MAX_SIZE];
	struct entry_head head;

	if (!file)
		close_pointer(&from);
	while (file && fread(&head, sizeof(head), 1, file) && is_plausible(&head) &&
	       fread(contents, head.size, 1, file)) {
		if (folder_has(folder, head.name) && !append_entry(to, &head, contents))
			return false;
	}
	return true;
}

/* The agent appends only to a file that it made, never to one that another user could plant. */
void index_tidy(struct index_writer *writer)
{
	if (writer->fd >= 0 && writer->size < 2 * writer->tidy_size + LEAST_GROWTH)
		return;
	cleanup_close int fd = folder_begin_file(writer->folder);

	if (fd < 0 || !copy_living_entries(writer->folder, fd) ||
	    folder_name_file(writer->folder, INDEX_NAME)) {
		folder_remove(writer->folder, UNFINISHED_NAME);
		return;
	}
	close_pointer(&writer->fd);
	writer->size = writer->tidy_size = lseek(fd, 0, SEEK_CUR);
	writer->fd = take_fd(&fd);
}

void index_add(struct index_writer *writer, const char name[FILE_NAME_SIZE],
	       const struct buffer *contents)
{
	struct entry_head head = { .size = contents->size };

	snprintf(head.name, sizeof(head.name), "%s", name);
	if (writer->fd >= 0 && append_entry(writer->fd, &head, contents->data))
		writer->size += sizeof(head) + head.size;
	else /* The next tidying drops what was half written. */
		close_pointer(&writer->fd);
}

void index_deinit(struct index *index)
{
	buffer_deinit(&index->bytes);
	hash_map_deinit(&index->by_name);
}

struct error *index_load(struct index *index, const char *folder)
{
	struct entry_head head;
	struct stat status;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" INDEX_NAME, folder);
	if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
		return NULL;
	OWNED(error) error = file_read(path, SIZE_LIMIT, &index->bytes);
	struct cursor cursor = cursor_over(index->bytes.data, error ? 0 : index->bytes.size);

	while (cursor_remaining(&cursor)) {
		size_t offset = cursor.position;

		cursor_copy(&cursor, &head, sizeof(head));
		cursor_bytes(&cursor, head.size);
		if (cursor.failed || !is_plausible(&head))
			break;
		struct hash_entry *entry =
			hash_map_insert_bytes(&index->by_name, head.name, strlen(head.name));

		TRY_ALLOC(entry);
		entry->number = offset;
	}
	return NULL;
}

bool index_find(const struct index *index, const char *name, uint64_t file_size,
		struct stored_contents *out)
{
	const struct hash_entry *entry = hash_map_find_bytes(&index->by_name, name, strlen(name));
	struct entry_head head;

	if (!entry)
		return false;
	const uint8_t *start = index->bytes.data + entry->number;

	memcpy(&head, start, sizeof(head));
	return contents_decode(start + sizeof(head), head.size, file_size, out);
}
