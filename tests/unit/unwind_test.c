/* Rules for real files against libdw and against their own CFI, and walks of made-up stacks. */
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>

#include "pipeline/unwind.h"
#include "tests/unit/unit.h"
#include "unwind/analysis/analysis.h"
#include "unwind/rules.h"

#define PID 100
#define BASE UINT64_C(0x5500000000)
#define STACK UINT64_C(0x7f00000000)
#define ARM64_LIBC "/usr/aarch64-linux-gnu/lib/libc.so.6"

/* A process with one file mapped whole at BASE, and the last sample that was unwound in it. */
struct fixture {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct unwinder *unwinder;
	struct sink *stage;
	struct stream_info info;
	struct code_view view;
	int fd;
	Elf *elf;
	GElf_Phdr text;
	struct sample sample;
};

static struct error *keep_sample(struct sink *sink, struct event *event)
{
	container_of(sink, struct fixture, sink)->sample = event->sample;
	return NULL;
}

static struct error *fixture_init(struct fixture *fixture, enum arch arch, const char *path,
				  uint32_t max_stack)
{
	static const struct sink_operations operations = { .consume = keep_sample };
	struct mapping_info mapping = { .start = BASE, .size = 1 << 20, .path = "//anon" };
	struct stat status;

	*fixture = (struct fixture){ .sink = { &operations }, .info.arch = arch, .fd = -1 };
	TRY(symbolizer_create(&(struct symbolizer_options){}, &fixture->symbolizer));
	TRY(unwinder_create(fixture->symbolizer, &fixture->unwinder));
	TRY(unwinder_stage_create(fixture->unwinder, max_stack, &fixture->sink, &fixture->stage));
	TRY(sink_begin(fixture->stage, &fixture->info));
	fixture->view = (struct code_view){ fixture->symbolizer, architecture_for(arch), PID, 2 };
	if (path) {
		fixture->fd = open(path, O_RDONLY);
		if (fixture->fd < 0 || fstat(fixture->fd, &status) != 0)
			return error_create("cannot open %s", path);
		mapping.path = path;
		mapping.size = align_up(status.st_size, UNWIND_PAGE_SIZE);
		elf_version(EV_CURRENT);
		fixture->elf = elf_begin(fixture->fd, ELF_C_READ, NULL);
		for (int i = 0; gelf_getphdr(fixture->elf, i, &fixture->text); i++) {
			if (fixture->text.p_type == PT_LOAD && (fixture->text.p_flags & PF_X))
				break;
		}
	}
	return symbolizer_map(fixture->symbolizer, PID, 1, &mapping);
}

static void fixture_deinit(struct fixture *fixture)
{
	sink_destroy(fixture->stage);
	unwinder_destroy(fixture->unwinder);
	symbolizer_destroy(fixture->symbolizer);
	elf_end(fixture->elf);
	close_pointer(&fixture->fd);
}

#define FIXTURE(name, ...)                                                                         \
	CLEANUP(fixture_deinit) struct fixture name;                                               \
	REQUIRE_OK(fixture_init(&(name), __VA_ARGS__))

static const char *host_libc(void)
{
	Dl_info info = {};

	dladdr(dlsym(RTLD_NEXT, "gnu_get_libc_version"), &info);
	return info.dli_fname;
}

/* Whether libdw finds a register where the rule does: at an offset from the CFA, or unsaved. */
static bool libdw_has_slot(Dwarf_Frame *frame, int number, bool is_saved, int32_t offset)
{
	Dwarf_Op storage[3];
	Dwarf_Op *operations;
	size_t count;

	if (dwarf_frame_register(frame, number, storage, &operations, &count) != 0)
		return false;
	if (!is_saved)
		return count == 0;
	return count == 2 && operations[0].atom == DW_OP_call_frame_cfa &&
	       (int64_t)operations[1].number == offset;
}

static bool libdw_agrees(const struct architecture *architecture, Dwarf_Frame *frame,
			 const struct unwind_rule *rule)
{
	int return_column = dwarf_frame_info(frame, NULL, NULL, NULL);
	Dwarf_Op *cfa;
	size_t count;

	return dwarf_frame_cfa(frame, &cfa, &count) == 0 && count == 1 &&
	       cfa->number ==
		       (rule->kind == UNWIND_RULE_SP ? architecture->sp : architecture->fp) &&
	       (int64_t)cfa->number2 == rule->cfa_offset &&
	       libdw_has_slot(frame, architecture->fp, rule->flags & UNWIND_FP_SAVED,
			      rule->fp_offset) &&
	       libdw_has_slot(frame, return_column, !(rule->flags & UNWIND_RETURN_IN_LINK),
			      rule->return_offset);
}

