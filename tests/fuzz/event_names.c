/* The argument of -e. */
#include "events/counters.h"
#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(counter_list_deinit) struct counter_list list = {};
	cleanup_free char *text = strndup((const char *)data, size);
	OWNED(error) error = counter_list_parse(&list, text);

	assert(!error == (list.requests.count > 0) && list.requests.count <= MAX_COUNTERS);
	vector_for_each(request, &list.requests) {
		assert(request->info.leader <= request - list.requests.items);
		assert(request->encoding_count <= MAX_CORE_PMUS);
		fuzz_touch_text(request->info.name);
		fuzz_reached();
	}
	return 0;
}
