#include "unwind/cfi/lazy_bytes.h"

#include <sys/mman.h>

#include "common/cleanup.h"
#include "tests/unit/unit.h"

#define LIMIT (1 << 20)

TEST(what_is_read_of_a_sparse_section_stays_within_the_allowance)
{
	cleanup_close int fd = memfd_create("sparse", MFD_CLOEXEC);
	struct allowance allowance;

	allowance_init(&allowance, LIMIT);
	REQUIRE(ftruncate(fd, 1 << 30) == 0);
	struct lazy_bytes *bytes = lazy_bytes_create(fd, 0, 1 << 30, &allowance);

	CU_ASSERT(lazy_bytes_fetch(bytes, 100, 100));
	CU_ASSERT_FALSE(lazy_bytes_fetch(bytes, 0, LIMIT));
	CU_ASSERT_EQUAL(allowance.memory_used, LIMIT / 2);
	lazy_bytes_destroy(bytes);
	CU_ASSERT_EQUAL(allowance.memory_used, 0);
}