static void compare_with_libdw(enum arch arch, const char *path)
{
	FIXTURE(fixture, arch, path, 1);
	CLEANUP(vector_deinit) unwind_row_vector rows = {};
	Dwarf_CFI *cfi = dwarf_getcfi_elf(fixture.elf);
	size_t agreed = 0;
	size_t others = 0;
	size_t differed = 0;

	for (uint64_t page = fixture.text.p_offset & -UNWIND_PAGE_SIZE;
	     page < fixture.text.p_offset + fixture.text.p_filesz; page += UNWIND_PAGE_SIZE) {
		REQUIRE_OK(unwinder_page_rows(fixture.unwinder, PID, 2, BASE + page, 0, &rows));
		for (size_t i = 0; i < 2 * rows.count; i++) {
			const struct unwind_row *row = &rows.items[i / 2];
			uint64_t offset = page + (i % 2 ? row->last : row->first);
			struct unwind_rule alone =
				unwinder_rule(fixture.unwinder, PID, 2, BASE + offset);
			cleanup_free Dwarf_Frame *frame = NULL;
			Dwarf_Op *cfa;
			size_t count;

			differed += memcmp(&alone, &row->rule, sizeof(alone)) != 0;
			if (dwarf_cfi_addrframe(
				    cfi, offset - fixture.text.p_offset + fixture.text.p_vaddr,
				    &frame) != 0)
				continue;
			if (row->rule.kind > UNWIND_RULE_FP ||
			    dwarf_frame_cfa(frame, &cfa, &count) != 0 || count != 1)
				others++;
			else if (libdw_agrees(fixture.view.architecture, frame, &row->rule))
				agreed++;
			else
				differed++;
		}
	}
	dwarf_cfi_end(cfi);
	CU_ASSERT_EQUAL(differed, 0);
	CU_ASSERT(agreed > 10000 && others < agreed / 50);
}

TEST(rules_for_libc_are_those_of_libdw)
{
	compare_with_libdw(ARCH_HOST, host_libc());
	if (access(ARM64_LIBC, R_OK) == 0)
		compare_with_libdw(ARCH_ARM64, ARM64_LIBC);
}

/* Two rules can both be right and yet count from different registers. */
static bool contradicts(const struct unwind_rule *a, const struct unwind_rule *b)
{
	return (a->kind == b->kind && a->cfa_offset != b->cfa_offset) ||
	       (!((a->flags | b->flags) & UNWIND_RETURN_IN_LINK) &&
		a->return_offset != b->return_offset) ||
	       ((a->flags & b->flags & UNWIND_FP_SAVED) && a->fp_offset != b->fp_offset);
}

static void compare_analysis_with_cfi(enum arch arch, const char *path)
{
	FIXTURE(fixture, arch, path, 1);
	const struct code_view *view = &fixture.view;
	uint64_t at = BASE + fixture.text.p_offset;
	uint64_t end = at + fixture.text.p_filesz / 3;
	struct native_place place;
	size_t right = 0;
	size_t wrong = 0;

	for (; at < end && native_locate(view, view_mapping(view, at), at, &place);
	     at = place.end) {
		CLEANUP(span_list_deinit) struct span_list list = { .end = place.end - at };

		/* The cold part of a function starts inside its frame. */
		if (!place.has_function || place.start != at ||
		    unwinder_rule(fixture.unwinder, PID, 2, at).cfa_offset !=
			    architecture_call_size(view->architecture))
			continue;
		REQUIRE(jit_analyze(view, at, list.end, CODE_FRAME_ANALYZE, &list));
		vector_for_each(span, &list.spans) {
			struct unwind_rule truth =
				unwinder_rule(fixture.unwinder, PID, 2, at + span->start);
			struct instruction first = {};
			uint8_t bytes[16] = {};

			view_read(view, at + span->start, bytes, sizeof(bytes));
			view->architecture->decode(bytes, sizeof(bytes), &first);
			if (truth.kind <= UNWIND_RULE_FP && !first.is_padding)
				*(contradicts(&truth, &span->rule) ? &wrong : &right) +=
					span->end - span->start;
		}
	}
	/* Some of the CFI is what is wrong: __mpn_addmul_1 pushes registers and does not say so. */
	CU_ASSERT(right > 100000 && wrong < right / 200);
}

