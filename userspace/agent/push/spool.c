#include "agent/push/spool.h"

#include <fcntl.h>
#include <inttypes.h>

#include "agent/push/spool_file.h"
#include "common/clock.h"
#include "common/thread.h"

#define NAME_SHAPE "####################.push"
#define BLOCK_SIZE 4096 /* what even the smallest file takes of a disk */
#define LARGEST_FILE (64 << 20)
#define MEMORY_LIMIT (2 << 20)

struct entry {
	uint64_t id;
	size_t size;
	void *contents; /* or NULL if it is on the disk */
	uint32_t profile_count;
	uint32_t failure_count;
	uint64_t due_time;
	enum spool_queue queue;
	bool is_version_1;
	bool is_of_another_format;
};

struct spool {
	struct folder folder;
	const char *format;
	uint64_t max_size;
	struct metrics *metrics;
	const struct logger *logger;

	pthread_mutex_t lock;         /* guards the rest, and the folder's unfinished file */
	VECTOR(struct entry) entries; /* by id */
	uint64_t last_id;
	uint64_t taken_id; /* or UINT64_MAX */
	uint64_t profile_count;
	uint64_t size;
	uint64_t size_in_memory;
	bool has_overflowed; /* since it was last empty */
};

static const char *name_of(uint64_t id, char name[FILE_NAME_SIZE])
{
	snprintf(name, FILE_NAME_SIZE, "%020" PRIu64 ".push", id);
	return name;
}

/* `sign` is 1 for an entry that comes, and -1 for one that goes. */
static void account(struct spool *spool, const struct entry *entry, int64_t sign)
{
	spool->size += sign * align_up(entry->size, BLOCK_SIZE);
	spool->size_in_memory += entry->contents ? sign * entry->size : 0;
	spool->profile_count += sign * entry->profile_count;
	metrics_set(spool->metrics, METRIC_SPOOL_BYTES, spool->size);
	metrics_set(spool->metrics, METRIC_SPOOL_PROFILES, spool->profile_count);
}

/* The index of the first entry that is not older than `id`. */
static size_t find(const struct spool *spool, uint64_t id)
{
	return partition_point(i, 0, spool->entries.count, spool->entries.items[i].id < id);
}

static void remove_entry(struct spool *spool, size_t index)
{
	struct entry *entry = &spool->entries.items[index];
	char name[FILE_NAME_SIZE];

	folder_remove(&spool->folder, name_of(entry->id, name));
	account(spool, entry, -1);
	free(entry->contents);
	memmove(entry, entry + 1, (--spool->entries.count - index) * sizeof(*entry));
	spool->has_overflowed &= spool->entries.count > 0;
}

static void count_overflow(struct spool *spool, uint32_t profile_count)
{
	if (!spool->has_overflowed)
		log_warning(spool->logger, "the spool is full, so profiles are being dropped; "
					   "check the server and the disk, or raise --max-spool");
	spool->has_overflowed = true;
	metrics_add(spool->metrics, METRIC_PUSHES_DROPPED, profile_count);
}

/* Spares the newest, and the one that is being sent. */
static void drop_oldest_past_limit(struct spool *spool)
{
	while (spool->size > spool->max_size) {
		size_t index = spool->entries.items[0].id == spool->taken_id;

		if (index + 1 >= spool->entries.count)
			return;
		count_overflow(spool, spool->entries.items[index].profile_count);
		remove_entry(spool, index);
	}
}

/* Reads up to `size` bytes from the start of a file. */
static ssize_t read_file(const struct spool *spool, uint64_t id, void *out, size_t size)
{
	char name[FILE_NAME_SIZE];
	cleanup_close int fd =
		openat(spool->folder.fd, name_of(id, name), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);

	return fd < 0 ? -1 : read(fd, out, size);
}

/* A damaged file passes for one profile of ours, and is dropped when its turn comes. */
static struct entry describe_file(const struct spool *spool, uint64_t id, size_t size)
{
	struct entry entry = { id, size, .profile_count = 1, .queue = SPOOL_BACKLOG };
	char start[SPOOL_HEADER_SIZE];
	ssize_t length = read_file(spool, id, start, sizeof(start));
	struct spool_header header;

	if (length > 0 && spool_header_parse(start, length, &header)) {
		entry.profile_count = header.profile_count;
		entry.is_version_1 = header.is_version_1;
		entry.is_of_another_format = strcmp(header.format, spool->format) != 0;
	}
	return entry;
}

static struct error *take_over_files(struct spool *spool)
{
	CLEANUP(vector_deinit) own_file_vector files = {};
	uint64_t others = 0;

	TRY(folder_list(&spool->folder, NAME_SHAPE, &files));
	vector_for_each(file, &files) {
		uint64_t id = strtoull(file->name, NULL, 10);

		if (id > INT64_MAX)
			continue;
		struct entry entry = describe_file(spool, id, file->size);

		TRY_ALLOC(vector_push(&spool->entries, entry));
		account(spool, &entry, 1);
		drop_oldest_past_limit(spool);
		spool->last_id = id;
		others += entry.is_of_another_format ? entry.profile_count : 0;
	}
	if (others)
		log_warning(spool->logger,
			    "the spool has profiles for another --push-format (%" PRIu64
			    "); they wait for it until their room is needed",
			    others);
	return NULL;
}

struct error *spool_create(const struct folder *parent, const char *format, uint64_t max_size,
			   struct metrics *metrics, const struct logger *logger, struct spool **out)
{
	OWNED(spool) spool = malloc(sizeof(*spool));

