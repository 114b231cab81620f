#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "common/file.h"
#include "symbolizer/kernel/kallsyms.h"
#include "tests/unit/symbolizer_fixture.h"

#define TEXT UINT64_C(0xffffffff81000000)
#define MODULE UINT64_C(0xffffffffc0001000)

static const char saved_kallsyms[] = "0000000000000000 A fixed_percpu_data\n"
				     "ffffffff81000000 T _stext\n"
				     "ffffffff81000000 T _text\n"
				     "ffffffff81000100 t alias\n"
				     "ffffffff81000100 T schedule\n"
				     "ffffffff81000200 T _etext\n"
				     "ffffffff82000000 D jiffies\n"
				     "ffffffffc0001080 t second\t[snd_pcm]\n"
				     "ffffffffc0001000 T first\t[snd_pcm]\n"
				     "ffffffffc0001100 r table\t[snd_pcm]\n";

/* A build-id cache that holds the symbols of the kernel "abcd". */
struct cache {
	char folder[32];
};

static void cache_init(struct cache *cache)
{
	*cache = (struct cache){ "/tmp/mixprof-cache-XXXXXX" };
	REQUIRE(mkdtemp(cache->folder));
	cleanup_close int folder = open(cache->folder, O_PATH);

	mkdirat(folder, ".build-id", 0700);
	mkdirat(folder, ".build-id/ab", 0700);
	mkdirat(folder, ".build-id/ab/cd", 0700);
	cleanup_close int fd = openat(folder, ".build-id/ab/cd/kallsyms", O_WRONLY | O_CREAT, 0600);

	REQUIRE(file_write_all(fd, saved_kallsyms, strlen(saved_kallsyms)) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

static void cache_deinit(struct cache *cache)
{
	nftw(cache->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static struct symbolizer *with_kernel(const struct cache *cache, struct mapping_info mapping)
{
	struct symbolizer *symbolizer =
		symbolizer_with((struct symbolizer_options){ .build_id_cache = cache->folder });

	mapping.build_id =
		mapping.build_id.size ? mapping.build_id : (struct build_id){ 2, { 0xab, 0xcd } };
	unit_check_error(symbolizer_map(symbolizer, KERNEL_PID, 0, &mapping), NULL, __FILE__,
			 __LINE__);
	map_path(symbolizer, KERNEL_PID, 0, MODULE, 0x1000, "/lib/modules/6.1/snd-pcm.ko.xz");
	return symbolizer;
}

#define ASSERT_NAME(address, expected)                                                             \
	CU_ASSERT_STRING_EQUAL(name_at(symbolizer, KERNEL_PID, 1, address), expected)

TEST(a_recorded_kernel_and_its_modules_are_named_from_the_cache)
{
	CLEANUP(cache_deinit) struct cache cache;

	cache_init(&cache);
	struct mapping_info old_style = { .size = MODULE,
					  .offset = TEXT,
					  .path = "[kernel.kallsyms]_stext" };
	OWNED(symbolizer) symbolizer = with_kernel(&cache, old_style);

	ASSERT_NAME(TEXT + 0x1ff, "schedule");
	ASSERT_NAME(TEXT + 0x200, "");
	ASSERT_NAME(MODULE + 0x7f, "first");
	ASSERT_NAME(MODULE + 0x80, "second");
	ASSERT_NAME(MODULE + 0x100, "");
	CU_ASSERT_STRING_EQUAL(symbolizer_site(symbolizer, KERNEL_PID, 1, TEXT)->module->path,
			       "[kernel.kallsyms]");
	CU_ASSERT_STRING_EQUAL(symbolizer_site(symbolizer, KERNEL_PID, 1, MODULE)->module->path,
			       "[snd_pcm]");
}

TEST(a_kernel_from_another_boot_is_moved_but_its_modules_are_not_guessed)
{
	uint64_t moved = TEXT + 0x4200000;
	struct mapping_info mapping = {
		.start = moved, .size = 1 << 24, .offset = moved, .path = "[kernel.kallsyms]_text"
	};
	CLEANUP(cache_deinit) struct cache cache;

	cache_init(&cache);
	OWNED(symbolizer) symbolizer = with_kernel(&cache, mapping);

	ASSERT_NAME(moved + 0x100, "schedule");
	ASSERT_NAME(MODULE, "");
}

TEST(another_kernel_never_gets_the_names_of_ours)
{
	uint64_t start = kallsyms_text_start(NULL) ?: TEXT;
	struct mapping_info mapping = { .start = start,
					.size = 1 << 24,
					.offset = start,
					.path = "[kernel.kallsyms]_text",
					.build_id = { 4, "else" } };
	CLEANUP(cache_deinit) struct cache cache;

	cache_init(&cache);
	OWNED(symbolizer) symbolizer = with_kernel(&cache, mapping);
	const struct site *site = symbolizer_site(symbolizer, KERNEL_PID, 1, start + 0x100000);

	CU_ASSERT(!site->symbol && site->module->unnamed_cause == UNNAMED_KERNEL_HIDDEN);
}

/* 0 if addresses are hidden from us. */
static uint64_t running_address(const char *suffix)
{
	cleanup_file FILE *list = fopen(KALLSYMS_PATH, "re");
	char line[1024];

	while (list && fgets(line, sizeof(line), list)) {
		if (strstr(line, suffix))
			return strtoull(line, NULL, 16);
	}
	return 0;
}

TEST(the_running_kernel_is_named_or_else_is_one_hidden_module)
{
	OWNED(symbolizer)
	symbolizer = symbolizer_with((struct symbolizer_options){ .is_live = true });
	uint64_t address = running_address(" T schedule\n");

	REQUIRE_OK(symbolizer_map_running_kernel(symbolizer));
	const struct site *site =
		symbolizer_site(symbolizer, KERNEL_PID, 1, address ? address + 4 : TEXT);

	REQUIRE(site->module && site->module->kind == MODULE_KERNEL);
	if (!address)
		CU_ASSERT(!site->symbol && site->module->unnamed_cause == UNNAMED_KERNEL_HIDDEN);
	SKIP_UNLESS(SEES_KERNEL_ADDRESSES);
	ASSERT_NAME(address + 4, "schedule");
	ASSERT_NAME(running_address(" T vfs_read\n"), "vfs_read");
	CU_ASSERT_EQUAL(symbolizer_find_mapping(symbolizer, KERNEL_PID, 1, address)->start,
			running_address(" _text\n") ?: running_address(" _stext\n"));
}
