#include "target/target.h"

#include <errno.h>

#include "target/memory.h"
#include "target/open.h"
#include "tests/unit/unit.h"

#define MEBIBYTE ((size_t)1 << 20)
#define NO_SUCH_PID ((1 << 22) + 1)

static struct targets *new_targets(void)
{
	struct targets *targets;

	if (!unit_check_error(targets_create(0, &targets), NULL, __FILE__, __LINE__))
		abort();
	return targets;
}

TEST(a_process_that_is_gone_gets_its_ancestors_root_and_never_ours)
{
	OWNED(targets) targets = new_targets();
	struct target *orphan = targets_acquire(targets, NO_SUCH_PID, clock_now());
	struct target_file file;

	REQUIRE_OK(targets_note_fork(targets, getpid(), NO_SUCH_PID + 1, clock_now()));
	struct target *child = targets_acquire(targets, NO_SUCH_PID + 1, clock_now());
	OWNED(target_error) error = target_open(orphan, "/etc/passwd", NULL, &file);

	target_identify(orphan);
	target_identify(child);
	CU_ASSERT(error && error->code == ENOENT && orphan->owner.uid == UNKNOWN_OWNER.uid);
	CU_ASSERT(target_root(child) && child->owner.uid == geteuid());
	target_release(orphan);
	target_release(child);
}

TEST(a_target_never_answers_for_the_next_owner_of_its_pid)
{
	OWNED(targets) targets = new_targets();
	/* The stream told of this pid before we were born. */
	struct target *target = targets_acquire(targets, getpid(), 1);
	int value = 7;

	CU_ASSERT_FALSE(target_is_alive(target));
	CU_ASSERT_PTR_NULL(target_root(target));
	CU_ASSERT_EQUAL(memory_u32(&(struct memory){ .target = target }, (uintptr_t)&value), 0);
	target_release(target);
}

TEST(memory_reads_end_at_an_exec)
{
	OWNED(targets) targets = new_targets();
	struct memory memory = { .target = targets_acquire(targets, getpid(), clock_now()) };
	int value = 7;

	CU_ASSERT_EQUAL(memory_u32(&memory, (uintptr_t)&value), 7);
	REQUIRE_OK(targets_note_name(targets, getpid(), clock_now(), "next", true));
	CU_ASSERT(memory_u32(&memory, (uintptr_t)&value) == 0 && memory.failed);
	target_release(memory.target);
}

TEST(memory_is_read_again_once_a_rescan_finds_an_exec)
{
	OWNED(targets) targets = new_targets();
	struct target *target = targets_acquire(targets, getpid(), clock_now());

	/* As if its memory had been opened while another program's stack was there. */
	target->stack_start = 1;
	CU_ASSERT_EQUAL(target_open_memory(target), ESRCH);
	REQUIRE_OK(targets_note_rescan(targets, getpid(), clock_now(), true));
	CU_ASSERT_EQUAL(target_open_memory(target), 0);
	target_release(target);
}

static struct error *count_notice(void *count, int pid, const char *text)
{
	*(int *)count += pid == NO_SUCH_PID && text[0];
	return NULL;
}

TEST(a_target_is_reported_once_for_each_cause)
{
	OWNED(targets) targets = new_targets();
	struct target *target = targets_acquire(targets, NO_SUCH_PID, 0);
	int count = 0;

	for (int i = 0; i < 5; i++) {
		target_report(target, target_error_create(0, "file %d is odd", i));
		target_report(target, target_error_create(0, "table %d is odd", i));
	}
	REQUIRE_OK(targets_flush_notices(targets, true, count_notice, &count));
	CU_ASSERT_EQUAL(count, 2);
	target_release(target);
}

TEST(greedy_targets_leave_memory_for_a_modest_one)
{
	struct allowance allowance;
	struct share shares[51] = {};

	allowance_init(&allowance, 256 * MEBIBYTE);
	for (size_t i = 0; i < ARRAY_SIZE(shares); i++) {
		shares[i].allowance = &allowance;
		while (i < 50 && share_take_memory(&shares[i], MEBIBYTE))
			continue;
	}
	CU_ASSERT_EQUAL(shares[0].memory_used, 128 * MEBIBYTE);
	CU_ASSERT(share_take_memory(&shares[50], MEBIBYTE));
	CU_ASSERT(allowance.memory_used <= 256 * MEBIBYTE);
}
