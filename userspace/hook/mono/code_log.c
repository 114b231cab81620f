#include "hook/mono/code_log.h"

#include <elf.h>
#include <pthread.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>

#include "common/arch.h"
#include "common/cleanup.h"
#include "common/clock.h"
#include "formats/jit/jitdump_format.h"
#include "hook/mono/output.h"
#include "hook/mono/thread_id.h"

#define MAX_FILE_SIZE (UINT64_C(1) << 30)
#define MAX_PENDING (8 << 20)
#define COPY_SIZE (128 << 10)

struct dump_lines {
	struct jitdump_prefix prefix;
	uint64_t address;
	uint64_t count;
};

struct dump_load {
	struct jitdump_prefix prefix;
	uint32_t pid;
	uint32_t tid;
	uint64_t virtual_address;
	uint64_t address;
	uint64_t code_size;
	/* Rises by 2 a record, and is odd for code in a chunk: only that can be unloaded. */
	uint64_t index;
};

/* Memory that Mono fills with code and frees all at once. */
struct chunk {
	uintptr_t start;
	size_t size;
	uint64_t first_index; /* older records at these addresses belong to an earlier chunk */
	uint64_t record_bytes;
};

static struct {
	pthread_mutex_t lock;
	struct output file;
	int pid;
	void *marker;
	void *chunks; /* a tsearch() tree */
	uint64_t next_index;
	uint64_t dead_bytes;
	uint64_t dropped;
} dump = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void code_log_lock(void)
{
	pthread_mutex_lock(&dump.lock);
}

void code_log_unlock(void)
{
	pthread_mutex_unlock(&dump.lock);
}

void code_log_prepare_fork(void)
{
	code_log_lock();
	if (dump.file.is_open)
		output_flush(&dump.file);
}

