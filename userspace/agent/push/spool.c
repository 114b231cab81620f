#include "agent/push/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "common/clock.h"
#include "common/file.h"

#define NAME_SHAPE "####################.push"
#define BLOCK_SIZE 4096 /* what even the smallest file takes of a disk */
#define LARGEST_FILE (64 << 20)
#define MEMORY_LIMIT (2 << 20)
#define GZIP_MAGIC "\x1f\x8b"

struct entry {
	struct entry *next;
	uint64_t id;
	size_t size;
	bool is_in_memory;
	uint8_t contents[];
};

struct spool {
	struct folder folder;
	uint64_t max_size;
	struct metrics *metrics;
	const struct logger *logger;
	uint64_t last_id;

	pthread_mutex_t lock; /* guards the rest */
	struct entry *oldest;
	struct entry *newest;
	uint64_t count;
	uint64_t size;
	uint64_t size_in_memory;
	bool has_overflowed; /* since it was last empty */
};

static const char *name_of(uint64_t id, char name[FILE_NAME_SIZE])
{
	snprintf(name, FILE_NAME_SIZE, "%020" PRIu64 ".push", id);
	return name;
}

static void publish_size(const struct spool *spool)
{
	metrics_set(spool->metrics, METRIC_SPOOL_BYTES, spool->size);
	metrics_set(spool->metrics, METRIC_SPOOL_PROFILES, spool->count);
}

static void remove_oldest(struct spool *spool)
{
	cleanup_free struct entry *entry = spool->oldest;
	char name[FILE_NAME_SIZE];

	if (entry->is_in_memory)
		spool->size_in_memory -= entry->size;
	else
		folder_remove(&spool->folder, name_of(entry->id, name));
	spool->oldest = entry->next;
	spool->size -= align_up(entry->size, BLOCK_SIZE);
	spool->count--;
	publish_size(spool);
}

static void count_overflow(struct spool *spool)
{
	if (!spool->has_overflowed)
		log_warning(spool->logger, "the spool is full, so profiles are being dropped; "
					   "check the server and the disk, or raise --max-spool");
	spool->has_overflowed = true;
	metrics_add(spool->metrics, METRIC_PUSHES_DROPPED, 1);
}

static void append(struct spool *spool, struct entry *entry)
{
	if (entry->is_in_memory && spool->size_in_memory + entry->size > MEMORY_LIMIT) {
		free(entry);
		count_overflow(spool);
		return;
	}
	while (spool->oldest && spool->size + align_up(entry->size, BLOCK_SIZE) > spool->max_size) {
		remove_oldest(spool);
		count_overflow(spool);
	}
	*(spool->oldest ? &spool->newest->next : &spool->oldest) = entry;
	spool->newest = entry;
	spool->size += align_up(entry->size, BLOCK_SIZE);
	spool->size_in_memory += entry->is_in_memory ? entry->size : 0;
	spool->count++;
	publish_size(spool);
}

static struct error *take_over_files(struct spool *spool)
{
	CLEANUP(vector_deinit) own_file_vector files = {};

	TRY(folder_list(&spool->folder, NAME_SHAPE, &files));
	vector_for_each(file, &files) {
		uint64_t id = strtoull(file->name, NULL, 10);

		if (id > INT64_MAX)
			continue;
		struct entry *entry = malloc(sizeof(*entry));

		TRY_ALLOC(entry);
		*entry = (struct entry){ .id = id, .size = file->size };
		spool->last_id = id;
		append(spool, entry);
	}
	return NULL;
}

struct error *spool_create(const struct folder *parent, uint64_t max_size, struct metrics *metrics,
			   const struct logger *logger, struct spool **out)
{
	OWNED(spool) spool = malloc(sizeof(*spool));

	TRY_ALLOC(spool);
	*spool = (struct spool){ .max_size = max_size, .metrics = metrics, .logger = logger };
	pthread_mutex_init(&spool->lock, NULL);
	TRY(folder_init_inside(&spool->folder, parent, "spool"));
	TRY(take_over_files(spool));
	*out = take(spool);
	return NULL;
}

