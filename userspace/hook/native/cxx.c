/*
 * Stands in for C++'s operators new and delete, which jemalloc and tcmalloc implement without
 * malloc(), and for its throw. Every variant takes at most three words, which are passed on.
 */
#include "hook/native/sampling.h"

typedef void *new_function(size_t size, uintptr_t second, uintptr_t third);
typedef void delete_function(void *block, uintptr_t second, uintptr_t third);

#define DEFINE_NEW(name)                                                                           \
	exported new_function name;                                                                \
	void *name(size_t size, uintptr_t second, uintptr_t third)                                 \
	{                                                                                          \
		new_function *next = NEXT(new_function *, #name);                                  \
                                                                                                   \
		return ALLOCATE(next(size, second, third), size, "new");                           \
	}

#define DEFINE_DELETE(name)                                                                        \
	exported delete_function name;                                                             \
	void name(void *block, uintptr_t second, uintptr_t third)                                  \
	{                                                                                          \
		release(block);                                                                    \
		NEXT(delete_function *, #name)(block, second, third);                              \
	}

/* Plain, with std::nothrow, with an alignment, and with both. */
#define DEFINE_VARIANTS(DEFINE, name)                                                              \
	DEFINE(name)                                                                               \
	DEFINE(name##RKSt9nothrow_t)                                                               \
	DEFINE(name##St11align_val_t)                                                              \
	DEFINE(name##St11align_val_tRKSt9nothrow_t)

/* NOLINTBEGIN(bugprone-reserved-identifier) */
DEFINE_VARIANTS(DEFINE_NEW, _Znwm)
DEFINE_VARIANTS(DEFINE_NEW, _Znam)
DEFINE_VARIANTS(DEFINE_DELETE, _ZdlPv)
DEFINE_VARIANTS(DEFINE_DELETE, _ZdaPv)
/* With a size. */
DEFINE_DELETE(_ZdlPvm)
DEFINE_DELETE(_ZdaPvm)
DEFINE_DELETE(_ZdlPvmSt11align_val_t)
DEFINE_DELETE(_ZdaPvmSt11align_val_t)

/* As the Itanium C++ ABI lays it out. */
struct type_info {
	const void *virtual_table;
	const char *name;
};

typedef void throw_function(void *object, const struct type_info *type, void *destructor);

exported throw_function __cxa_throw;

void __cxa_throw(void *object, const struct type_info *type, void *destructor)
{
	/* std::bad_alloc leaves operator new without a return. */
	this_thread.is_allocating = false;
	if (calls_are_wanted())
		report_call(HOOK_THREW_MANGLED, 1, 0, type->name);
	NEXT(throw_function *, "__cxa_throw")(object, type, destructor);
}
/* NOLINTEND(bugprone-reserved-identifier) */
