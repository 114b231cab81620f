/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kernel's struct pt_regs on x86-64, as an array of words. */
#pragma once

#define PT_REGS_WORDS 21
#define REGISTER_FP 4
#define REGISTER_LINK 0 /* there is none, and no rule asks for it */
#define REGISTER_PC 16
#define REGISTER_SP 19

#define REGISTER_RESULT 10
#define REGISTER_ARGUMENT_1 14
#define REGISTER_ARGUMENT_2 13
#define REGISTER_ARGUMENT_3 12
#define REGISTER_ARGUMENT_4 11
#define REGISTER_ARGUMENT_5 9
#define REGISTER_ARGUMENT_6 8
#define RETURN_ADDRESS_SIZE 8 /* on the stack, as a function starts */

/* A call's number, which is -1 in an interrupt or a fault, and its first three arguments. */
#define SYSTEM_CALL_FIELDS unsigned long orig_ax, di, si, dx;
#define SAVED_SYSTEM_CALL(saved)                                                                   \
	(saved)->orig_ax,                                                                          \
	{                                                                                          \
		(saved)->di, (saved)->si, (saved)->dx                                              \
	}
/* TS_COMPAT: the call has the numbers of 32-bit code. */
#define THREAD_INFO_FIELDS unsigned int status;
#define IS_IN_32_BIT_CALL(info) ((info).status & 0x2)

#define SYSTEM_CALL_FUTEX 202
#define SYSTEM_CALL_IS_POLL(number) ((number) == 7 || (number) == 271)
#define SYSTEM_CALL_IS_SELECT(number) ((number) == 23 || (number) == 270)

/* Index 17 is the code segment, and 0x23 is __USER32_CS. */
#define REGISTERS_ARE_32_BIT(registers) (((registers)[17] & 0xffff) == 0x23)

/*
 * Whether the kernel, interrupted with this stack pointer, has yet to finish saving the user's
 * registers at `saved`. Only an NMI can come then. Its entry code is still on the user's stack, on
 * the CPU's entry stack, or is pushing them (arch/x86/entry/entry_64.S).
 */
static inline _Bool is_in_kernel_entry(unsigned long long sp, unsigned long long saved)
{
	const unsigned long long cpu_entry_area = 0xfffffe0000000000;

	return !(sp >> 63) || sp - cpu_entry_area < 1ULL << 39 ||
	       (sp > saved && sp <= saved + PT_REGS_WORDS * 8ULL);
}

/* Where each register is, in DWARF's order, which ends with the pc. */
#define REGISTERS_BY_DWARF_NUMBER 10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16

/* A leaf may keep saved registers this far below the stack pointer. */
#define RED_ZONE_SIZE 128

/* Where Go keeps the current goroutine: in r14, and in a thread-local of the program. */
#define REGISTER_GOROUTINE 1
#define THREAD_LOCAL_OFFSET(word) (-8 - 8 * (word))

#define USER_ADDRESS_MASK (~0ULL)

/* Where the kernel keeps a thread's TLS pointer. */
#define THREAD_STRUCT_FIELDS unsigned long fsbase;
#define THREAD_POINTER(thread) ((thread).fsbase)
