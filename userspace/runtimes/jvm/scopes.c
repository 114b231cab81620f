#include "runtimes/jvm/scopes.h"

#include "runtimes/jvm/methods.h"
#include "unwind/arch/architecture.h"

#define MAX_PC_DESCS_SIZE (4 << 20)
#define MAX_SCOPE_SIZE 15 /* of its first three numbers */
#define MAX_FOLLOWED 1024 /* instructions */
#define CODE_WINDOW 512
#define LONGEST_INSTRUCTION 15
#define SHORTEST_CALL 3
#define LONGEST_CALL 5
#define LOAD_RBX 0xbb48
#define LOAD_RBX_SIZE 10

/* A place for which the scope is recorded. */
struct point {
	uint32_t offset;
	uint32_t scope; /* 0 past the last point */
};

struct search {
	const struct blob *blob;
	const struct hotspot_layout *layout;
	struct memory *memory;
	struct cursor pc_descs; /* sorted, between two with no scope */
	uint32_t window_start;
	uint32_t window_size;
	uint8_t window[CODE_WINDOW];
};

static struct point point_at(const struct search *search, size_t index)
{
	const struct hotspot_layout *layout = search->layout;
	size_t row = index * layout->pc_desc.size_of;

	return (struct point){ hotspot_field(search->pc_descs, row + layout->pc_desc.pc, 4),
			       hotspot_field(search->pc_descs, row + layout->pc_desc.scope, 4) };
}

static struct point point_after(const struct search *search, uint32_t offset)
{
	size_t count = search->pc_descs.size / search->layout->pc_desc.size_of;
	size_t low = partition_point(i, 1, count, point_at(search, i).offset <= offset);

	for (; low < count; low++) {
		if (point_at(search, low).scope)
			return point_at(search, low);
	}
	return (struct point){ UINT32_MAX };
}

static bool decode_at(struct search *search, uint32_t offset, struct instruction *out)
{
	const struct blob *blob = search->blob;
	uint64_t end = min_u64((uint64_t)offset + LONGEST_INSTRUCTION, blob->code_size);

	if (offset >= blob->code_size)
		return false;
	if (offset < search->window_start || end > search->window_start + search->window_size) {
		search->window_start = offset;
		search->window_size = min_u64(CODE_WINDOW, blob->code_size - offset);
		memory_read(search->memory, blob->code_start + offset, search->window,
			    search->window_size);
	}
	return architecture_for(ARCH_HOST)->decode(search->window + (offset - search->window_start),
						   end - offset, out);
}

/* A call to a stub has no point of its own. */
static bool ends_call(struct search *search, uint32_t offset)
{
	struct instruction call;

	for (uint32_t size = LONGEST_CALL; size >= SHORTEST_CALL; size--) {
		if (decode_at(search, offset + 1 - size, &call) && call.size == size &&
		    call.control == CONTROL_CALL)
			return true;
	}
	return false;
}

/*
 * The next point by address is often a rare path's, which lies past the return. So follow jumps,
 * and stay in a loop that has a point.
 */
static uint32_t find_scope(struct search *search, uint32_t offset)
{
	struct point next = point_after(search, offset);
	struct instruction instruction;

	if (next.offset == offset + 1)
		return next.scope;
	offset += ends_call(search, offset);
	for (int i = 0; i < MAX_FOLLOWED && decode_at(search, offset, &instruction); i++) {
		enum control control = instruction.control;
		uint32_t target = offset + instruction.target;

		if (control != CONTROL_NEXT && control != CONTROL_CALL &&
		    control != CONTROL_BRANCH && control != CONTROL_JUMP)
			break;
		if (offset + instruction.size >= next.offset)
			return next.scope;
		if (control == CONTROL_JUMP || (control == CONTROL_BRANCH && target < offset &&
						point_after(search, target).offset <= offset)) {
			offset = target;
			next = point_after(search, offset);
		} else {
			offset += instruction.size;
		}
	}
	return 0;
}

/* A method calls an interpreted one through a stub of its own: mov rbx, METHOD; jmp ADAPTER. */
static bool is_in_call_stub(const struct blob *blob, struct memory *memory, uint32_t offset)
{
	uint64_t address = blob->code_start + offset;

	return ARCH_HOST == ARCH_X86_64 && blob->stubs > blob->code_start &&
	       address >= blob->stubs &&
	       (memory_u16(memory, address) == LOAD_RBX ||
		memory_u16(memory, address - LOAD_RBX_SIZE) == LOAD_RBX);
}

static bool add_method(const struct search *search, uint64_t address, uint32_t bytecode,
		       struct frame_names *names)
{
	CLEANUP(java_method_deinit) struct java_method method = {};

	if (!java_method_read(&method, search->layout, search->memory, address))
		return false;
	java_method_add_frame(&method, search->layout, search->memory, bytecode, names);
	return true;
}

/* A scope starts with its caller's offset, a method's index from 1, and a bytecode index from -1.
 */
static bool add_scopes(const struct search *search, uint32_t scope, struct frame_names *names)
{
	const struct blob *blob = search->blob;
	uint64_t method = 0;

	for (int depth = 0; scope && depth < MAX_MANAGED_INLINES; depth++) {
		uint8_t bytes[MAX_SCOPE_SIZE];
		struct cursor numbers = cursor_over(bytes, sizeof(bytes));

		if (!memory_read(search->memory, blob->scopes + scope, bytes, sizeof(bytes)))
			return false;
		scope = hotspot_read_number(search->layout, &numbers);

		uint64_t index = hotspot_read_number(search->layout, &numbers);
		uint32_t bytecode = hotspot_read_number(search->layout, &numbers);

		method = memory_u64(search->memory, blob->metadata + (index - 1) * sizeof(method));
		if (!index || !add_method(search, method, bytecode ? bytecode - 1 : 0, names))
			return false;
	}
	return !scope && method == blob->method;
}

bool scopes_describe(const struct blob *blob, const struct hotspot_layout *layout,
		     struct memory *memory, uint32_t offset, struct frame_names *names)
{
	struct search search = { blob, layout, memory };
	uint64_t size = blob->pc_descs.end - blob->pc_descs.start;
	cleanup_free uint8_t *pc_descs = size && size <= MAX_PC_DESCS_SIZE ? malloc(size) : NULL;

	/* The caller's frame stands for the method already. */
	if (is_in_call_stub(blob, memory, offset))
		return true;
	if (offset < blob->frame_complete)
		return add_method(&search, blob->method, 0, names);
	if (pc_descs && memory_read(memory, blob->pc_descs.start, pc_descs, size))
		search.pc_descs = cursor_over(pc_descs, size);

	uint32_t scope = search.pc_descs.size ? find_scope(&search, offset) : 0;

	return scope ? add_scopes(&search, scope, names)
		     : add_method(&search, blob->method, NO_BYTECODE, names);
}
