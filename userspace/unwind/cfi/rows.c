/* Runs call frame instructions, and reduces the rows that they make to compact rules. */
#include <dwarf.h>

#include "unwind/cfi/cfi.h"

static void set_register(struct cfi_rows *rows, uint64_t number, struct cfi_location location)
{
	/* The higher numbers are vector registers. */
	if (number < DWARF_REGISTERS)
		rows->row.registers[number] = location;
}

static void restore_register(struct cfi_rows *rows, uint64_t number)
{
	if (number < DWARF_REGISTERS)
		rows->row.registers[number] = rows->initial.registers[number];
}

static struct cfi_location factored(const struct cfi_rows *rows, enum cfi_location_kind kind,
				    uint64_t factor)
{
	return (struct cfi_location){ .kind = kind,
				      .offset = factor * rows->function->data_alignment };
}

static struct cfi_location read_expression(struct cursor *cursor, enum cfi_location_kind kind)
{
	struct cursor block = cursor_slice(cursor, cursor_uleb128(cursor));

	return (struct cfi_location){ .kind = kind,
				      .expression = block.data,
				      .expression_size = block.size };
}

static uint8_t read_register(struct cursor *cursor)
{
	return min_u64(cursor_uleb128(cursor), NO_REGISTER);
}

/* Reads the operand of an instruction that says where one register is. */
static struct cfi_location read_location(struct cfi_rows *rows, uint8_t opcode)
{
	struct cursor *cursor = &rows->instructions;

	switch (opcode) {
	case DW_CFA_offset_extended:
		return factored(rows, CFI_AT_OFFSET, cursor_uleb128(cursor));
	case DW_CFA_offset_extended_sf:
		return factored(rows, CFI_AT_OFFSET, cursor_sleb128(cursor));
	case DW_CFA_GNU_negative_offset_extended:
		return factored(rows, CFI_AT_OFFSET, -cursor_uleb128(cursor));
	case DW_CFA_val_offset:
		return factored(rows, CFI_IS_OFFSET, cursor_uleb128(cursor));
	case DW_CFA_val_offset_sf:
		return factored(rows, CFI_IS_OFFSET, cursor_sleb128(cursor));
	case DW_CFA_register:
		return (struct cfi_location){ CFI_IN_REGISTER, .source = read_register(cursor) };
	case DW_CFA_expression:
		return read_expression(cursor, CFI_AT_EXPRESSION);
	case DW_CFA_val_expression:
		return read_expression(cursor, CFI_IS_EXPRESSION);
	case DW_CFA_undefined:
		return (struct cfi_location){ .kind = CFI_UNDEFINED };
	case DW_CFA_same_value:
		return (struct cfi_location){ .kind = CFI_UNCHANGED };
	default:
		cursor->failed = true;
		return (struct cfi_location){};
	}
}

static void define_cfa(struct cfi_rows *rows, uint8_t opcode)
{
	struct cursor *cursor = &rows->instructions;
	struct cfi_location *cfa = &rows->row.cfa;

	/* After an expression, hand-written CFI may set only the register. The old offset holds. */
	if (cfa->kind != CFI_IN_REGISTER)
		*cfa = (struct cfi_location){ CFI_IN_REGISTER, .source = NO_REGISTER,
					      .offset = rows->plain_cfa_offset };
	if (opcode != DW_CFA_def_cfa_offset && opcode != DW_CFA_def_cfa_offset_sf)
		cfa->source = read_register(cursor);
	if (opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_offset)
		cfa->offset = cursor_uleb128(cursor);
	else if (opcode != DW_CFA_def_cfa_register)
		cfa->offset = factored(rows, CFI_IS_OFFSET, cursor_sleb128(cursor)).offset;
	rows->plain_cfa_offset = cfa->offset;
}