/* Chunks that overlap are equal. */
static int compare_chunks(const void *left, const void *right)
{
	const struct chunk *a = left;
	const struct chunk *b = right;

	return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

static struct chunk *find_chunk(uintptr_t address)
{
	struct chunk key = { .start = address, .size = 1 };
	struct chunk **found = tfind(&key, &dump.chunks, compare_chunks);

	return found ? *found : NULL;
}

void code_log_add_chunk(const void *start, size_t size)
{
	struct chunk *chunk = malloc(sizeof(*chunk));

	if (!chunk)
		return;
	code_log_lock();
	*chunk = (struct chunk){ (uintptr_t)start, size, dump.next_index, 0 };
	struct chunk **stored = size ? tsearch(chunk, &dump.chunks, compare_chunks) : NULL;

	if (!stored || *stored != chunk)
		free(chunk);
	code_log_unlock();
}

size_t code_log_remove_chunk(const void *start)
{
	size_t size = 0;

	code_log_lock();
	cleanup_free struct chunk *chunk = find_chunk((uintptr_t)start);

	if (chunk) {
		tdelete(chunk, &dump.chunks, compare_chunks);
		dump.dead_bytes += chunk->record_bytes;
		size = chunk->record_bytes ? chunk->size : 0;
	}
	code_log_unlock();
	return size;
}

void code_lines_add(struct buffer *lines, const void *address, uint32_t line, const char *file)
{
	buffer_u64(lines, (uintptr_t)address);
	buffer_u32(lines, line);
	buffer_u32(lines, 0); /* the discriminator */
	buffer_string(lines, file);
}

static void append_records(struct buffer *out, const struct code *code, uint64_t index)
{
	uint64_t time = code->time ?: clock_now();
	uint64_t address = (uintptr_t)code->start;
	struct dump_load load = {
		.prefix = { JITDUMP_LOAD, sizeof(load) + strlen(code->name) + 1 + code->size,
			    time },
		.pid = dump.pid,
		.tid = thread_id(pthread_self()),
		.virtual_address = address,
		.address = address,
		.code_size = code->size,
		.index = index,
	};

	if (code->line_count && !code->lines->failed) {
		struct dump_lines lines = {
			.prefix = { JITDUMP_DEBUG, sizeof(lines) + code->lines->size, time },
			.address = address,
			.count = code->line_count,
		};

		buffer_append(out, &lines, sizeof(lines));
		buffer_append(out, code->lines->data, code->lines->size);
	}
	buffer_append(out, &load, sizeof(load));
	buffer_string(out, code->name);
	buffer_append(out, code->start, code->size);
}

static void add_code(const struct code *code, struct chunk *chunk)
{
	struct buffer *pending = &dump.file.pending;
	size_t before = pending->size;

	append_records(pending, code, dump.next_index + (chunk != NULL));
	dump.next_index += 2;
	if (pending->failed || (before && pending->size > MAX_PENDING) ||
	    dump.file.size + pending->size > MAX_FILE_SIZE) {
		pending->size = before;
		pending->failed = false;
		dump.dropped++;
		return;
	}
	if (chunk)
		chunk->record_bytes += pending->size - before;

	/* Batch AOT methods: a write costs more than the load, and the image has symbols meanwhile.
	 */
	bool may_wait = code->may_wait || (code->is_method && !chunk);

	/* After a failure, retrying is left to the hook's thread. */
	if ((!may_wait || pending->size >= COPY_SIZE) && !dump.file.error)
		output_flush(&dump.file);
}

bool code_log_add(const struct code *code)
{
	code_log_lock();
	struct chunk *chunk = find_chunk((uintptr_t)code->start);

	if (dump.file.is_open && code->size)
		add_code(code, chunk);
	code_log_unlock();
	return chunk;
}

struct code_log_status code_log_flush(void)
{
	struct code_log_status status = {};

	code_log_lock();
	if (dump.file.is_open) {
		output_flush(&dump.file);
		status = (struct code_log_status){
			.live_bytes = dump.file.size - min_u64(dump.dead_bytes, dump.file.size),
			.dead_bytes = dump.dead_bytes,
			.dropped = dump.dropped,
			.error = dump.file.error,
			.is_deleted = !output_is_linked(&dump.file),
		};
	}
	code_log_unlock();
	return status;
}

static bool is_live(const struct dump_load *load)
{
	if (load->index % 2 == 0)
		return true;
	code_log_lock();
	struct chunk *chunk = find_chunk(load->address);
	bool is_current = chunk && chunk->first_index <= load->index;

	code_log_unlock();
	return is_current;
}

static bool copy_range(int fd, uint64_t start, uint64_t end, struct buffer *out)
{
	void *space = start < end ? buffer_extend(out, end - start) : NULL;

	return start == end ||
	       (space && pread(fd, space, end - start, start) == (off_t)(end - start));
}

/*
 * Copies the live methods, with their lines, from `*offset` on, and leaves that after the last
 * whole one before `end`. Other threads go on compiling meanwhile.
 */
static bool copy_live_code(int fd, uint64_t *offset, uint64_t end, struct output *to,
			   uint64_t *dead_bytes)
{
	struct dump_load load;
	uint32_t pid = getpid();

	for (uint64_t at = *offset; at + sizeof(load) <= end; at += load.prefix.size) {
		if (pread(fd, &load, sizeof(load), at) != sizeof(load) ||
		    load.prefix.size < sizeof(struct dump_lines))
			return false;
		if (load.prefix.kind != JITDUMP_LOAD)
			continue;

		uint64_t after = at + load.prefix.size;

		if (after > end)
			break;
		if (!is_live(&load)) {
			*dead_bytes += after - *offset;
		} else if (copy_range(fd, *offset, after, &to->pending)) {
			uint8_t *copy = to->pending.data + to->pending.size - load.prefix.size;

			memcpy(copy + offsetof(struct dump_load, pid), &pid, sizeof(pid));
		} else {
			return false;
		}
		*offset = after;
		if (to->pending.size >= COPY_SIZE && !output_flush(to))
			return false;
	}
	return true;
}

static void close_file(void)
{
	output_close(&dump.file);
	if (dump.marker)
		munmap(take(dump.marker), getpagesize());
}

/* Copies what came after `offset` as it is, and switches files. Needs the lock. */
static bool replace_file(struct output *next, uint64_t offset)
{
	char name[32];

	if (dump.file.is_open) {
		if (!copy_range(dump.file.fd, offset, dump.file.size, &next->pending))
			return false;
		buffer_append(&next->pending, dump.file.pending.data, dump.file.pending.size);
	}
	snprintf(name, sizeof(name), CODE_LOG_FILE, getpid());
	if (next->pending.failed || !output_publish(next, name))
		return false;
	close_file();
	dump.file = *next;
	dump.pid = getpid();
	*next = (struct output){};

	/* Profilers learn of the file from this mapping. It fails on a noexec mount, harmlessly. */
	void *marker =
		mmap(NULL, getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE, dump.file.fd, 0);

	dump.marker = marker == MAP_FAILED ? NULL : marker;
	return true;
}

bool code_log_open(const char *folder)
{
	static const uint32_t machines[] = { [ARCH_X86_64] = EM_X86_64, [ARCH_ARM64] = EM_AARCH64 };
	CLEANUP(output_close) struct output next = {};
	struct jitdump_header header = {
		.magic = JITDUMP_MAGIC,
		.version = 1,
		.size = sizeof(header),
		.machine = machines[ARCH_HOST],
		.pid = getpid(),
		.time = clock_now(),
	};
	uint64_t offset = sizeof(header);
	uint64_t dead_bytes = 0;

	if (!output_create(&next, folder))
		return false;
	buffer_append(&next.pending, &header, sizeof(header));

	code_log_lock();
	/* If the program closed the old file and someone deleted it, its methods are lost. */
	if (dump.file.is_open && !output_is_reachable(&dump.file)) {
		close_file();
		dump.dropped++;
	}
	int fd = dump.file.fd;
	uint64_t end = dump.file.is_open ? dump.file.size : 0;

	code_log_unlock();
	if (!copy_live_code(fd, &offset, end, &next, &dead_bytes))
		return false;

	code_log_lock();
	bool is_replaced = replace_file(&next, offset);

	if (is_replaced)
		dump.dead_bytes -= min_u64(dead_bytes, dump.dead_bytes);
	code_log_unlock();
	return is_replaced;
}

void code_log_close(void)
{
	code_log_lock();
	close_file();
	code_log_unlock();
}
