#include "target/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/unit/unit.h"

static const char *const links[][2] = {
	{ "absolute", "/file" }, { "climbing", "../../../file" },
	{ "up", ".." },          { "outside", "/etc/passwd" },
	{ "loop", "loop" },
};

struct sandbox {
	char path[32];
	int root;
};

static void sandbox_init(struct sandbox *box)
{
	*box = (struct sandbox){ .path = "/tmp/mixprof-root-XXXXXX" };
	REQUIRE(mkdtemp(box->path));
	box->root = open(box->path, O_PATH);
	REQUIRE(mknodat(box->root, "file", S_IFREG | 0600, 0) == 0);
	REQUIRE(mkfifoat(box->root, "fifo", 0600) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		REQUIRE(symlinkat(links[i][1], box->root, links[i][0]) == 0);
}

static void sandbox_deinit(struct sandbox *box)
{
	unlinkat(box->root, "file", 0);
	unlinkat(box->root, "fifo", 0);
	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		unlinkat(box->root, links[i][0], 0);
	close(box->root);
	rmdir(box->path);
}

static int outcome(int root, const char *path, struct target_file_rules rules)
{
	cleanup_close int fd = -1;
	OWNED(error) error = target_file_open(root, path, &rules, &fd);

	return error ? error->code : 0;
}

static bool follows_the_rules(int root)
{
	static const struct {
		const char *path;
		bool refuse_link;
		int code;
	} cases[] = {
		{ "/file", true, 0 },          { "/../../file", false, 0 },
		{ "/absolute", false, 0 },     { "/climbing", false, 0 },
		{ "/up/up/./file", true, 0 },  { "/absolute", true, ELOOP },
		{ "/outside", false, ENOENT }, { "/up/up/etc/passwd", false, ENOENT },
		{ "/loop", false, ELOOP },     { "/fifo", false, EINVAL },
		{ "/", false, EINVAL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct target_file_rules rules = { .refuse_link = cases[i].refuse_link };

		if (outcome(root, cases[i].path, rules) != cases[i].code)
			return false;
	}
	return true;
}

TEST(paths_stay_inside_the_root_and_lead_to_regular_files)
{
	CLEANUP(sandbox_deinit) struct sandbox box;

	sandbox_init(&box);
	CU_ASSERT(follows_the_rules(box.root));
}

TEST(the_same_holds_on_a_kernel_without_openat2)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat2, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { ARRAY_SIZE(code), code };
	CLEANUP(sandbox_deinit) struct sandbox box;
	int status = -1;

	sandbox_init(&box);
	pid_t child = fork();

	if (child == 0) {
		/* Emulators refuse filters, and then this repeats the test above. */
		prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
		prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
		_exit(!follows_the_rules(box.root));
	}
	CU_ASSERT(waitpid(child, &status, 0) == child && status == 0);
}

TEST(another_users_file_is_refused)
{
	CLEANUP(sandbox_deinit) struct sandbox box;
	uid_t owner = getuid() ?: 1234;

	sandbox_init(&box);
	REQUIRE(fchownat(box.root, "file", owner, -1, 0) == 0);
	struct target_file_rules rules = { .check_owner = true, .owner = owner };

	CU_ASSERT_EQUAL(outcome(box.root, "/file", rules), 0);
	rules.owner++;
	CU_ASSERT_EQUAL(outcome(box.root, "/file", rules), EPERM);
}
