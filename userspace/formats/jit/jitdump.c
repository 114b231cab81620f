#include "formats/jit/jitdump.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/cursor.h"
#include "formats/jit/jitdump_format.h"

#define FLAG_ARCH_TIMESTAMP 1
#define V8_PADDING 0xdeadbeef
#define MAX_UNWRITTEN_SIZE (1 << 30)
#define MAX_INDEXED_SIZE (256 << 20)
#define MAX_INDEXED_LOADS (1 << 21)
#define OVERSIZED_HEAD_SIZE (16 << 10)

/* V8 and LLVM add to each line's address the size of the ELF header of `perf inject`'s files. */
#define ELF_HEADER_BIAS 0x40
#define BIAS_UNKNOWN (-1)

struct record {
	struct jitdump_prefix header;
	struct cursor body;
};

void jitdump_reset(struct jitdump *dump, int fd)
{
	file_tail_reset(&dump->tail, fd);
	file_tail_reset(&dump->lookup, fd);
	buffer_deinit(&dump->debug_record);
	buffer_deinit(&dump->unwind_record);
	vector_deinit(&dump->lines);
	hash_map_deinit(&dump->load_offsets);
	*dump = (struct jitdump){
		.tail = dump->tail,
		.lookup = dump->lookup,
		.wants_lines = dump->wants_lines,
	};
}

static const uint8_t *peek_whole(struct file_tail *tail, size_t size)
{
	size_t available;

	if (tail->position < tail->size && size > tail->size - tail->position)
		return NULL;

	const uint8_t *bytes = file_tail_peek(tail, size, &available);

	return available >= size ? bytes : NULL;
}

static bool read_header(struct jitdump *dump)
{
	struct jitdump_header header;
	const uint8_t *bytes = peek_whole(&dump->tail, sizeof(header));

	if (!bytes)
		return false;
	memcpy(&header, bytes, sizeof(header));
	if (header.magic == __builtin_bswap32(JITDUMP_MAGIC))
		dump->damage = "it is big-endian";
	else if (header.magic != JITDUMP_MAGIC)
		dump->damage = "it is not a jitdump";
	else if (header.version != 1 && header.version != 2)
		dump->damage = "its version is neither 1 nor 2";
	else if (header.size < sizeof(header) || header.size > 4096 ||
		 (header.flags & ~(uint64_t)FLAG_ARCH_TIMESTAMP))
		dump->damage = "its header is damaged";
	if (dump->damage || !peek_whole(&dump->tail, header.size))
		return false;
	file_tail_skip(&dump->tail, header.size);
	dump->version = header.version;
	dump->pid = header.pid;
	dump->header_time = header.time;
	dump->counts_cycles = header.flags & FLAG_ARCH_TIMESTAMP;
	dump->line_bias = header.padding == V8_PADDING ? ELF_HEADER_BIAS : BIAS_UNKNOWN;
	dump->indexed_size = header.size;
	return true;
}

static bool is_unwritten(const struct jitdump_prefix *header)
{
	return !header->kind && !header->size && !header->time;
}

static bool peek_record(struct file_tail *tail, struct record *record, const char **damage)
{
	struct jitdump_prefix *header = &record->header;
	const uint8_t *bytes = peek_whole(tail, sizeof(*header));

	if (!bytes)
		return false;
	memcpy(header, bytes, sizeof(*header));
	if (is_unwritten(header)) {
		/* A writer that sizes its file ahead will fill these zeros in. */
		file_tail_seek(tail, tail->position);
		if (tail->size - tail->position > MAX_UNWRITTEN_SIZE)
			*damage = "more than 1 GiB of it is unwritten";
		return false;
	}
	if (header->size < sizeof(*header) || header->size > JITDUMP_MAX_RECORD) {
		*damage = header->size < sizeof(*header) ? "a record has an impossible size"
							 : "a record is past the limit of 64 MiB";
		return false;
	}

	size_t size = header->size > JITDUMP_MAX_READ ? OVERSIZED_HEAD_SIZE : header->size;

	bytes = header->size <= tail->size - tail->position ? peek_whole(tail, size) : NULL;
	if (bytes)
		record->body = cursor_over(bytes + sizeof(*header), size - sizeof(*header));
	return bytes;
}

static bool parse_load(struct cursor body, struct code_info *code, uint64_t *index)
{
	cursor_bytes(&body, 16); /* pid, tid and vma */
	*code = (struct code_info){ .start = cursor_u64(&body) };
	code->size = cursor_u64(&body);
	*index = cursor_u64(&body);
	code->name = cursor_string(&body);
	if (cursor_remaining(&body) >= code->size)
		code->bytes = cursor_bytes(&body, code->size);
	return !body.failed && code->start + code->size >= code->start;
}

static int compare_lines(const void *a, const void *b)
{
	return compare_u64(((const struct code_line *)a)->offset,
			   ((const struct code_line *)b)->offset);
}