TEST(analysis_of_libc_agrees_with_its_cfi)
{
	compare_analysis_with_cfi(ARCH_HOST, host_libc());
	if (access(ARM64_LIBC, R_OK) == 0)
		compare_analysis_with_cfi(ARCH_ARM64, ARM64_LIBC);
}

/* A CIE, and an FDE for `sub rsp, 8; call rcx; add rsp, 8; ret`, as CPython writes them. */
static const uint8_t trampoline_cfi[] = {
	0x14, 0, 0,    0, 0, 0,    0,    0,  1,    'z',  'R',  0, 1, 0x78, 16,   1,    0x1b, 0x0c,
	7,    8, 0x90, 1, 0, 0,    0x14, 0,  0,    0,    0x1c, 0, 0, 0,    0xd0, 0xff, 0xff, 0xff,
	11,   0, 0,    0, 0, 0x44, 0x0e, 16, 0x46, 0x0e, 8,    0, 0, 0,    0,    0,
};

static struct error *load_code(struct fixture *fixture, struct code_info code)
{

	code.name = "method";
	return symbolizer_load_code(fixture->symbolizer, PID, 1, &code);
}

TEST(announced_unwind_records_give_rules)
{
	FIXTURE(fixture, ARCH_X86_64, NULL, 1);
	REQUIRE_OK(load_code(&fixture, (struct code_info){ .start = BASE,
							   .size = 11,
							   .unwind_data = trampoline_cfi,
							   .unwind_size = sizeof(trampoline_cfi),
							   .unwind_header_size = 4 }));
	for (int i = 0; i < 11; i++) {
		struct unwind_rule rule = unwinder_rule(fixture.unwinder, PID, 2, BASE + i);

		CU_ASSERT_EQUAL(rule.kind, UNWIND_RULE_SP);
		CU_ASSERT_EQUAL(rule.cfa_offset, i >= 4 && i < 10 ? 16 : 8);
	}
}

TEST(damaged_cfi_never_gives_rules_outside_its_function)
{
	const struct unwind_memory stack = { STACK, (const uint8_t[64]){}, 64, 0 };
	unsigned int seed = 1;

	for (int round = 0; round < 20000; round++) {
		CLEANUP(span_list_deinit) struct span_list list = { .end = UINT64_MAX };
		CLEANUP(cfi_table_deinit) struct cfi_table table = {};
		struct registers registers = { .values[7] = STACK, .known = UINT64_MAX };
		uint8_t bytes[sizeof(trampoline_cfi)];
		struct cfi_function function;

		memcpy(bytes, trampoline_cfi, sizeof(bytes));
		for (int i = 0; i <= round % 4; i++)
			bytes[rand_r(&seed) % sizeof(bytes)] =
				rand_r(&seed) % (round % 8 < 4 ? 256 : 24);
		REQUIRE(cfi_table_init(&table,
				       (struct cfi_section){ bytes, sizeof(bytes), BASE, NULL },
				       (struct cfi_section){}, false));
		if (!cfi_table_get(&table, 0, &function))
			continue;
		cfi_add_rules(&x86_64_architecture, &function, 0, function.start,
			      function.start + 64, &list);
		cfi_step(&x86_64_architecture, &function, function.start + 5, &stack, &registers);
		vector_for_each(span, &list.spans)
			REQUIRE(span->start >= function.start && span->end <= function.end);
	}
}

static struct error *unwind(struct fixture *fixture, struct stack_copy copy, struct sample sample)
{
	struct event event = { .kind = EVENT_SAMPLE, .pid = PID, .time = 2, .sample = sample };

	copy.registers[fixture->view.architecture->sp] = copy.start = STACK;
	copy.known_registers = UINT64_MAX;
	copy.is_interrupted = true;
	event.sample.copy = &copy;
	return sink_consume(fixture->stage, &event);
}

/* Three frames with frame pointers in unannounced code, and then a frame pointer of zero. */
static const uint64_t chain[] = { STACK + 16, BASE + 0x201, 0, BASE + 0x301 };

static struct stack_copy chain_copy(size_t size)
{
	return (struct stack_copy){ .registers = { [6] = STACK, [16] = BASE + 0x100 },
				    .bytes = (const uint8_t *)chain,
				    .size = size };
}

static struct error *set_frame_pointers(struct fixture *fixture, enum frame_pointer_use use)
{
	return symbolizer_set_traits(fixture->symbolizer, PID,
				     &(struct process_traits){ "test", use });
}

