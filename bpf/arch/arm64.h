/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The kernel's struct user_pt_regs on arm64, as an array of words. */
#pragma once

#define PT_REGS_WORDS 34
#define REGISTER_FP 29
#define REGISTER_LINK 30
#define REGISTER_SP 31
#define REGISTER_PC 32

#define REGISTER_RESULT 0
#define REGISTER_ARGUMENT_1 0
#define REGISTER_ARGUMENT_2 1
#define REGISTER_ARGUMENT_3 2
#define REGISTER_ARGUMENT_4 3
#define REGISTER_ARGUMENT_5 4
#define REGISTER_ARGUMENT_6 5
#define RETURN_ADDRESS_SIZE 0 /* on the stack, as a function starts */

/* A call's number, which is -1 in an interrupt or a fault, and its first three arguments. */
#define SYSTEM_CALL_FIELDS                                                                         \
	int syscallno;                                                                             \
	unsigned long long regs[31];
#define SAVED_SYSTEM_CALL(saved)                                                                   \
	(saved)->syscallno,                                                                        \
	{                                                                                          \
		(saved)->regs[0], (saved)->regs[1], (saved)->regs[2]                               \
	}
/* TIF_32BIT: the call has the numbers of 32-bit code. */
#define THREAD_INFO_FIELDS unsigned long flags;
#define IS_IN_32_BIT_CALL(info) ((info).flags >> 22 & 1)

#define SYSTEM_CALL_FUTEX 98
#define SYSTEM_CALL_IS_POLL(number) ((number) == 73)
#define SYSTEM_CALL_IS_SELECT(number) ((number) == 72)

/* Index 33 is PSTATE, and 0x10 is PSR_MODE32_BIT. */
#define REGISTERS_ARE_32_BIT(registers) (((registers)[33] & 0x10) != 0)

/* No interrupt, not even a pseudo-NMI, comes before the user's registers are saved. */
#define is_in_kernel_entry(sp, saved) ((void)(sp), (void)(saved), 0)

/* Where each register is, in DWARF's order, which ends with the pc. */
#define REGISTERS_BY_DWARF_NUMBER                                                                  \
	0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,  \
		25, 26, 27, 28, 29, 30, 31, 32

#define RED_ZONE_SIZE 0

/* Where Go keeps the current goroutine: in x28, and with cgo in a thread-local of the program. */
#define REGISTER_GOROUTINE 28
#define THREAD_LOCAL_OFFSET(word) (16 + 8 * (word))

/* Code lies below 2^48 unless a process asks otherwise. Signatures use the bits above. */
#define USER_ADDRESS_MASK ((1ULL << 48) - 1)

/* Where the kernel keeps a thread's TLS pointer. */
#define THREAD_STRUCT_FIELDS                                                                       \
	struct {                                                                                   \
		unsigned long tp_value;                                                            \
	} __attribute__((preserve_access_index)) uw;
#define THREAD_POINTER(thread) ((thread).uw.tp_value)
