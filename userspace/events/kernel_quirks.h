/* Kernels on which sampling with BPF can hang the machine. No probe can find them safely. */
#pragma once

/*
 * Takes uname()'s `release` and `version`. Gives NULL if a BPF program may read user memory from
 * an interrupt there, and otherwise a static line that says why not. It holds on every
 * architecture.
 */
const char *kernel_bpf_hazard(const char *release, const char *version);