static void attach_lines(struct jitdump *dump, struct code_info *code)
{
	struct cursor body = cursor_over(dump->debug_record.data, dump->debug_record.size);
	const char *file = "";
	bool is_sorted = true;

	if (cursor_u64(&body) != code->start || body.failed)
		return;
	dump->debug_record.size = 0;
	dump->lines.count = 0;
	for (uint64_t count = cursor_u64(&body); count; count--) {
		uint64_t offset = cursor_u64(&body) - code->start;
		uint32_t line = cursor_u32(&body);

		cursor_u32(&body); /* the column */

		const char *name = cursor_string(&body);

		if (body.failed)
			break;
		if (strcmp(name, "\xff") != 0) /* 0xff means the file of the previous line */
			file = name;
		if (dump->line_bias == BIAS_UNKNOWN || offset < ELF_HEADER_BIAS)
			dump->line_bias = offset == ELF_HEADER_BIAS ? ELF_HEADER_BIAS : 0;
		offset -= dump->line_bias;
		if (offset >= min_u64(code->size, UINT32_MAX))
			continue;
		if (dump->lines.count && offset < dump->lines.items[dump->lines.count - 1].offset)
			is_sorted = false;
		if (!vector_push(&dump->lines, (struct code_line){ offset, line, file }))
			break;
	}
	if (!is_sorted)
		qsort(dump->lines.items, dump->lines.count, sizeof(struct code_line),
		      compare_lines);
	code->lines = dump->lines.items;
	code->line_count = dump->lines.count;
}

static void attach_unwind_data(struct jitdump *dump, struct code_info *code)
{
	struct cursor body = cursor_over(dump->unwind_record.data, dump->unwind_record.size);
	uint64_t size = cursor_u64(&body);
	uint64_t header_size = cursor_u64(&body);

	cursor_u64(&body); /* how much of it the process has mapped */

	const void *data = cursor_bytes(&body, size);

	dump->unwind_record.size = 0;
	if (body.failed)
		return;
	if (header_size >= size) {
		/* An .eh_frame_hdr with no .eh_frame means that the code keeps frame pointers. */
		code->frame = CODE_FRAME_POINTER;
		return;
	}
	code->unwind_data = data;
	code->unwind_size = size;
	code->unwind_header_size = header_size;
}

/* Finds the load that a move refers to, among the records before the present one. */
static bool find_load(struct jitdump *dump, uint64_t wanted, struct code_info *code)
{
	struct file_tail *lookup = &dump->lookup;
	const char *damage = NULL;
	struct record record;
	uint64_t index;

	lookup->size = dump->tail.position;
	file_tail_seek(lookup, dump->indexed_size);
	while (lookup->position < MAX_INDEXED_SIZE &&
	       dump->load_offsets.count < MAX_INDEXED_LOADS &&
	       peek_record(lookup, &record, &damage)) {
		if (record.header.kind == JITDUMP_LOAD && parse_load(record.body, code, &index)) {
			struct hash_entry *entry = hash_map_insert(&dump->load_offsets, index);

			if (entry)
				entry->number = lookup->position;
		}
		file_tail_skip(lookup, record.header.size);
	}
	dump->indexed_size = lookup->position;

	const struct hash_entry *entry = hash_map_find(&dump->load_offsets, wanted);

	if (!entry)
		return false;
	file_tail_seek(lookup, entry->number);
	return peek_record(lookup, &record, &damage) && parse_load(record.body, code, &index);
}

static bool read_move(struct jitdump *dump, struct cursor body, struct jitdump_load *load)
{
	cursor_bytes(&body, 16); /* pid, tid and vma */
	load->moved_from = cursor_u64(&body);

	uint64_t start = cursor_u64(&body);

	cursor_u64(&body); /* the size, which cannot change */

	uint64_t index = cursor_u64(&body);

	if (body.failed || !find_load(dump, index, &load->code))
		return false;
	load->code.start = start;
	return start + load->code.size > start;
}

static bool read_load(struct jitdump *dump, struct cursor body, struct jitdump_load *load)
{
	uint64_t index;

	if (!parse_load(body, &load->code, &index)) {
		dump->damage = "a method's record is malformed";
		return false;
	}
	attach_lines(dump, &load->code);
	attach_unwind_data(dump, &load->code);
	return load->code.size && load->code.name[0];
}

static void keep_body(struct buffer *kept, const struct record *record)
{
	kept->size = 0;
	if (record->header.size <= JITDUMP_MAX_READ)
		buffer_append(kept, record->body.data, record->body.size);
}

bool jitdump_next(struct jitdump *dump, uint64_t limit, struct jitdump_load *load)
{
	struct record record;
	bool is_found = false;

	if (dump->damage || (!dump->version && !read_header(dump)))
		return false;
	while (!is_found && dump->tail.position < limit &&
	       peek_record(&dump->tail, &record, &dump->damage)) {
		*load = (struct jitdump_load){ .time = record.header.time };
		if (record.header.kind == JITDUMP_LOAD)
			is_found = read_load(dump, record.body, load);
		else if (record.header.kind == JITDUMP_MOVE)
			is_found = read_move(dump, record.body, load);
		else if (record.header.kind == JITDUMP_DEBUG && dump->wants_lines)
			keep_body(&dump->debug_record, &record);
		else if (record.header.kind == JITDUMP_UNWIND)
			keep_body(&dump->unwind_record, &record);
		dump->oversized_count += record.header.size > JITDUMP_MAX_READ && !is_found;
		if (dump->damage)
			return false;
		file_tail_skip(&dump->tail, record.header.size);
	}
	return is_found;
}

bool jitdump_is_cut_off(struct jitdump *dump)
{
	struct file_tail *tail = &dump->tail;
	struct jitdump_prefix header;

	if (dump->damage || tail->position >= tail->size)
		return false;
	if (!dump->version ||
	    pread(tail->fd, &header, sizeof(header), tail->position) != sizeof(header))
		return true;
	return header.size > tail->size - tail->position;
}

size_t jitdump_memory(const struct jitdump *dump)
{
	return dump->tail.window.capacity + dump->lookup.window.capacity +
	       dump->debug_record.capacity + dump->unwind_record.capacity +
	       dump->lines.capacity * sizeof(struct code_line) +
	       dump->load_offsets.capacity * sizeof(struct hash_entry);
}
