#include "symbolizer/elf/eh_frame.h"

#include <dwarf.h>
#include <string.h>

#define MAX_INDEXED_SIZE (32 << 20)
/* Copying this many costs about as much as one more system call. */
#define ROWS_READ_AT_ONCE 1024

/* The one layout of .eh_frame_hdr that linkers write. Its rows follow. */
struct table_header {
	uint8_t version;
	uint8_t pointer_encoding;
	uint8_t count_encoding;
	uint8_t table_encoding;
	int32_t eh_frame;
	uint32_t count;
};

struct row {
	int32_t function;
	int32_t entry;
};

/* The start of an FDE with the usual encoding. Any other gives an address that is then refused. */
struct entry {
	uint32_t length;
	uint32_t common_entry; /* 0 in a CIE */
	int32_t function;      /* from this field */
	uint32_t size;
};

/* The last row below an address and the first that is not. */
struct neighbours {
	uint64_t previous;
	uint64_t previous_entry; /* 0 if there is none */
	uint64_t next;
};

static bool search_table(const struct elf_file *file, uint64_t address, struct neighbours *out)
{
	struct table_header table;
	GElf_Shdr header;
	struct row rows[ROWS_READ_AT_ONCE];

	*out = (struct neighbours){ .next = UINT64_MAX };
	if (!elf_file_section(file, ".eh_frame_hdr", &header) ||
	    file->header.e_ident[EI_DATA] != ELFDATA2LSB ||
	    elf_file_read(file, header.sh_offset, &table, sizeof(table)) != sizeof(table) ||
	    table.count_encoding != DW_EH_PE_udata4 ||
	    table.table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
		return false;
	for (uint64_t low = 0, high = table.count; low < high;) {
		size_t count = high - low <= ARRAY_SIZE(rows) ? high - low : 1;
		uint64_t first = (low + high - count) / 2;
		uint64_t offset = header.sh_offset + sizeof(table) + first * sizeof(*rows);

		if (elf_file_read(file, offset, rows, count * sizeof(*rows)) !=
		    count * sizeof(*rows))
			break;
		size_t below =
			partition_point(i, 0, count, header.sh_addr + rows[i].function < address);

		if (below) {
			out->previous = header.sh_addr + rows[below - 1].function;
			out->previous_entry = header.sh_addr + rows[below - 1].entry;
			low = first + below;
		}
		if (below < count) {
			out->next = header.sh_addr + rows[below].function;
			high = first + below;
		}
	}
	return true;
}

uint64_t eh_frame_next_function(const struct elf_file *file, uint64_t address)
{
	struct neighbours neighbours;

	search_table(file, address, &neighbours);
	return neighbours.next;
}

static struct extent extent_of(const struct entry *entry, uint64_t entry_address)
{
	uint64_t start = entry_address + offsetof(struct entry, function) + entry->function;

	return (struct extent){ start, start + entry->size };
}

static int compare_extents(const void *left, const void *right)
{
	return compare_u64(((const struct extent *)left)->start,
			   ((const struct extent *)right)->start);
}

static void read_index(const struct elf_file *file, uint64_t section_address,
		       struct eh_frame_index *index)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	struct entry entry;

	index->is_read = true;
	if (!elf_file_read_section(file, ".eh_frame", MAX_INDEXED_SIZE, &bytes))
		return;
	for (uint64_t at = 0; at + sizeof(entry) <= bytes.size; at += 4 + (uint64_t)entry.length) {
		memcpy(&entry, bytes.data + at, sizeof(entry));
		if (entry.length >= sizeof(entry) - 4 && entry.common_entry && entry.size &&
		    !vector_push(&index->functions, extent_of(&entry, section_address + at)))
			break;
	}
	if (index->functions.count)
		qsort(index->functions.items, index->functions.count, sizeof(struct extent),
		      compare_extents);
}

static struct extent search_index(const struct eh_frame_index *index, uint64_t address)
{
	size_t low = partition_point(i, 0, index->functions.count,
				     index->functions.items[i].start <= address);

	return low ? index->functions.items[low - 1] : (struct extent){};
}

void eh_frame_index_deinit(struct eh_frame_index *index)
{
	vector_deinit(&index->functions);
	index->is_read = false;
}

bool eh_frame_find_function(const struct elf_file *file, struct eh_frame_index *index,
			    uint64_t address, struct extent *out)
{
	struct neighbours found;
	struct entry entry;
	GElf_Shdr section;

	if (!elf_file_section(file, ".eh_frame", &section))
		return false;
	if (!search_table(file, address + 1, &found)) {
		if (!index->is_read)
			read_index(file, section.sh_addr, index);
		*out = search_index(index, address);
		return address >= out->start && address < out->end;
	}
	uint64_t offset = found.previous_entry - section.sh_addr;

	if (offset >= section.sh_size ||
	    elf_file_read(file, section.sh_offset + offset, &entry, sizeof(entry)) != sizeof(entry))
		return false;
	*out = extent_of(&entry, found.previous_entry);
	return out->start == found.previous && address < out->end;
}
