package main

/*
// C is free to use the register in which Go keeps its goroutine.
static void spin(void)
{
#ifdef __x86_64__
	__asm__ volatile("mov $20000, %%r14; 1: dec %%r14; jnz 1b" ::: "r14", "cc");
#else
	__asm__ volatile("mov x28, 20000; 1: subs x28, x28, 1; b.ne 1b" ::: "x28", "cc");
#endif
}
*/
import "C"

func init() {
	inC = func() { C.spin() }
}
