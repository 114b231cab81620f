#include "target/memory.h"

#include <elf.h>
#include <string.h>

#include "bpf/abi/walker.h"
#include "common/cleanup.h"
#include "common/hash.h"

#define CACHED_PAGES 128
#define MAX_DYNAMIC_ENTRIES 256
#define MAX_CHAIN 256

struct cached_page {
	uint64_t address;
	uint8_t bytes[MEMORY_PAGE_SIZE];
};

void memory_start_caching(struct memory *memory)
{
	if (!memory->pages)
		memory->pages = malloc(CACHED_PAGES * sizeof(*memory->pages));
	for (size_t i = 0; memory->pages && i < CACHED_PAGES; i++)
		memory->pages[i].address = 0;
}

void memory_stop_caching(struct memory *memory)
{
	free(take(memory->pages));
}

static bool is_in_slow_mapping(struct target *target, uint64_t address)
{
	struct root *root = target_root(target) ?: roots_own(&target->targets->roots);
	u64_vector *ranges = &target->slow_ranges;

	if (target->slow_ranges_round != target->memory_round) {
		CLEANUP(procfs_maps_close)
		struct procfs_maps maps = procfs_maps_open(target->memory_tid, false);
		dev_t local_device = 0;

		if (!maps.file || !root)
			return true;
		ranges->count = 0;
		for (struct procfs_mapping line; procfs_maps_next(&maps, &line);) {
			if (!line.inode || line.device == local_device)
				continue;
			if (root_has_local_device(root, line.device))
				local_device = line.device;
			else if (!vector_push(ranges, line.start) || !vector_push(ranges, line.end))
				return true;
		}
		target->slow_ranges_round = target->memory_round;
	}
	for (size_t i = 0; i < ranges->count; i += 2) {
		if (address >= ranges->items[i] && address < ranges->items[i + 1])
			return true;
	}
	return false;
}

/* Reading a page that is not in memory waits for the file system behind it. */
static bool could_block(const struct memory *memory, uint64_t address, size_t size)
{
	struct target *target = memory->target;
	const uint64_t present_or_swapped = UINT64_C(3) << 62;
	uint64_t page_size = sysconf(_SC_PAGESIZE);
	uint64_t entry;

	for (uint64_t page = address / page_size; page * page_size < address + size; page++) {
		bool is_at_hand = pread(target->page_map_fd, &entry, sizeof(entry),
					page * sizeof(entry)) == sizeof(entry) &&
				  entry & present_or_swapped;

		if (!is_at_hand &&
		    (memory->wants_only_used_pages || is_in_slow_mapping(target, page * page_size)))
			return true;
	}
	return false;
}

static bool read_directly(struct memory *memory, uint64_t address, void *out, size_t size)
{
	struct target *target = memory->target;

	memory->cost += 1 + size / MEMORY_PAGE_SIZE;
	return !memory_is_over_limit(memory) && address >= MEMORY_PAGE_SIZE &&
	       address <= INT64_MAX && !target_open_memory(target) &&
	       !could_block(memory, address, size) &&
	       pread(target->memory_fd, out, size, address) == (ssize_t)size;
}

static bool read_cached(struct memory *memory, uint64_t address, uint8_t *out, size_t size)
{
	while (size) {
		size_t offset = address % MEMORY_PAGE_SIZE;
		size_t part = min_u64(size, MEMORY_PAGE_SIZE - offset);
		uint64_t start = address - offset;
		struct cached_page *page = &memory->pages[hash_combine(0, start) % CACHED_PAGES];

		if (page->address != start || !start) {
			page->address = 0;
			if (!read_directly(memory, start, page->bytes, MEMORY_PAGE_SIZE))
				return false;
			page->address = start;
		}
		out = mempcpy(out, page->bytes + offset, part);
		address += part;
		size -= part;
	}
	return true;
}

struct cursor memory_find_kept(const struct memory *memory, uint64_t address)
{
	struct cursor longest = {};

	for (struct cursor blocks = memory->kept; cursor_remaining(&blocks);) {
		struct kept_block block;

		cursor_copy(&blocks, &block, sizeof(block));
		const uint8_t *bytes = cursor_bytes(&blocks, block.size);
		uint64_t offset = address - block.address;

		if (bytes && offset < block.size && block.size - offset > longest.size)
			longest = cursor_over(bytes + offset, block.size - offset);
		cursor_bytes(&blocks, -block.size % sizeof(uint64_t));
	}
	return longest;
}

bool memory_read(struct memory *memory, uint64_t address, void *out, size_t size)
{
	struct cursor kept = memory_find_kept(memory, address);

	if (kept.data && size <= kept.size) {
		memcpy(out, kept.data, size);
		return true;
	}
	if (memory->pages ? read_cached(memory, address, out, size)
			  : read_directly(memory, address, out, size))
		return true;
	memset(out, 0, size);
	memory->failed = true;
	return false;
}

