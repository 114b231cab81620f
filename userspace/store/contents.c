#include "store/contents.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include "common/cleanup.h"

#define MAGIC "mixprof has" /* a new layout needs another */

/* It follows the hashes, so that a reader can start from the end of the file. */
struct footer {
	uint64_t file_size;
	uint64_t first_time;
	uint64_t last_time;
	uint32_t service_count;
	uint32_t has_more_services;
	char magic[12];
	uint32_t checksum; /* of all that comes before it */
};

/* Files store it, so it cannot be the seeded hash. A collision only has a file read needlessly. */
static uint32_t checksum(const void *bytes, size_t size)
{
	return crc32(0, bytes, size);
}

void contents_deinit(struct contents *contents)
{
	hash_map_deinit(&contents->services);
	*contents = (struct contents){};
}

void contents_add_time(struct contents *contents, uint64_t wall_time)
{
	contents->first_time = min_u64(contents->first_time ?: wall_time, wall_time);
	contents->last_time = max_u64(contents->last_time, wall_time);
}

void contents_add_service(struct contents *contents, const char *service)
{
	if (contents->has_more_services)
		return;
	if (hash_map_insert(&contents->services, checksum(service, strlen(service))) &&
	    contents->services.count <= CONTENTS_MAX_SERVICES)
		return;
	hash_map_deinit(&contents->services);
	contents->has_more_services = true;
}

void contents_encode(const struct contents *contents, uint64_t size, struct buffer *out)
{
	size_t start = out->size;
	struct footer footer = {
		.file_size = size + contents->services.count * sizeof(uint32_t) + sizeof(footer),
		.first_time = contents->first_time,
		.last_time = contents->last_time,
		.service_count = contents->services.count,
		.has_more_services = contents->has_more_services,
		.magic = MAGIC,
	};

	hash_map_for_each(entry, &contents->services)
		buffer_u32(out, entry->key);
	buffer_append(out, &footer, offsetof(struct footer, checksum));
	if (!out->failed)
		buffer_u32(out, checksum(out->data + start, out->size - start));
}

bool contents_decode(const void *bytes, size_t size, uint64_t file_size,
		     struct stored_contents *out)
{
	struct footer footer;

	if (size < sizeof(footer))
		return false;
	const uint8_t *hashes_end = (const uint8_t *)bytes + size - sizeof(footer);

	memcpy(&footer, hashes_end, sizeof(footer));

	size_t hashes_size = (size_t)footer.service_count * sizeof(uint32_t);

	if (memcmp(footer.magic, MAGIC, sizeof(footer.magic)) != 0 ||
	    footer.file_size != file_size || hashes_size > size - sizeof(footer) ||
	    footer.checksum != checksum(hashes_end - hashes_size,
					hashes_size + offsetof(struct footer, checksum)))
		return false;
	*out = (struct stored_contents){ footer.first_time, footer.last_time,
					 cursor_over(hashes_end - hashes_size, hashes_size),
					 footer.has_more_services };
	return true;
}

bool contents_read(const char *path, struct buffer *storage, struct stored_contents *out)
{
	cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		return false;
	size_t size = min_u64(status.st_size, CONTENTS_MAX_SIZE);

	storage->size = 0;
	return buffer_extend(storage, size) &&
	       pread(fd, storage->data, size, status.st_size - (off_t)size) == (ssize_t)size &&
	       contents_decode(storage->data, size, status.st_size, out);
}

bool contents_may_have_service(const struct stored_contents *contents, const char *service)
{
	uint32_t wanted = checksum(service, strlen(service));

	for (struct cursor hashes = contents->services; cursor_remaining(&hashes);) {
		if (cursor_u32(&hashes) == wanted)
			return true;
	}
	return contents->has_more_services;
}
