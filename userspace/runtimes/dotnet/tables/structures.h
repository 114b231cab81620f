/* The offsets and flags of CoreCLR's structures that are the same in .NET 8, 9 and 10. */
#pragma once

#include <stdint.h>

/* The map of code ranges has five levels of 256 pointers, and then lists of fragments. */
#define RANGE_MAP_TOP_SHIFT 49
#define RANGE_MAP_LAST_SHIFT 17
#define RANGE_MAP_LEVEL_BITS 8
#define RANGE_MAP_INDEX_MASK 0xff
#define POINTS_TO_COLLECTIBLE 1 /* the low bit of those pointers */
#define MAX_FRAGMENTS 64

struct range_fragment {
	uint64_t next;
	uint64_t start;
	uint64_t end;
	uint64_t section;
};

struct range_section {
	uint64_t start;
	uint64_t end;
	uint32_t flags;
	uint64_t manager;
	uint64_t module; /* if it is a ReadyToRun image */
	uint64_t heap;
};

enum range_section_flag {
	SECTION_IS_COLLECTIBLE = 1 << 0,
	SECTION_IS_CODE_HEAP = 1 << 1,
	SECTION_IS_STUBS = 1 << 2,
};

/*
 * A code heap's map has a word for each 256 bytes, and in it a nibble for each 32, the first of
 * them highest. A nibble of 1 to 8 marks the start of a method. From .NET 10 on, a word in the
 * middle of a method holds the offset of its start instead, with 9 to 12 as its last nibble.
 */
struct heap_map {
	uint64_t base;
	uint64_t words;
};

#define HEAP_MAP_OFFSET 32
#define HEAP_MAP_WORD_SHIFT 8
#define HEAP_MAP_NIBBLE_SHIFT 5
#define HEAP_MAP_FIRST_OFFSET_NIBBLE 9
#define CODE_ALIGNMENT 4

/* The word before a method's code points to this. For a block of stubs, it is a small number. */
struct code_header {
	uint64_t debug_info;
	uint64_t exception_info;
	uint64_t collector_info;
	uint64_t method;
	uint32_t function_count; /* its body and its funclets, whose entries follow */
};

#define CODE_HEADER_FUNCTIONS 36
#define LAST_STUB_KIND 0xf

/* A MethodDesc starts with this. */
struct method_head {
	uint16_t flags_and_row;
	uint8_t chunk_index;
	uint8_t more_flags;
	uint16_t slot;
	uint16_t flags;
};

#define METHOD_ROW_BITS 12
#define METHOD_ROW_MASK 0xfff
#define METHOD_KIND_MASK 7
#define METHOD_KIND_DYNAMIC 7
#define METHOD_ALIGNMENT 8

/* This follows a dynamic method's plain MethodDesc. */
struct dynamic_method {
	uint64_t signature;
	uint32_t signature_size;
	uint32_t flags;
	uint64_t name;
};

/* This comes before each run of MethodDescs. */
struct method_chunk {
	uint64_t type;
	uint64_t next;
	uint8_t size;
	uint8_t count;
	uint16_t flags_and_row;
};

static inline uint64_t chunk_of(uint64_t method, const struct method_head *head)
{
	return method - (uint64_t)head->chunk_index * METHOD_ALIGNMENT -
	       sizeof(struct method_chunk);
}

/* A MethodTable. */
struct loaded_type {
	uint32_t flags;
	uint32_t base_size;
	uint32_t flags_and_row;
	uint16_t virtual_count;
	uint16_t interface_count;
	uint64_t parent;
	uint64_t module; /* in .NET 8, the one that loaded it */
	uint64_t auxiliary;
	uint64_t class_or_canonical;
	uint64_t dictionaries_or_element;
};

#define AUXILIARY_LOADER_MODULE 8 /* from .NET 9 on */
