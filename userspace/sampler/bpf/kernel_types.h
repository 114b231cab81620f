/*
 * For each struct that the BPF program reads, libbpf searches all of the kernel's types, of which
 * there are over 100,000. This picks them out in one pass, so that it searches a few hundred.
 */
#pragma once

#include "common/error.h"

#define KERNEL_TYPES_PATH "/sys/kernel/btf/vmlinux"

struct btf;

/* Writes to `fd`, as BTF, the kernel's structs that have the name of one in `wanted`. */
struct error *kernel_types_write(const struct btf *wanted, int fd);
