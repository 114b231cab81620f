/*
 * CUnit tests that register themselves. A file is a suite: build/unit-tests [SUITE...]
 * runs some. A test that asserts nothing fails, unless it has called SKIP_UNLESS.
 */
#pragma once

#include <CUnit/CUnit.h>

#include "common/error.h"

/* The only reasons for which a test may be skipped. main.c decides each without asking mixprof. */
enum unit_condition {
	ON_X86_64,
	MAY_SAMPLE,
	SEES_KERNEL_ADDRESSES,
};

/* Counts the running test as skipped if the condition does not hold. */
bool unit_skips(enum unit_condition condition);
void unit_register(const char *file, const char *name, void (*run)(void));
/* Records an assertion that `error` is NULL, or that its message holds `expected`. Consumes it. */
bool unit_check_error(struct error *error, const char *expected, const char *file, int line);

#define TEST(name)                                                                                 \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void register_##name(void)                             \
	{                                                                                          \
		unit_register(__FILE__, #name, name);                                              \
	}                                                                                          \
	static void name(void)

#define SKIP_UNLESS(condition)                                                                     \
	do {                                                                                       \
		if (unit_skips(condition))                                                         \
			return;                                                                    \
	} while (0)

/* Unlike CUnit's fatal assertions these return, so cleanup attributes still run. */
#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		bool holds_ = (condition);                                                         \
		CU_assertImplementation(holds_, __LINE__, #condition, __FILE__, "", CU_FALSE);     \
		if (!holds_)                                                                       \
			return;                                                                    \
	} while (0)

#define REQUIRE_OK(call)                                                                           \
	do {                                                                                       \
		if (!unit_check_error((call), NULL, __FILE__, __LINE__))                           \
			return;                                                                    \
	} while (0)

#define ASSERT_FAILS(call, expected) unit_check_error((call), (expected), __FILE__, __LINE__)