/* Runs one instruction, and returns by how many bytes it advances. */
static uint64_t run_instruction(struct cfi_rows *rows)
{
	const struct cfi_function *function = rows->function;
	struct cursor *cursor = &rows->instructions;
	uint8_t opcode = cursor_u8(cursor);
	uint8_t operand = opcode & 0x3f;

	switch (opcode & 0xc0 ? opcode & 0xc0 : opcode) {
	case DW_CFA_advance_loc:
		return operand * function->code_alignment;
	case DW_CFA_advance_loc1:
		return cursor_u8(cursor) * function->code_alignment;
	case DW_CFA_advance_loc2:
		return cursor_u16(cursor) * function->code_alignment;
	case DW_CFA_advance_loc4:
		return cursor_u32(cursor) * function->code_alignment;
	case DW_CFA_set_loc:
		return cfi_read_pointer(cursor, function->pointer_encoding,
					&function->table->frames) -
		       rows->start;
	case DW_CFA_offset:
		set_register(rows, operand, read_location(rows, DW_CFA_offset_extended));
		break;
	case DW_CFA_restore:
		restore_register(rows, operand);
		break;
	case DW_CFA_restore_extended:
		restore_register(rows, cursor_uleb128(cursor));
		break;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_register:
	case DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_offset_sf:
		define_cfa(rows, opcode);
		break;
	case DW_CFA_def_cfa_expression:
		rows->row.cfa = read_expression(cursor, CFI_IS_EXPRESSION);
		break;
	case DW_CFA_remember_state:
		if (rows->remembered_count < CFI_MAX_REMEMBERED)
			rows->remembered[rows->remembered_count++] = rows->row;
		else
			cursor->failed = true;
		break;
	case DW_CFA_restore_state:
		if (rows->remembered_count)
			rows->row = rows->remembered[--rows->remembered_count];
		else
			cursor->failed = true;
		break;
	case DW_CFA_GNU_args_size:
		cursor_uleb128(cursor);
		break;
	case DW_CFA_AARCH64_negate_ra_state: /* every return address is stripped, signed or not */
	case DW_CFA_nop:
		break;
	default:
		operand = read_register(cursor);
		set_register(rows, operand, read_location(rows, opcode));
	}
	return 0;
}

void cfi_rows_init(struct cfi_rows *rows, const struct cfi_function *function)
{
	rows->function = function;
	rows->start = rows->end = function->start;
	rows->row = rows->initial = (struct cfi_row){};
	rows->remembered_count = 0;
	rows->plain_cfa_offset = 0;
	rows->instructions = function->initial_instructions;
	while (cursor_remaining(&rows->instructions))
		run_instruction(rows);
	rows->initial = rows->row;
	if (!rows->instructions.failed)
		rows->instructions = function->instructions;
}

bool cfi_rows_next(struct cfi_rows *rows)
{
	uint64_t left = rows->function->end - rows->end;
	uint64_t advance = 0;

	rows->start = rows->end;
	while (left && !advance && cursor_remaining(&rows->instructions))
		advance = run_instruction(rows);
	rows->end += advance ? min_u64(advance, left) : left;
	return left && !rows->instructions.failed;
}

static bool fits(int64_t offset)
{
	return offset == (int32_t)offset;
}

/* Reads `DW_OP_bregN offset`, the start of every expression that has a compact form. */
static struct cursor read_base(const struct cfi_location *location, uint8_t *base, int64_t *offset)
{
	struct cursor cursor = cursor_over(location->expression, location->expression_size);

	*base = cursor_u8(&cursor) - DW_OP_breg0;
	*offset = cursor_sleb128(&cursor);
	return cursor;
}

static bool compact_cfa(const struct architecture *architecture, const struct cfi_location *cfa,
			struct unwind_rule *rule)
{
	uint8_t base = cfa->source;
	int64_t offset = cfa->offset;

	if (cfa->kind == CFI_IS_EXPRESSION) {
		struct cursor rest = read_base(cfa, &base, &offset);

		if (cursor_u8(&rest) != DW_OP_deref || cursor_remaining(&rest))
			return false;
		rule->flags |= UNWIND_CFA_INDIRECT;
	} else if (cfa->kind != CFI_IN_REGISTER) {
		return false;
	}
	rule->kind = base == architecture->sp ? UNWIND_RULE_SP : UNWIND_RULE_FP;
	rule->cfa_offset = offset;
	return fits(offset) && (base == architecture->sp || base == architecture->fp);
}

static bool compact_fp(const struct architecture *architecture, const struct cfi_location *fp,
		       struct unwind_rule *rule)
{
	int64_t offset = fp->offset;

	if (fp->kind == CFI_UNCHANGED || fp->kind == CFI_UNDEFINED)
		return true;
	if (fp->kind == CFI_AT_EXPRESSION) {
		uint8_t base;
		struct cursor rest = read_base(fp, &base, &offset);

		if (rest.failed || cursor_remaining(&rest) || base != architecture->fp)
			return false;
		/* GCC's CFI still says this at the `ret`, when fp has already been restored. */
		if (rule->kind == UNWIND_RULE_SP)
			return true;
		rule->flags |= UNWIND_FP_AT_FP;
	} else if (fp->kind != CFI_AT_OFFSET) {
		return false;
	}
	rule->flags |= UNWIND_FP_SAVED;
	rule->fp_offset = offset;
	return fits(offset);
}

