#include "runtimes/ruby/discover.h"

#include <errno.h>

#include "common/text.h"
#include "runtimes/reader/image_frames.h"
#include "runtimes/reader/operands.h"
#include "runtimes/ruby/objects.h"
#include "unwind/arch/architecture.h"

#define MAX_DATA_SIZE (256 << 10)
#define MAX_CLASS_SIZE 160
#define MAX_MACHINE_SIZE 2048
#define MAX_SHAPES 64
#define MAX_GETTER_SIZE 128
#define MAX_FIELD 4096
#define STACK_POINTER (ARCH_HOST == ARCH_X86_64 ? 4 : 31) /* as instructions number it */

static const struct ruby_release releases[] = {
	{ "3.1.", 64, 120, 176, 12, .has_short_strings = true, .has_tagged_first_line = true,
	  .class_storage = CLASS_IN_TABLE },
	{ "3.2.", 64, 112, 168, 12, .class_storage = CLASS_IN_SHAPE },
	{ "3.3.", 56, 112, 168, 12, .class_storage = CLASS_IN_FIELDS },
	{ "3.4.", 56, 112, 168, 13, .class_storage = CLASS_IN_FIELDS },
	{ "4.0.", 56, 112, 176, 13, .class_storage = CLASS_IN_FIELDS },
};

static struct target_error *find_release(const struct runtime_image *image,
					 struct ruby_layout *layout)
{
	char version[16] = "";

	image_read(image, image_export(image, "ruby_version").start, version, sizeof(version) - 1);
	version[strspn(version, "0123456789.")] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(releases); i++) {
		if (text_starts_with(version, releases[i].version))
			layout->release = &releases[i];
	}
	if (layout->release)
		return NULL;
	return target_error_create(0,
				   "its Ruby functions are not shown, as Ruby %s is not known; "
				   "mixprof reads 3.1 to 4.0",
				   version);
}

/* Where a function goes last, on its way straight through. */
static uint64_t last_callee(const struct runtime_image *image, const char *function)
{
	const struct architecture *architecture = architecture_for(ARCH_HOST);
	struct extent extent = image_export(image, function);
	uint8_t code[MAX_SCANNED_CODE];
	size_t size = image_read(image, extent.start, code,
				 min_u64(extent.end - extent.start, sizeof(code)));
	struct instruction next;
	uint64_t callee = 0;

	for (size_t at = 0; at < size && architecture->decode(code + at, size - at, &next);
	     at += next.size) {
		uint64_t target = extent.start + at + next.target;

		if (next.control == CONTROL_RETURN)
			return callee;
		if (next.control == CONTROL_JUMP && !extent_holds(extent, target))
			return target;
		if (next.control == CONTROL_CALL)
			callee = target;
	}
	return 0;
}

static bool find_evaluator(const struct runtime_image *image, struct ruby_layout *layout)
{
	uint64_t start =
		image_export(image, "rb_vm_exec").start ?: last_callee(image, "rb_iseq_eval");

	layout->evaluator = image_function_at(image, start);
	return start && layout->evaluator.start == start;
}

/* The offsets of the last two fields that a getter reads. Returns how many it reads. */
static int getter_fields(const struct runtime_image *image, const char *function, uint32_t last[2])
{
	const struct architecture *architecture = architecture_for(ARCH_HOST);
	uint64_t start = image_export(image, function).start;
	uint8_t code[MAX_GETTER_SIZE];
	size_t size = image_read(image, start, code, sizeof(code));
	struct instruction next;
	struct operands operands;
	int count = 0;

	for (size_t at = 0; architecture->decode(code + at, size - at, &next) &&
			    operands_decode(code + at, size - at, start + at, &operands);
	     at += next.size) {
		if (next.control == CONTROL_RETURN)
			return count;
		if (next.control == CONTROL_CALL)
			count = 0;
		else if (next.control != CONTROL_NEXT && next.control != CONTROL_BRANCH)
			break;
		if ((operands.use != USE_LOAD && operands.use != USE_ACCESS) ||
		    operands.number >= MAX_FIELD || operands.registers[0] == STACK_POINTER ||
		    operands.registers[2] == OPERAND_THREAD_POINTER)
			continue;
		last[0] = last[1];
		last[1] = operands.number;
		count++;
	}
	return 0;
}

static void find_collector(const struct runtime_image *image, struct ruby_layout *layout)
{
	uint32_t collector[2] = {};
	uint32_t thread[2] = {};

	if (!image_references(image, "rb_during_gc", &layout->machine, 1) ||
	    getter_fields(image, "rb_during_gc", collector) < 2 ||
	    getter_fields(image, "ruby_thread_has_gvl_p", thread) < 1)
		return;
	layout->machine_collector = collector[0];
	layout->collector_flags = collector[1];
	layout->thread_blocking = thread[1];
}

/* The table of symbols is a static variable, and Ruby starts it with the operators. */
static bool find_symbols(const struct runtime_image *image, struct ruby_layout *layout,
			 const struct ruby_heap *heap)
{
	struct extent data = image_section(image, ".data");

	for (uint64_t at = 0; at < min_u64(data.end - data.start, MAX_DATA_SIZE); at += 8) {
		layout->symbols = data.start + at;

		uint64_t value = memory_u64(heap->memory, layout->symbols);

		if (!extent_holds(layout->image, value) &&
		    ruby_string_equals(heap, ruby_symbol_string(heap, '+'), "+") &&
		    ruby_string_equals(heap, ruby_symbol_string(heap, '~'), "~"))
			return true;
	}
	return false;
}

