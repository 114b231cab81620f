#include "events/trace/markers.h"

#include <ctype.h>

#include "bpf/abi/sampler.h"
#include "common/text.h"

#define LARGEST_NOTES (16 << 20)
#define NOTE_TYPE 3

#ifdef __aarch64__

/* Its place in struct pt_regs, or -1. */
static int word_of(const char *name)
{
	if (strcmp(name, "sp") == 0)
		return REGISTER_SP;
	return strchr("xw", *name) && isdigit((unsigned char)name[1])
		       ? (int)(strtoul(name + 1, NULL, 10) % 32)
		       : -1;
}

/* "x0", "[sp, 16]" or "5". */
static bool parse_operand(const char *text, struct trace_argument *argument)
{
	char name[8];
	int length = 0;
	char *end;

	argument->kind = *text == '['                    ? ARGUMENT_MEMORY
			 : isalpha((unsigned char)*text) ? ARGUMENT_REGISTER
							 : ARGUMENT_CONSTANT;
	if (argument->kind != ARGUMENT_CONSTANT &&
	    (sscanf(text + (*text == '['), "%7[a-z0-9]%n", name, &length) != 1 ||
	     word_of(name) < 0))
		return false;
	argument->word = length ? word_of(name) : 0;
	text += length + (*text == '[');
	argument->value = strtoll(text + strspn(text, ", #"), &end, 0);
	return strcmp(end, argument->kind == ARGUMENT_MEMORY ? "]" : "") == 0;
}

#else

/* Its place in struct pt_regs, or -1. */
static int word_of(const char *name)
{
	static const char *const names[] = { "rax eax ax al",  "rdx edx dx dl",  "rcx ecx cx cl",
					     "rbx ebx bx bl",  "rsi esi si sil", "rdi edi di dil",
					     "rbp ebp bp bpl", "rsp esp sp spl" };
	static const uint8_t words[] = { REGISTERS_BY_DWARF_NUMBER };
	unsigned long number = *name == 'r' ? strtoul(name + 1, NULL, 10) : 0;

	if (number >= 8 && number <= 15)
		return words[number];
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *found = strstr(names[i], name);

		if (found && strlen(name) > 1)
			return words[i];
	}
	return -1;
}

/* "%edi", "-8(%rbp)" or "$5". */
static bool parse_operand(const char *text, struct trace_argument *argument)
{
	char name[8];
	int length = 0;
	char *rest;

	argument->kind = *text == '$'   ? ARGUMENT_CONSTANT
			 : *text == '%' ? ARGUMENT_REGISTER
					: ARGUMENT_MEMORY;
	argument->value = strtoll(text + (*text == '$'), &rest, 0);
	if (argument->kind == ARGUMENT_CONSTANT)
		return !*rest;
	if (sscanf(rest, *text == '%' ? "%%%7[a-z0-9]%n" : "(%%%7[a-z0-9])%n", name, &length) !=
		    1 ||
	    !length || rest[length] || word_of(name) < 0)
		return false;
	argument->word = word_of(name);
	return true;
}

#endif

/* Each is SIZE@OPERAND, as the assembler spells it. Only brackets hold spaces. */
static void parse_arguments(const char *text, struct marker *marker)
{
	for (size_t i = 0; i < TRACE_ARGUMENTS && *(text += strspn(text, " ")); i++) {
		size_t length = strcspn(text, " [");
		char word[64];
		char *operand;

		length += text[length] == '[' ? strcspn(text + length, "]") : 0;
		length += text[length] == ']';
		snprintf(word, sizeof(word), "%.*s", (int)min_u64(length, sizeof(word)), text);
		text += length;
		long size = strtol(word, &operand, 10);

		if (*operand != '@' || !size || size < -8 || size > 8 ||
		    !parse_operand(operand + 1, &marker->arguments[i])) {
			marker->arguments[i] =
				(struct trace_argument){ .kind = ARGUMENT_CONSTANT, .size = 8 };
			continue;
		}
		marker->arguments[i].size = (int8_t)size;
		marker->known |= 1U << i;
	}
}

/* elf_file_offset() knows only the segments that hold code. */
static uint64_t offset_of_data(const struct elf_file *file, uint64_t address)
{
	GElf_Phdr segment;

	for (int i = 0; address && gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
			return address - segment.p_vaddr + segment.p_offset;
	}
	return 0;
}

static struct error *visit_note(const struct elf_file *file, struct cursor note,
				marker_visitor *visit, void *context)
{
	char name[256];
	struct marker marker = { name };
	uint64_t address = cursor_u64(&note);
	uint64_t base = cursor_u64(&note);
	uint64_t semaphore = cursor_u64(&note);
	const char *provider = cursor_string(&note);
	GElf_Shdr header;
	/* Prelinking moves the code and this section, but leaves the notes as they were. */
	uint64_t shift =
		elf_file_section(file, ".stapsdt.base", &header) ? header.sh_addr - base : 0;

	snprintf(name, sizeof(name), "%s:%s", provider, cursor_string(&note));
	parse_arguments(cursor_string(&note), &marker);
	marker.semaphore = semaphore ? offset_of_data(file, semaphore + shift) : 0;
	return !note.failed && elf_file_offset(file, address + shift, &marker.offset)
		       ? visit(&marker, context)
		       : NULL;
}

struct error *markers_visit(const struct elf_file *file, marker_visitor *visit, void *context)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};

	if (!elf_file_read_section(file, ".note.stapsdt", LARGEST_NOTES, &bytes))
		return NULL;
	for (struct cursor notes = cursor_over(bytes.data, bytes.size); cursor_remaining(&notes);) {
		uint32_t name_size = cursor_u32(&notes);
		uint32_t size = cursor_u32(&notes);
		uint32_t type = cursor_u32(&notes);

		cursor_bytes(&notes, align_up(name_size, 4));
		struct cursor note = cursor_slice(&notes, align_up(size, 4));

		if (type == NOTE_TYPE)
			TRY(visit_note(file, note, visit, context));
	}
	return NULL;
}