/*
 * glibc's lazy-binding trampolines on arm64 leave the two words that the PLT pushed out of their
 * frame. One is the return address, which cannot lie above the caller's stack pointer.
 */
static void enclose_return_address(const struct architecture *architecture,
				   struct unwind_rule *rule)
{
	if (architecture->link != NO_REGISTER && rule->kind == UNWIND_RULE_SP && !rule->flags &&
	    rule->return_offset == 8 && fits((int64_t)rule->cfa_offset + 16)) {
		rule->cfa_offset += 16;
		rule->return_offset = -8;
	}
}

static struct unwind_rule compact_row(const struct architecture *architecture,
				      const struct cfi_function *function,
				      const struct cfi_row *row)
{
	const struct cfi_location *return_address = &row->registers[function->return_column];
	const struct unwind_rule complex = { .kind = UNWIND_RULE_COMPLEX };
	struct unwind_rule rule = {};

	if (return_address->kind == CFI_UNDEFINED)
		return (struct unwind_rule){ .kind = UNWIND_RULE_ROOT };
	if (function->is_signal_frame || row->registers[architecture->sp].kind != CFI_UNCHANGED ||
	    !compact_cfa(architecture, &row->cfa, &rule) ||
	    !compact_fp(architecture, &row->registers[architecture->fp], &rule))
		return complex;
	if (return_address->kind == CFI_AT_OFFSET && fits(return_address->offset))
		rule.return_offset = return_address->offset;
	else if (return_address->kind == CFI_UNCHANGED &&
		 function->return_column == architecture->link)
		rule.flags |= UNWIND_RETURN_IN_LINK;
	else
		return complex;
	enclose_return_address(architecture, &rule);
	return rule;
}

/*
 * GNU linkers describe a whole x86-64 PLT by one expression: CFA = sp + 8, and 8 more from some
 * byte of each 16-byte entry on, where it has pushed its index. Returns that byte, or 0.
 */
static unsigned int plt_push_end(const struct cfi_location *cfa)
{
	static const uint8_t before[] = { DW_OP_breg7, 8, DW_OP_breg16, 0, DW_OP_lit15, DW_OP_and };
	static const uint8_t after[] = { DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus };

	if (cfa->kind != CFI_IS_EXPRESSION ||
	    cfa->expression_size != sizeof(before) + 1 + sizeof(after) ||
	    memcmp(cfa->expression, before, sizeof(before)) != 0 ||
	    memcmp(cfa->expression + sizeof(before) + 1, after, sizeof(after)) != 0)
		return 0;

	unsigned int byte = cfa->expression[sizeof(before)] - DW_OP_lit0;

	return byte < 16 ? byte : 0;
}

static void add_plt_rules(unsigned int push_end, uint64_t start, uint64_t end,
			  struct span_list *list)
{
	while (start < end) {
		bool has_pushed = start % 16 >= push_end;
		uint64_t size = min_u64((has_pushed ? 16 : push_end) - start % 16, end - start);

		span_list_add(list, start, start + size,
			      (struct unwind_rule){ .kind = UNWIND_RULE_SP,
						    .cfa_offset = has_pushed ? 16 : 8,
						    .return_offset = -8 });
		start += size;
	}
}

/* arm64's lazy-binding trampolines say where the return address is only after a landing pad. */
static void skip_landing_pad(const struct architecture *architecture, struct cfi_rows *rows)
{
	if (architecture->link == NO_REGISTER || rows->start != rows->function->start ||
	    rows->end - rows->start != 4)
		return;

	struct cfi_rows next = *rows;

	if (!cfi_rows_next(&next))
		return;

	const struct cfi_location *saved = &next.row.registers[rows->function->return_column];

	if (saved->kind == CFI_AT_OFFSET && saved->offset == 8 &&
	    next.row.cfa.offset == rows->row.cfa.offset)
		rows->row.registers[rows->function->return_column] = *saved;
}

void cfi_add_rules(const struct architecture *architecture, const struct cfi_function *function,
		   uint64_t bias, uint64_t start, uint64_t end, struct span_list *list)
{
	struct cfi_rows rows;

	cfi_rows_init(&rows, function);
	while (rows.end + bias < end && cfi_rows_next(&rows)) {
		uint64_t from = max_u64(rows.start + bias, start);
		uint64_t to = min_u64(rows.end + bias, end);

		if (from >= to)
			continue;

		unsigned int push_end = plt_push_end(&rows.row.cfa);

		skip_landing_pad(architecture, &rows);
		if (push_end)
			add_plt_rules(push_end, from, to, list);
		else
			span_list_add(list, from, to,
				      compact_row(architecture, function, &rows.row));
	}
}