void spool_destroy(struct spool *spool)
{
	if (!spool)
		return;
	while (spool->oldest) {
		cleanup_free struct entry *entry = spool->oldest;

		spool->oldest = entry->next;
	}
	pthread_mutex_destroy(&spool->lock);
	folder_deinit(&spool->folder);
	free(spool);
}

static bool write_file(const struct spool *spool, uint64_t id, const struct buffer *contents)
{
	cleanup_close int fd = folder_begin_file(&spool->folder);
	char name[FILE_NAME_SIZE];

	if (fd >= 0 && file_write_all(fd, contents->data, contents->size) == 0 &&
	    folder_name_file(&spool->folder, name_of(id, name)) == 0)
		return true;
	folder_remove(&spool->folder, UNFINISHED_NAME);
	return false;
}

struct error *spool_add(struct spool *spool, const char *query, const struct buffer *body)
{
	CLEANUP(buffer_deinit) struct buffer contents = {};

	buffer_printf(&contents, "%s\n", query);
	buffer_append(&contents, body->data, body->size);
	TRY_ALLOC(!contents.failed);
	spool->last_id = max_u64(spool->last_id + 1, clock_read(CLOCK_REALTIME));

	bool is_in_memory = !write_file(spool, spool->last_id, &contents);
	struct entry *entry = malloc(sizeof(*entry) + (is_in_memory ? contents.size : 0));

	TRY_ALLOC(entry);
	*entry = (struct entry){ NULL, spool->last_id, contents.size, is_in_memory };
	if (is_in_memory)
		memcpy(entry->contents, contents.data, contents.size);
	pthread_mutex_lock(&spool->lock);
	append(spool, entry);
	pthread_mutex_unlock(&spool->lock);
	return NULL;
}

static bool read_contents(const struct spool *spool, const struct entry *entry, struct buffer *out)
{
	char name[FILE_NAME_SIZE];

	out->size = 0;
	if (!entry->size || entry->size > LARGEST_FILE || !buffer_extend(out, entry->size))
		return false;
	if (entry->is_in_memory) {
		memcpy(out->data, entry->contents, entry->size);
		return true;
	}
	cleanup_close int fd = openat(spool->folder.fd, name_of(entry->id, name),
				      O_RDONLY | O_CLOEXEC | O_NOFOLLOW);

	return fd >= 0 && read(fd, out->data, entry->size) == (ssize_t)entry->size;
}

static bool split_contents(struct spooled *spooled)
{
	uint8_t *text = spooled->contents.data;
	size_t length = 0;

	while (length < spooled->contents.size && text[length] > '#' && text[length] < 0x7f)
		length++;
	if (spooled->contents.size - length < sizeof("\n" GZIP_MAGIC) ||
	    memcmp(text + length, "\n" GZIP_MAGIC, strlen("\n" GZIP_MAGIC)) != 0)
		return false;
	text[length] = '\0';
	spooled->query = (const char *)text;
	spooled->body = text + length + 1;
	spooled->body_size = spooled->contents.size - length - 1;
	return true;
}

bool spool_peek(struct spool *spool, struct spooled *out)
{
	char name[FILE_NAME_SIZE];

	pthread_mutex_lock(&spool->lock);
	while (spool->oldest &&
	       !(read_contents(spool, spool->oldest, &out->contents) && split_contents(out))) {
		log_warning(spool->logger, "dropping spool/%s, which is damaged or unreadable",
			    name_of(spool->oldest->id, name));
		remove_oldest(spool);
		metrics_add(spool->metrics, METRIC_PUSHES_DROPPED, 1);
	}
	bool is_found = spool->oldest;

	if (is_found)
		out->id = spool->oldest->id;
	else
		spool->has_overflowed = false;
	pthread_mutex_unlock(&spool->lock);
	return is_found;
}

void spool_remove(struct spool *spool, uint64_t id)
{
	pthread_mutex_lock(&spool->lock);
	if (spool->oldest && spool->oldest->id == id)
		remove_oldest(spool);
	pthread_mutex_unlock(&spool->lock);
}
