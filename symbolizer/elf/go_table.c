#include "symbolizer/elf/go_table.h"

#include <string.h>
#include <unistd.h>

#include "common/cursor.h"
#include "common/text.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1 /* adds a line number to each function's record */
#define FLAG_TOP_FRAME 1
#define FLAG_WRITES_SP 2
#define MAX_NAME_SIZE 4096

struct header {
	uint32_t magic;
	uint16_t padding;
	uint8_t instruction_size;
	uint8_t pointer_size;
	uint64_t function_count;
	uint64_t file_count;
	uint64_t text_address;
	uint64_t names;
	uint64_t units;
	uint64_t files;
	uint64_t values;
	uint64_t functions;
};

/* An entry of the sorted index, and the start of the next, which exists even after the last. */
struct index_entry {
	uint32_t start;
	uint32_t record;
	uint32_t end;
};

union record {
	struct {
		uint32_t start;
		uint32_t name;
		uint32_t argument_size;
		uint32_t deferred_return;
		uint32_t frame_sizes;
	};
	uint8_t bytes[44];
};

static bool read_at(int fd, uint64_t position, void *out, size_t size)
{
	return pread(fd, out, size, position) == (ssize_t)size;
}

static uint64_t find_table(Elf *elf)
{
	GElf_Shdr header;
	size_t names;

	if (elf_getshdrstrndx(elf, &names) != 0)
		return 0;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		/* A position-independent program puts ".data.rel.ro" before the name. */
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_PROGBITS &&
		    text_ends_with(elf_strptr(elf, names, header.sh_name) ?: "", ".gopclntab"))
			return header.sh_offset;
	}
	return 0;
}

struct go_table go_table_of(Elf *elf, int fd)
{
	uint64_t position = find_table(elf);
	struct header header;

	if (!position || !read_at(fd, position, &header, sizeof(header)) ||
	    (header.magic != MAGIC_1_18 && header.magic != MAGIC_1_20) ||
	    header.pointer_size != 8 || !header.instruction_size || !header.text_address)
		return (struct go_table){};
	return (struct go_table){
		.fd = fd,
		.function_count = header.function_count,
		.instruction_size = header.instruction_size,
		.flags_offset = header.magic == MAGIC_1_18 ? 37 : 41,
		.text_address = header.text_address,
		.names = position + header.names,
		.values = position + header.values,
		.functions = position + header.functions,
	};
}

static bool search_index(const struct go_table *table, uint64_t offset, struct index_entry *entry)
{
	for (uint64_t low = 0, high = table->function_count; low < high;) {
		uint64_t middle = (low + high) / 2;

		if (!read_at(table->fd,
			     table->functions + middle * offsetof(struct index_entry, end), entry,
			     sizeof(*entry)))
			return false;
		if (offset < entry->start)
			high = middle;
		else if (offset >= entry->end)
			low = middle + 1;
		else
			return true;
	}
	return false;
}

bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *out)
{
	struct index_entry entry;
	union record record;

	if (!search_index(table, address - table->text_address, &entry) ||
	    !read_at(table->fd, table->functions + entry.record, &record, sizeof(record)) ||
	    record.start != entry.start)
		return false;
	*out = (struct go_function){
		.start = table->text_address + entry.start,
		.end = table->text_address + entry.end,
		.name = table->names + record.name,
		.frame_sizes = record.frame_sizes ? table->values + record.frame_sizes : 0,
		.is_outermost = record.bytes[table->flags_offset] & FLAG_TOP_FRAME,
		.switches_stacks = record.bytes[table->flags_offset] & FLAG_WRITES_SP,
	};
	return true;
}

bool go_function_name(const struct go_table *table, const struct go_function *function,
		      struct buffer *name)
{
	char text[MAX_NAME_SIZE] = "";

	if (pread(table->fd, text, sizeof(text) - 1, function->name) <= 0 || !text[0])
		return false;
	buffer_printf(name, "%s", text);
	return !name->failed;
}

struct go_frame_sizes go_frame_sizes_of(const struct go_table *table,
					const struct go_function *function)
{
	return (struct go_frame_sizes){ .end = function->start,
					.size = -1,
					.table = table,
					.position = function->frame_sizes };
}

/* Each run is a zigzag-coded change of size, then a length. A change of 0 ends them. */
bool go_frame_sizes_next(struct go_frame_sizes *sizes)
{
	uint8_t bytes[10];

	if (!sizes->position || !read_at(sizes->table->fd, sizes->position, bytes, sizeof(bytes)))
		return false;
	struct cursor cursor = cursor_over(bytes, sizeof(bytes));
	uint32_t change = cursor_uleb128(&cursor);
	uint32_t length = cursor_uleb128(&cursor);

	sizes->position += cursor.position;
	sizes->size = (uint32_t)sizes->size + (-(change & 1) ^ change >> 1);
	sizes->start = sizes->end;
	sizes->end += (uint64_t)length * sizes->table->instruction_size;
	return change && length && !cursor.failed;
}
