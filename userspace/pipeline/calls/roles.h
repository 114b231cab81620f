/* What a frame near the leaf says about a sample of an allocation, a wait for a lock or a throw. */
#pragma once

#include "symbolizer/code.h"

enum call_role {
	CALL_MACHINERY = 1 << 0, /* it does the allocating, locking or throwing for its caller */
	CALL_NEW = 1 << 1,       /* operator new */
	CALL_RUNTIME = 1 << 2,   /* native code of a runtime that reports its own objects */
	CALL_MANAGED = 1 << 3,
	CALL_C_LIBRARY = 1 << 4,
	CALL_ALLOCATOR = 1 << 5,     /* in a file that implements malloc() */
	CALL_LOCKS = 1 << 6,         /* it takes a lock that has a futex of its own */
	CALL_LOCKS_MONITOR = 1 << 7, /* it takes a lock by waiting on its own thread's futex */
	CALL_AWAITS = 1 << 8,        /* a condition, a thread or work, and not a lock */
	CALL_RAW_SYSTEM_CALL = 1 << 9,
	CALL_HOOK = 1 << 10,
	CALL_ROLE_LIMIT = 1 << 11,
};

unsigned int call_role_of(const struct site *site);
