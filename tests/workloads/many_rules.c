/*
 * Runs through 100,000 instructions for ever. The CFI gives each a rule of its own, by claiming a
 * different slot for the saved frame pointer. They are in FUNCTIONS functions.
 */
#include <unistd.h>

#define TEXT(value) #value
#define EXPANDED(macro) TEXT(macro)

#ifdef __x86_64__
#define FRAME_POINTER "6"
#else
#define FRAME_POINTER "29"
#endif

void many_rules(void);

__asm__(".text\n"
	".globl many_rules\n"
	"many_rules:\n"
	".set slot, 16\n"
	".rept " EXPANDED(FUNCTIONS) "\n"
				     "	.cfi_startproc\n"
				     "	.rept 100000 / " EXPANDED(
					     FUNCTIONS) "\n"
							"		nop\n"
							"		.cfi_offset " FRAME_POINTER
							", -slot\n"
							"		.set slot, slot + 8\n"
							"	.endr\n"
							"	nop\n"
							"	.cfi_endproc\n"
							".endr\n"
							"ret\n");

int main(void)
{
	alarm(300); /* in case a failed test forgets it */
	for (;;)
		many_rules();
}