bool memory_string(struct memory *memory, uint64_t address, size_t limit, struct buffer *out)
{
	char piece[128];

	for (size_t total = 0; total <= limit;) {
		size_t size = min_u64(sizeof(piece), MEMORY_PAGE_SIZE - address % MEMORY_PAGE_SIZE);

		size = min_u64(size, memory_find_kept(memory, address).size ?: size);
		if (!memory_read(memory, address, piece, size))
			return false;

		size_t length = strnlen(piece, size);

		buffer_printf(out, "%.*s", (int)length, piece);
		if (length < size)
			return true;
		address += size;
		total += size;
	}
	memory->failed = true;
	return false;
}

bool memory_string_equals(struct memory *memory, uint64_t address, const char *text)
{
	char copy[64];
	size_t size = strlen(text) + 1;

	return size <= sizeof(copy) && memory_read(memory, address, copy, size) &&
	       memcmp(copy, text, size) == 0;
}

struct dynamic_tables {
	uint64_t bias;
	uint64_t symbols;
	uint64_t strings;
	uint64_t gnu_hash;
	uint64_t hash;
};

static bool find_tables(struct memory *memory, uint64_t base, struct dynamic_tables *tables)
{
	uint64_t dynamic = 0;
	Elf64_Ehdr header;

	if (!memory_read(memory, base, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
		return false;
	for (size_t i = 0; i < min_u64(header.e_phnum, MAX_DYNAMIC_ENTRIES); i++) {
		Elf64_Phdr segment;

		memory_read(memory, base + header.e_phoff + i * sizeof(segment), &segment,
			    sizeof(segment));
		if (segment.p_type == PT_LOAD && segment.p_offset == 0)
			tables->bias = base - segment.p_vaddr;
		if (segment.p_type == PT_DYNAMIC)
			dynamic = segment.p_vaddr;
	}
	for (size_t i = 0; dynamic && i < MAX_DYNAMIC_ENTRIES; i++) {
		Elf64_Dyn entry;

		memory_read(memory, tables->bias + dynamic + i * sizeof(entry), &entry,
			    sizeof(entry));
		/* glibc relocates these in place, and musl does not. */
		uint64_t address = entry.d_un.d_ptr + (entry.d_un.d_ptr < base ? tables->bias : 0);

		if (entry.d_tag == DT_NULL)
			break;
		if (entry.d_tag == DT_SYMTAB)
			tables->symbols = address;
		else if (entry.d_tag == DT_STRTAB)
			tables->strings = address;
		else if (entry.d_tag == DT_GNU_HASH)
			tables->gnu_hash = address;
		else if (entry.d_tag == DT_HASH)
			tables->hash = address;
	}
	return tables->symbols && tables->strings;
}

static uint64_t match_symbol(struct memory *memory, const struct dynamic_tables *tables,
			     uint64_t index, const char *name)
{
	Elf64_Sym symbol;

	memory_read(memory, tables->symbols + index * sizeof(symbol), &symbol, sizeof(symbol));
	if (symbol.st_shndx == SHN_UNDEF ||
	    !memory_string_equals(memory, tables->strings + symbol.st_name, name))
		return 0;
	return tables->bias + symbol.st_value;
}

static uint64_t search_gnu_hash(struct memory *memory, const struct dynamic_tables *tables,
				const char *name)
{
	struct {
		uint32_t buckets, first_symbol, bloom_words, bloom_shift;
	} header;
	uint32_t hash = 5381;

	for (const char *at = name; *at; at++)
		hash = hash * 33 + (uint8_t)*at;
	if (!memory_read(memory, tables->gnu_hash, &header, sizeof(header)) || !header.buckets)
		return 0;

	uint64_t buckets = tables->gnu_hash + sizeof(header) + header.bloom_words * UINT64_C(8);
	uint64_t chains = buckets + header.buckets * UINT64_C(4);
	uint64_t first = memory_u32(memory, buckets + hash % header.buckets * UINT64_C(4));

	for (uint64_t index = first; first && index < first + MAX_CHAIN; index++) {
		uint64_t address = match_symbol(memory, tables, index, name);

		if (address || memory_u32(memory, chains + (index - header.first_symbol) * 4) & 1)
			return address;
	}
	return 0;
}

static uint64_t search_hash(struct memory *memory, const struct dynamic_tables *tables,
			    const char *name)
{
	uint64_t bucket_count = memory_u32(memory, tables->hash);
	uint64_t buckets = tables->hash + 8;
	uint32_t hash = 0;

	for (const char *at = name; *at; at++) {
		hash = (hash << 4) + (uint8_t)*at;
		hash = (hash ^ ((hash & 0xf0000000) >> 24)) & 0x0fffffff;
	}

	uint64_t index = bucket_count ? memory_u32(memory, buckets + hash % bucket_count * 4) : 0;

	for (int i = 0; index && i < MAX_CHAIN; i++) {
		uint64_t address = match_symbol(memory, tables, index, name);

		if (address)
			return address;
		index = memory_u32(memory, buckets + (bucket_count + index) * 4);
	}
	return 0;
}

uint64_t memory_symbol(struct memory *memory, uint64_t base, const char *name)
{
	struct dynamic_tables tables = {};

	if (!find_tables(memory, base, &tables))
		return 0;
	return tables.gnu_hash ? search_gnu_hash(memory, &tables, name)
			       : search_hash(memory, &tables, name);
}
