#include "runtimes/adapter.h"

/* The first is the default of `mixprof env`. */
const struct adapter *const adapters[ADAPTER_COUNT] = {
	&mono_adapter, &coreclr_adapter, &jvm_adapter, &node_adapter, &python_adapter,
};
