/* The index of an agent's folder, and the same bytes as the end of a recording. */
#include "store/index.h"
#include "tests/fuzz/support.h"

/* What the seed's one entry describes. */
#define NAME "mixprof-20260131T031200.000Z.data"
#define FILE_SIZE 1000

static char folder[] = "/tmp/mixprof-fuzz-XXXXXX";
static char link_path[sizeof(folder) + sizeof(INDEX_NAME)];

static void remove_folder(void)
{
	unlink(link_path);
	rmdir(folder);
}

static void make_folder(int fd)
{
	char target[32];

	if (!mkdtemp(folder))
		abort();
	atexit(remove_folder);
	snprintf(target, sizeof(target), "/proc/self/fd/%d", fd);
	snprintf(link_path, sizeof(link_path), "%s/" INDEX_NAME, folder);
	if (symlink(target, link_path) != 0)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(index_deinit) struct index index = {};
	struct stored_contents contents;
	int fd = fuzz_file(data, size);

	if (!*link_path)
		make_folder(fd);
	if (contents_decode(data, size, FILE_SIZE, &contents))
		fuzz_touch(contents.services.data, contents.services.size);
	fuzz_require(index_load(&index, folder));
	if (index_find(&index, NAME, FILE_SIZE, &contents) &&
	    contents_may_have_service(&contents, "shop"))
		fuzz_reached();
	return 0;
}
