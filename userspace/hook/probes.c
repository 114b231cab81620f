#include "hook/probes.h"

typedef void probed_function(enum hook_report report, uint64_t amount, uint64_t address,
			     const char *type, uint64_t size);

/*
 * Protected, so that each hook calls its own. Calls go through a volatile pointer, and each body is
 * different, or the compiler would drop the calls or merge the functions.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare */
#define DEFINE_PROBED(name, pointer)                                                               \
	__attribute__((visibility("protected"))) probed_function name;                             \
	void name(enum hook_report report, uint64_t amount, uint64_t address, const char *type,    \
		  uint64_t size)                                                                   \
	{                                                                                          \
		__asm__ volatile("/* " #name " */" ::"r"(report), "r"(amount), "r"(address),       \
				 "r"(type), "r"(size));                                            \
	}                                                                                          \
	static probed_function *volatile pointer = name;
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_PROBED(mixprof_memory_probe, memory_probe)
DEFINE_PROBED(mixprof_probe, call_probe)

/* The probe cannot wait for a page to be read in, so touch those of the text first. */
static const char *resident(const char *text)
{
	for (const volatile char *at = text; at && *at; at++)
		continue;
	return text;
}

void report_allocation(uint64_t weight, uint64_t address, const char *type, uint64_t size)
{
	memory_probe(HOOK_ALLOCATED, weight, address, resident(type), size);
}

void report_free(uint64_t address)
{
	memory_probe(HOOK_FREED, 0, address, NULL, 0);
}

void report_call(enum hook_report report, uint64_t amount, uint64_t address, const char *type)
{
	call_probe(report, amount, address, resident(type), 0);
}

/* The kernel sets a probe by writing a breakpoint over the function's first instruction. */
static bool has_probe(probed_function *function)
{
#ifdef __aarch64__
	return (*(const volatile uint32_t *)function & 0xffe0001f) == 0xd4200000;
#else
	return *(const volatile uint8_t *)function == 0xcc;
#endif
}

bool allocations_are_wanted(void)
{
	return has_probe(memory_probe);
}

bool calls_are_wanted(void)
{
	return has_probe(call_probe);
}
