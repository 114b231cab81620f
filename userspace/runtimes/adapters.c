#include "runtimes/adapter.h"

/* Each row NAME stands for a NAME_adapter. The first is the default of `mixprof env`. */
#define ADAPTERS(ROW)                                                                              \
	ROW(mono)                                                                                  \
	ROW(coreclr)                                                                               \
	ROW(jvm)                                                                                   \
	ROW(node)                                                                                  \
	ROW(python)

#define DECLARE(name) extern const struct adapter name##_adapter;
#define ADDRESS(name) &name##_adapter,

ADAPTERS(DECLARE)
const struct adapter *const adapters[] = { ADAPTERS(ADDRESS) };
const size_t adapter_count = ARRAY_SIZE(adapters);