	TRY_ALLOC(spool);
	*spool = (struct spool){ .format = format,
				 .max_size = max_size,
				 .metrics = metrics,
				 .logger = logger,
				 .taken_id = UINT64_MAX };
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
	vector_for_each(entry, &spool->entries)
		free(entry->contents);
	vector_deinit(&spool->entries);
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

/* Gives an entry new contents. False, with the entry as it was, if there is no room for them. */
static bool store(struct spool *spool, struct entry *entry, uint32_t profile_count,
		  const struct buffer *body)
{
	CLEANUP(buffer_deinit) struct buffer contents = {};
	uint64_t memory_of_others = spool->size_in_memory - (entry->contents ? entry->size : 0);

	spool_file_write(spool->format, profile_count, body, &contents);

	bool is_on_disk = !contents.failed && write_file(spool, entry->id, &contents);

	if (!is_on_disk && (contents.failed || memory_of_others + contents.size > MEMORY_LIMIT))
		return false;
	account(spool, entry, -1);
	free(entry->contents);
	entry->size = contents.size;
	entry->contents = is_on_disk ? NULL : take(contents.data);
	entry->profile_count = profile_count;
	entry->is_version_1 = false;
	account(spool, entry, 1);
	return true;
}

struct error *spool_add(struct spool *spool, uint32_t profile_count, const struct buffer *body)
{
	LOCK(&spool->lock);
	struct entry entry = { max_u64(spool->last_id + 1, clock_read(CLOCK_REALTIME)) };

	TRY_ALLOC(!body->failed && vector_reserve(&spool->entries, spool->entries.count + 1));
	spool->last_id = entry.id;
	if (store(spool, &entry, profile_count, body))
		spool->entries.items[spool->entries.count++] = entry;
	else
		count_overflow(spool, profile_count);
	drop_oldest_past_limit(spool);
	return NULL;
}

static struct entry *choose(const struct spool *spool, enum spool_queue queue)
{
	struct entry *best = NULL;
	uint64_t now = clock_now();

	vector_for_each(entry, &spool->entries) {
		if (entry->queue == queue && !entry->is_of_another_format &&
		    entry->due_time <= now && (!best || entry->failure_count < best->failure_count))
			best = entry;
	}
	return best;
}

uint64_t spool_due_time(struct spool *spool, enum spool_queue queue)
{
	LOCK(&spool->lock);
	uint64_t time = UINT64_MAX;

	vector_for_each(entry, &spool->entries) {
		if (entry->queue == queue && !entry->is_of_another_format)
			time = min_u64(time, entry->due_time);
	}
	return time;
}

void spool_postpone(struct spool *spool)
{
	LOCK(&spool->lock);

	vector_for_each(entry, &spool->entries)
		entry->queue = SPOOL_BACKLOG;
}

static bool copy_out(const struct spool *spool, const struct entry *entry, struct spooled *out)
{
	spooled_deinit(out);
	*out = (struct spooled){ entry->id, entry->profile_count, entry->failure_count,
				 .is_version_1 = entry->is_version_1 };
	if (!entry->size || entry->size > LARGEST_FILE || !buffer_extend(&out->body, entry->size))
		return false;
	if (entry->contents)
		memcpy(out->body.data, entry->contents, entry->size);
	else if (read_file(spool, entry->id, out->body.data, entry->size) != (ssize_t)entry->size)
		return false;
	return spool_file_unwrap(&out->body);
}

bool spool_take(struct spool *spool, enum spool_queue queue, struct spooled *out)
{
	LOCK(&spool->lock);
	char name[FILE_NAME_SIZE];

	for (struct entry *entry; (entry = choose(spool, queue));) {
		if (copy_out(spool, entry, out)) {
			spool->taken_id = entry->id;
			return true;
		}
		log_warning(spool->logger, "dropping spool/%s, which is damaged or unreadable",
			    name_of(entry->id, name));
		metrics_add(spool->metrics, METRIC_PUSHES_DROPPED, entry->profile_count);
		remove_entry(spool, entry - spool->entries.items);
	}
	return false;
}

void spool_give_back(struct spool *spool, const struct spooled *item)
{
	LOCK(&spool->lock);
	size_t index = find(spool, item->id);
	struct entry *entry = &spool->entries.items[index];

	assert(item->id == spool->taken_id);
	spool->taken_id = UINT64_MAX;
	if (!item->profile_count) {
		remove_entry(spool, index);
		return;
	}
	/* Its order may have changed even if its count has not. With no room, all is sent again. */
	if (entry->profile_count > 1)
		store(spool, entry, item->profile_count, &item->body);
	entry->queue = SPOOL_BACKLOG;
	entry->failure_count = item->failure_count;
	entry->due_time = item->due_time;
}

bool spool_peek_version_1(struct spool *spool, uint64_t id, struct spooled *out)
{
	LOCK(&spool->lock);
	size_t index = find(spool, id + 1);

	return index < spool->entries.count && spool->entries.items[index].is_version_1 &&
	       copy_out(spool, &spool->entries.items[index], out);
}

bool spool_merge(struct spool *spool, const struct spooled *item, uint64_t last_id)
{
	LOCK(&spool->lock);
	size_t index = find(spool, item->id);

	if (!store(spool, &spool->entries.items[index], item->profile_count, &item->body))
		return false;
	while (index + 1 < spool->entries.count && spool->entries.items[index + 1].id <= last_id)
		remove_entry(spool, index + 1);
	return true;
}
