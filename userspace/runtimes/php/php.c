/* PHP 8, whose stacks are read from its memory. It needs no settings. */
#include <errno.h>

#include "common/arch.h"
#include "common/text.h"
#include "runtimes/adapter.h"
#include "runtimes/php/names.h"
#include "runtimes/php/patterns.h"
#include "runtimes/php/walker.h"
#include "runtimes/reader/image_frames.h"
#include "runtimes/reader/shared_frame.h"

#define MAX_SHARED_REGIONS 16

enum machine_kind {
	MACHINE_HYBRID = 4,
	MACHINE_TAIL_CALL = 5,
};

struct php {
	const struct php_layout *layout;
	struct extent evaluator;
	struct extent cold_evaluator;
	/* That of execute_ex(), if the JIT's code runs in its frame. */
	struct unwind_rule jit_rule;
	/* The JIT's buffer is the only code in shared memory. Compiled patterns are private. */
	struct extent shared[MAX_SHARED_REGIONS];
	bool has_listed_shared;
};

/* By minor version. */
static const struct php_layout layouts[] = {
	{ 488, 68, 72, 144, -40 }, { 488, 68, 72, 144, -32 },  { 488, 80, 88, 152, -32 },
	{ 488, 76, 80, 144, -32 }, { 488, 96, 104, 168, -32 }, { 512, 96, 104, 168, -32 },
};

static struct target_error *find_layout(const struct runtime_image *image, struct memory *memory,
					const struct php_layout **out)
{
	static const char prefix[] = "Zend Engine v4.";
	char text[sizeof(prefix) + 1] = {};
	uint64_t variable;

	if (image_references(image, "get_zend_version", &variable, 1)) {
		uint64_t banner = memory_u64(memory, variable);

		if (!banner)
			return target_error_create(EAGAIN, "PHP is starting");
		memory_read(memory, banner, text, sizeof(text));
	}
	size_t minor = (size_t)text[sizeof(prefix) - 1] - '0';

	if (!text_starts_with(text, prefix) || minor >= ARRAY_SIZE(layouts) ||
	    text[sizeof(prefix)] != '.')
		return target_error_create(0,
					   "its PHP functions are not shown, as only PHP 8.0 to "
					   "8.%zu are known",
					   ARRAY_SIZE(layouts) - 1);
	*out = &layouts[minor];
	return NULL;
}

/* The constant that zend_vm_kind() returns, or 0. */
static uint32_t machine_kind(const struct runtime_image *image)
{
	struct extent function = image_export(image, "zend_vm_kind");
	uint8_t code[128];
	size_t size = image_read(image, function.start, code,
				 min_u64(function.end - function.start, sizeof(code)));

	for (uint32_t kind = 1; kind <= MACHINE_TAIL_CALL; kind++) {
		const uint8_t move_to_eax[] = { 0xb8, kind, 0, 0, 0 };
		const uint32_t move_to_w0 = 0x52800000 | kind << 5;

		if (ARCH_HOST == ARCH_ARM64 ? memmem(code, size, &move_to_w0, sizeof(move_to_w0))
					    : memmem(code, size, move_to_eax, sizeof(move_to_eax)))
			return kind;
	}
	return 0;
}

/* x28 or r15, and x21 or r13, by their places in pt_regs. */
static int instruction_register(uint32_t kind)
{
	if (kind == MACHINE_HYBRID)
		return ARCH_HOST == ARCH_ARM64 ? 28 : 0;
	if (kind == MACHINE_TAIL_CALL)
		return ARCH_HOST == ARCH_ARM64 ? 21 : 2;
	return PHP_NO_REGISTER;
}

static struct unwind_rule jit_rule(const struct runtime_image *image, struct extent evaluator)
{
	struct unwind_rule rule = image_body_rule(image, evaluator);

	/* On arm64 the JIT moves the stack pointer, but leaves x29 at the frame record. */
	if (ARCH_HOST == ARCH_ARM64 && rule.kind == UNWIND_RULE_SP &&
	    rule.flags & UNWIND_FP_SAVED) {
		rule.kind = UNWIND_RULE_FP;
		rule.cfa_offset = -rule.fp_offset;
	}
	return rule;
}

static struct target_error *open_php(void *state, const struct runtime_image *image,
				     struct memory *memory, struct walker *walker)
{
	struct php *php = state;

	TRY_TARGET(find_layout(image, memory, &php->layout));

	uint32_t kind = machine_kind(image);

	php->evaluator = image_export(image, "execute_ex");
	php->cold_evaluator = image_cold_part(image, php->evaluator);
	if (kind == MACHINE_HYBRID)
		php->jit_rule = jit_rule(image, php->evaluator);
	return php_write_walker(php->layout, instruction_register(kind), image, memory, walker);
}

static void move(void *state, uint64_t distance)
{
	struct php *php = state;

	*php = (struct php){ php->layout, extent_moved(php->evaluator, distance),
			     extent_moved(php->cold_evaluator, distance), php->jit_rule };
}

static bool is_jit_code(const struct php *php, uint64_t address)
{
	for (size_t i = 0; i < MAX_SHARED_REGIONS && php->shared[i].end; i++) {
		if (extent_holds(php->shared[i], address))
			return true;
	}
	return false;
}

static bool is_evaluator(const void *state, uint64_t address)
{
	const struct php *php = state;

	return extent_holds(php->evaluator, address) ||
	       extent_holds(php->cold_evaluator, address) ||
	       (php->jit_rule.kind && is_jit_code(php, address));
}

/* Whatever their protection, since the JIT makes its buffer writable while it compiles. */
static void list_shared_regions(struct php *php, int pid)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, false);
	size_t count = 0;

	php->has_listed_shared = true;
	for (struct procfs_mapping line; maps.file && procfs_maps_next(&maps, &line);) {
		if (!line.inode || mapping_kind_of(line.path) != MAPPING_ANONYMOUS ||
		    text_starts_with(line.path, "/memfd:"))
			continue;
		if (count && php->shared[count - 1].end == line.start)
			php->shared[count - 1].end = line.end;
		else if (count < MAX_SHARED_REGIONS)
			php->shared[count++] = (struct extent){ line.start, line.end };
	}
}

static bool find_code(void *state, struct memory *memory, uint64_t address, uint64_t time,
		      struct runtime_code *code)
{
	struct php *php = state;

	(void)time;
	if (!php->has_listed_shared)
		list_shared_regions(php, memory->target->pid);
	if (is_jit_code(php, address))
		return shared_frame_find_code(memory, address, php->jit_rule, "[php jit]", code);
	return pattern_find_code(memory, address, code);
}

static bool is_present(void *state, struct memory *memory, const struct code_identity *identity)
{
	(void)state;
	return pattern_is_present(memory, identity);
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	return php_describe(((const struct php *)state)->layout, memory, frame, names);
}

static bool recognize(const struct mapping_info *mapping)
{
	const char *name = text_base_name(mapping->path);

	return text_starts_with(name, "php") || text_starts_with(name, "libphp") ||
	       text_starts_with(name, "lsphp") || text_starts_with(name, "frankenphp");
}

static const struct stack_reader reader = {
	.markers = (const char *const[]){ "zend_vm_kind", NULL },
	.state_size = sizeof(struct php),
	.open = open_php,
	.move = move,
	.code = &(const struct code_reader){ .find = find_code, .is_present = is_present },
	.is_evaluator = is_evaluator,
	.describe = describe,
};

const struct adapter php_adapter = {
	.name = "php",
	.survives_fork = true,
	.may_be_replaced = true,
	.reader = &reader,
	.recognize = recognize,
};