TEST(unannounced_code_follows_what_is_known_of_its_runtime)
{
	FIXTURE(fixture, ARCH_X86_64, NULL, 10);
	const struct sample *sample = &fixture.sample;

	REQUIRE_OK(unwind(&fixture, chain_copy(sizeof(chain)), (struct sample){}));
	REQUIRE(sample->depth == 3);
	CU_ASSERT(sample->addresses[0] == BASE + 0x100 && sample->addresses[2] == BASE + 0x300);
	CU_ASSERT(sample->truncation == TRUNCATION_FRAME_POINTER &&
		  sample->flags == SAMPLE_GUESSED);

	REQUIRE_OK(set_frame_pointers(&fixture, FRAME_POINTERS_KEPT));
	REQUIRE_OK(unwind(&fixture, chain_copy(sizeof(chain)), (struct sample){}));
	CU_ASSERT(sample->depth == 3 && sample->truncation != TRUNCATION_NONE && !sample->flags);

	REQUIRE_OK(set_frame_pointers(&fixture, FRAME_POINTERS_OMITTED));
	REQUIRE_OK(unwind(&fixture, chain_copy(sizeof(chain)), (struct sample){}));
	CU_ASSERT(sample->depth == 1 && sample->truncation == TRUNCATION_NO_RULE);
}

TEST(a_cut_stack_says_why)
{
	FIXTURE(fixture, ARCH_X86_64, NULL, 2);
	const struct sample *sample = &fixture.sample;
	const uint64_t kernel[] = { UINT64_MAX - 1, UINT64_MAX - 2 };

	REQUIRE_OK(set_frame_pointers(&fixture, FRAME_POINTERS_KEPT));
	REQUIRE_OK(unwind(&fixture, chain_copy(sizeof(chain)),
			  (struct sample){ .addresses = kernel, .depth = 2, .kernel_depth = 2 }));
	CU_ASSERT(sample->depth == 4 && sample->truncation == TRUNCATION_DEPTH);
	REQUIRE_OK(unwind(&fixture, chain_copy(8), (struct sample){}));
	CU_ASSERT(sample->depth == 1 && sample->truncation == TRUNCATION_COPY);
	REQUIRE_OK(unwind(&fixture, chain_copy(0),
			  (struct sample){ .truncation = TRUNCATION_OVERLOAD }));
	CU_ASSERT(sample->depth == 1 && sample->truncation == TRUNCATION_OVERLOAD);
}

TEST(a_precise_address_stands_for_the_first_frame)
{
	FIXTURE(fixture, ARCH_X86_64, NULL, 10);
	const uint64_t exact = BASE + 0xf0;

	REQUIRE_OK(unwind(
		&fixture, chain_copy(sizeof(chain)),
		(struct sample){ .flags = SAMPLE_EXACT_ADDRESS, .addresses = &exact, .depth = 1 }));
	REQUIRE(fixture.sample.depth == 3);
	CU_ASSERT(fixture.sample.addresses[0] == exact &&
		  fixture.sample.addresses[1] == BASE + 0x200);
}

TEST(arm64_return_addresses_lose_their_signatures)
{
	FIXTURE(fixture, ARCH_ARM64, NULL, 10);
	/* paciasp; str x30, [sp, #-16]!; blr x1; ldr x30, [sp], #16; autiasp; ret */
	const uint32_t code[] = { 0xd503233f, 0xf81f0ffe, 0xd63f0020,
				  0xf84107fe, 0xd50323bf, 0xd65f03c0 };
	const uint64_t signatures[] = { UINT64_C(0x7f) << 48, UINT64_C(0xffff) << 39 };

	REQUIRE_OK(load_code(
		&fixture,
		(struct code_info){ .start = BASE, .size = sizeof(code), .bytes = code }));
	for (size_t i = 0; i < ARRAY_SIZE(signatures); i++) {
		uint64_t signed_return = (BASE + 12) | signatures[i];
		const uint64_t stack[] = { signed_return, 0 };

		REQUIRE_OK(unwind(
			&fixture,
			(struct stack_copy){ .registers = { [30] = signed_return, [32] = BASE + 4 },
					     .bytes = (const uint8_t *)stack,
					     .size = sizeof(stack) },
			(struct sample){}));
		REQUIRE(fixture.sample.depth == 3);
		CU_ASSERT(fixture.sample.addresses[1] == BASE + 11 &&
			  fixture.sample.addresses[2] == BASE + 11);
	}
}