/* The id of a class's first variable, where those hold its name. */
static uint64_t first_variable(const struct ruby_heap *heap, uint64_t class)
{
	const struct ruby_layout *layout = heap->layout;
	struct memory *memory = heap->memory;

	if (layout->release->class_storage == CLASS_IN_TABLE) {
		uint64_t extension = memory_u64(memory, class + CLASS_EXTENSION);
		uint64_t table = memory_u64(memory, extension + EXTENSION_VARIABLES);

		return memory_u64(memory, memory_u64(memory, table + TABLE_ROWS) + ROW_KEY);
	}
	uint64_t shapes =
		memory_u64(memory, memory_u64(memory, layout->machine) + layout->machine_shapes);
	uint64_t shape = shapes + (uint64_t)memory_u32(memory, class + OBJECT_SHAPE) * SHAPE_SIZE;

	for (int i = 0; i < MAX_SHAPES && memory_u32(memory, shape + SHAPE_VARIABLE_COUNT) > 1; i++)
		shape = shapes + (uint64_t)memory_u32(memory, shape + SHAPE_PARENT) * SHAPE_SIZE;
	return memory_u64(memory, shape + SHAPE_KEY);
}

static uint64_t built_in_class(const struct runtime_image *image, struct memory *memory,
			       const char *name)
{
	uint64_t slot = image_export_slot(image, name);

	return memory_u64(memory,
			  slot ? memory_u64(memory, slot) : image_export(image, name).start);
}

struct known_classes {
	uint64_t string;
	uint64_t array;
};

static bool gives_names(const struct ruby_heap *heap, struct known_classes known, uint64_t field)
{
	return ruby_string_equals(heap, ruby_class_field(heap, known.string, field), "String") &&
	       ruby_string_equals(heap, ruby_class_field(heap, known.array, field), "Array");
}

static bool gives_attached(const struct ruby_heap *heap, uint64_t class, uint64_t field)
{
	uint64_t singleton = memory_u64(heap->memory, class + OBJECT_CLASS);

	return memory_u64(heap->memory, singleton) >> heap->layout->release->singleton_bit & 1 &&
	       ruby_class_field(heap, singleton, field) == class;
}

static bool try_class_variables(struct ruby_layout *layout, const struct ruby_heap *heap,
				struct known_classes known)
{
	layout->class_name = first_variable(heap, known.string);
	layout->class_attached =
		first_variable(heap, memory_u64(heap->memory, known.string + OBJECT_CLASS));
	return gives_names(heap, known, layout->class_name) &&
	       gives_attached(heap, known.array, layout->class_attached);
}

static bool find_class_fields(const struct runtime_image *image, struct ruby_layout *layout,
			      const struct ruby_heap *heap)
{
	struct known_classes known = {
		built_in_class(image, heap->memory, "rb_cString"),
		built_in_class(image, heap->memory, "rb_cArray"),
	};

	if (layout->release->class_storage == CLASS_IN_TABLE)
		return try_class_variables(layout, heap, known);
	if (layout->release->class_storage == CLASS_IN_SHAPE) {
		layout->machine = image_export(image, "ruby_current_vm_ptr").start;
		while (!try_class_variables(layout, heap, known)) {
			layout->machine_shapes += 8;
			if (layout->machine_shapes == MAX_MACHINE_SIZE)
				return false;
		}
		return true;
	}
	for (uint64_t field = 16; field < MAX_CLASS_SIZE; field += 8) {
		if (!layout->class_name && gives_names(heap, known, field))
			layout->class_name = field;
		if (!layout->class_attached && gives_attached(heap, known.string, field) &&
		    gives_attached(heap, known.array, field))
			layout->class_attached = field;
	}
	return layout->class_name && layout->class_attached;
}

/* Returns what was not found, or NULL. */
static const char *find_parts(const struct runtime_image *image, struct ruby_layout *layout,
			      const struct ruby_heap *heap)
{
	if (!thread_local_from_export(image, "ruby_current_ec", &layout->context) &&
	    !thread_local_from_function(image, "rb_errinfo", &layout->context))
		return "current thread";
	if (!find_evaluator(image, layout))
		return "evaluator";
	if (!find_symbols(image, layout, heap))
		return "symbols";
	return find_class_fields(image, layout, heap) ? NULL : "class names";
}

struct target_error *ruby_discover(const struct runtime_image *image, struct memory *memory,
				   struct ruby_layout *layout)
{
	TRY_TARGET(find_release(image, layout));
	/* This class is made after those that prove the layout. */
	if (!built_in_class(image, memory, "rb_cHash"))
		return target_error_create(EAGAIN, "Ruby is starting");
	layout->image = image_extent(image);
	layout->zjit_entry = image_export(image, "rb_zjit_entry").start;
	find_collector(image, layout);
	memory_start_caching(memory);

	const char *missing = find_parts(image, layout, &(struct ruby_heap){ layout, memory });

	memory_stop_caching(memory);
	if (!missing)
		return NULL;
	return target_error_create(0,
				   "its Ruby functions are not shown, as this build is not known: "
				   "its %s could not be found",
				   missing);
}
