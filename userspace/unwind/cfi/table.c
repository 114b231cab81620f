/* Finds and parses CIEs and FDEs. */
#include <dwarf.h>
#include <stdlib.h>

#include "unwind/cfi/cfi.h"

/* The only form of search table that linkers write: pairs of 32-bit offsets from the header. */
#define SEARCH_ENCODING (DW_EH_PE_datarel | DW_EH_PE_sdata4)
#define SEARCH_ENTRY_SIZE 8
#define LONGEST_LENGTH_FIELD 12
#define LONGEST_HEADER 24
/* These bound the steps that cannot be interrupted. What lies past them has no CFI. */
#define LARGEST_CIE 1024
#define LARGEST_FDE (1 << 20)
#define LARGEST_INDEXED (64 << 20)

static uint64_t read_encoded(struct cursor *cursor, uint8_t encoding)
{
	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return cursor_u64(cursor);
	case DW_EH_PE_uleb128:
		return cursor_uleb128(cursor);
	case DW_EH_PE_sleb128:
		return cursor_sleb128(cursor);
	case DW_EH_PE_udata2:
		return cursor_u16(cursor);
	case DW_EH_PE_sdata2:
		return (int16_t)cursor_u16(cursor);
	case DW_EH_PE_udata4:
		return cursor_u32(cursor);
	case DW_EH_PE_sdata4:
		return (int32_t)cursor_u32(cursor);
	default:
		cursor->failed = true;
		return 0;
	}
}

uint64_t cfi_read_pointer(struct cursor *cursor, uint8_t encoding,
			  const struct cfi_section *section)
{
	uint64_t position = (uintptr_t)cursor->data - (uintptr_t)section->data + cursor->position;
	uint64_t value = read_encoded(cursor, encoding);

	if ((encoding & 0x70) == DW_EH_PE_pcrel)
		return section->address + position + value;
	if ((encoding & 0x70) == DW_EH_PE_datarel)
		return section->address + value;
	if (encoding & 0x70)
		cursor->failed = true;
	return value;
}

struct entry {
	struct cursor body; /* what follows the id */
	bool is_cie;
	uint64_t cie_position;
	uint64_t next_position;
};

static bool read_entry(const struct cfi_table *table, uint64_t position, struct entry *entry)
{
	struct cursor cursor = cursor_over(table->frames.data, table->frames.size);

	cursor_seek(&cursor, position);
	lazy_bytes_fetch(table->frames.source, position, LONGEST_LENGTH_FIELD);

	uint64_t size = cursor_u32(&cursor);
	bool is_wide = size == UINT32_MAX;

	if (is_wide)
		size = cursor_u64(&cursor);

	uint64_t id_position = cursor.position;

	entry->body = cursor_slice(&cursor, size);
	entry->next_position = cursor.position;
	if (size > LARGEST_FDE ||
	    !lazy_bytes_fetch(table->frames.source, id_position, entry->body.size))
		entry->body = (struct cursor){ .failed = true };

	uint64_t id = is_wide ? cursor_u64(&entry->body) : cursor_u32(&entry->body);

	if (table->is_debug_frame) {
		entry->is_cie = id == (is_wide ? UINT64_MAX : UINT32_MAX);
		entry->cie_position = id;
	} else {
		entry->is_cie = id == 0;
		entry->cie_position = id_position - id;
	}
	/* An empty entry ends .eh_frame, but is only padding in .debug_frame. */
	return !cursor.failed && (size || table->is_debug_frame);
}

static bool read_augmentation(const char *letters, struct cursor *cie, struct cfi_function *out)
{
	if (letters[0] != 'z')
		return !letters[0];

	struct cursor data = cursor_slice(cie, cursor_uleb128(cie));

	out->has_augmentation_data = true;
	while (*++letters) {
		if (*letters == 'R')
			out->pointer_encoding = cursor_u8(&data);
		else if (*letters == 'S')
			out->is_signal_frame = true;
		else if (*letters == 'L')
			cursor_u8(&data);
		else if (*letters == 'P')
			read_encoded(&data, cursor_u8(&data));
	}
	return !data.failed;
}

static bool read_cie(const struct cfi_table *table, uint64_t position, struct cfi_function *out)
{
	struct entry entry;

	if (!read_entry(table, position, &entry) || !entry.is_cie || entry.body.size > LARGEST_CIE)
		return false;

	struct cursor *cie = &entry.body;
	uint8_t version = cursor_u8(cie);
	const char *augmentation = cursor_string(cie);

	if (version < 1 || version > 4)
		return false;
	if (version == 4 && cursor_u16(cie) != 8) /* 8-byte addresses and no segments */
		return false;
	*out = (struct cfi_function){ .table = table };
	out->code_alignment = cursor_uleb128(cie);
	out->data_alignment = cursor_sleb128(cie);
	out->return_column = version == 1 ? cursor_u8(cie) : cursor_uleb128(cie);
	if (!read_augmentation(augmentation, cie, out))
		return false;
	out->initial_instructions = *cie;
	return !cie->failed && out->return_column < DWARF_REGISTERS;
}

static bool read_fde(const struct cfi_table *table, uint64_t position, struct cfi_function *out)
{
	struct entry entry;

	if (!read_entry(table, position, &entry) || entry.is_cie ||
	    !read_cie(table, entry.cie_position, out))
		return false;

	struct cursor *fde = &entry.body;

	out->start = cfi_read_pointer(fde, out->pointer_encoding, &table->frames);
	out->end = out->start + read_encoded(fde, out->pointer_encoding);
	if (out->has_augmentation_data)
		cursor_bytes(fde, cursor_uleb128(fde));
	out->instructions = *fde;
	return !fde->failed && out->start < out->end;
}

static struct cursor open_header(const struct cfi_section *header)
{
	lazy_bytes_fetch(header->source, 0, LONGEST_HEADER);
	return cursor_over(header->data, header->size);
}

uint64_t cfi_header_frames_address(struct cfi_section header)
{
	struct cursor cursor = open_header(&header);
	uint8_t version = cursor_u8(&cursor);
	uint8_t encoding = cursor_u8(&cursor);

	cursor_u16(&cursor);

	uint64_t address = cfi_read_pointer(&cursor, encoding, &header);

	return version == 1 && !cursor.failed ? address : 0;
}

static bool use_search_table(struct cfi_table *table, struct cfi_section header)
{
	struct cursor cursor = open_header(&header);
	uint8_t version = cursor_u8(&cursor);
	uint8_t address_encoding = cursor_u8(&cursor);
	uint8_t count_encoding = cursor_u8(&cursor);
	uint8_t entry_encoding = cursor_u8(&cursor);

	read_encoded(&cursor, address_encoding);

	uint64_t count = read_encoded(&cursor, count_encoding);
	const uint8_t *entries = cursor_array(&cursor, count, SEARCH_ENTRY_SIZE);

	if (!entries || !count || version != 1 || entry_encoding != SEARCH_ENCODING)
		return false;
	table->header = header;
	table->search_position = entries - header.data;
	table->count = count;
	return true;
}

static int compare_starts(const void *a, const void *b)
{
	return compare_u64(((const struct cfi_index_entry *)a)->start,
			   ((const struct cfi_index_entry *)b)->start);
}

static bool build_index(struct cfi_table *table)
{
	struct cfi_function function;
	struct entry entry;

	for (uint64_t at = 0; at < LARGEST_INDEXED && read_entry(table, at, &entry);
	     at = entry.next_position) {
		/* Linkers leave the FDEs of discarded functions at address 0. */
		if (read_fde(table, at, &function) && function.start &&
		    !vector_push(&table->index, (struct cfi_index_entry){ function.start, at }))
			return false;
	}
	table->count = table->index.count;
	if (table->count)
		qsort(table->index.items, table->count, sizeof(*table->index.items),
		      compare_starts);
	return true;
}

bool cfi_table_init(struct cfi_table *table, struct cfi_section frames, struct cfi_section header,
		    bool is_debug_frame)
{
	*table = (struct cfi_table){ .frames = frames, .is_debug_frame = is_debug_frame };
	return use_search_table(table, header) || build_index(table);
}

void cfi_table_deinit(struct cfi_table *table)
{
	vector_deinit(&table->index);
	*table = (struct cfi_table){};
}

static struct cfi_index_entry entry_of_rank(const struct cfi_table *table, size_t rank)
{
	int32_t offsets[2];

	if (!table->header.data)
		return table->index.items[rank];

	size_t position = table->search_position + rank * SEARCH_ENTRY_SIZE;

	lazy_bytes_fetch(table->header.source, position, sizeof(offsets));
	memcpy(offsets, table->header.data + position, sizeof(offsets));
	return (struct cfi_index_entry){
		.start = table->header.address + offsets[0],
		.position = table->header.address + offsets[1] - table->frames.address,
	};
}

bool cfi_table_get(const struct cfi_table *table, size_t rank, struct cfi_function *out)
{
	return rank < table->count && read_fde(table, entry_of_rank(table, rank).position, out);
}

bool cfi_table_find(const struct cfi_table *table, uint64_t address, struct cfi_function *out,
		    uint64_t *gap_start, uint64_t *gap_end)
{
	size_t above =
		partition_point(i, 0, table->count, entry_of_rank(table, i).start <= address);

	/* An empty FDE may share its address with the real one. */
	for (size_t back = 1; back <= 2 && back <= above; back++) {
		if (!cfi_table_get(table, above - back, out) || out->start > address)
			continue;
		if (address < out->end)
			return true;
		*gap_start = max_u64(*gap_start, out->end);
		break;
	}
	if (above < table->count)
		*gap_end = min_u64(*gap_end, entry_of_rank(table, above).start);
	return false;
}
