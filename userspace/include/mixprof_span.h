/* SPDX-License-Identifier: MIT */
/*
 * Tells profilers which request each thread is working on, so that its samples get the labels
 * trace_id and span_id, and any attributes. It publishes OpenTelemetry's thread context (OTEP 4947)
 * and process context (OTEP 4719), which are not particular to mixprof.
 *
 * It is for C99 or C++ on Linux, with gcc or clang, in any number of files. There is no library.
 * Other profilers, and mixprof once the program is stripped, need an executable to be linked with
 *
 *	-Wl,--export-dynamic-symbol=otel_thread_ctx_v1
 *
 * Only mixprof_span_init() allocates, or calls the kernel.
 */
#ifndef MIXPROF_SPAN_H
#define MIXPROF_SPAN_H

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if !defined(MAP_ANONYMOUS) || !defined(CLOCK_BOOTTIME)
#error "mixprof_span.h needs -D_DEFAULT_SOURCE or -D_GNU_SOURCE in a strict mode such as -std=c11"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define MIXPROF_SPAN_MAX_KEYS 256
#define MIXPROF_SPAN_MAX_KEY_SIZE 100
#define MIXPROF_SPAN_MAX_VALUE_SIZE 255

/* The caller owns it, and keeps it in place from its beginning to its end. */
struct mixprof_span {
	/* The specification's record. */
	uint8_t trace_id[16];
	uint8_t span_id[8];
	uint8_t valid;
	uint8_t trace_flags;
	uint16_t attributes_size;
	uint8_t attributes[612];

	struct mixprof_span *outer;
};

/* The calling thread's innermost span, or NULL. */
extern __thread void *volatile otel_thread_ctx_v1;
__attribute__((weak, visibility("default"))) __thread void *volatile otel_thread_ctx_v1;

/*
 * Publishes the names of the attributes. `keys` ends in NULL, or is NULL for none. Call it once in
 * a process, before other threads use this header. A forked child publishes them again by itself.
 *
 * Returns 0, or an errno value: E2BIG past the limits above, and EEXIST if the process has already
 * published a context. Without it, mixprof still reads the ids.
 */
static inline int mixprof_span_init(const char *const *keys);

/*
 * Makes `span` the calling thread's, until its end. The ids and flags are those of W3C Trace
 * Context. With NULL for both ids, it has only attributes. Spans nest, and inherit nothing.
 */
static inline void mixprof_span_begin(struct mixprof_span *span, const uint8_t trace_id[16],
				      const uint8_t span_id[8], uint8_t trace_flags);

/*
 * Sets an attribute, by its index among the keys. Only the thread that began the span may call it.
 * Returns 0, or E2BIG if the value is too long or the span is full, and then changes nothing.
 */
static inline int mixprof_span_set(struct mixprof_span *span, uint8_t key, const char *value);

/* Ends the calling thread's innermost span, and gives the thread back to the one around it. */
static inline void mixprof_span_end(struct mixprof_span *span);

/* The rest is the implementation. */

/* By this section, mixprof can tell of a program that has lost its symbol. */
__attribute__((used, section(".mixprof_span"))) static const char mixprof_span_mark_ = 1;

/* A profiler reads a record while its thread is interrupted, so only the compiler can reorder. */
#define MIXPROF_SPAN_FENCE_() __atomic_signal_fence(__ATOMIC_SEQ_CST)

static inline void mixprof_span_begin(struct mixprof_span *span, const uint8_t trace_id[16],
				      const uint8_t span_id[8], uint8_t trace_flags)
{
	static const uint8_t zeros[sizeof(span->trace_id)] = { 0 };

	memcpy(span->trace_id, trace_id ? trace_id : zeros, sizeof(span->trace_id));
	memcpy(span->span_id, span_id ? span_id : zeros, sizeof(span->span_id));
	span->valid = 1;
	span->trace_flags = trace_id ? trace_flags : 0;
	span->attributes_size = 0;
	span->outer = (struct mixprof_span *)otel_thread_ctx_v1;
	MIXPROF_SPAN_FENCE_();
	otel_thread_ctx_v1 = span;
}

static inline void mixprof_span_end(struct mixprof_span *span)
{
	otel_thread_ctx_v1 = span->outer;
	MIXPROF_SPAN_FENCE_();
}

static inline int mixprof_span_set(struct mixprof_span *span, uint8_t key, const char *value)
{
	void *current = otel_thread_ctx_v1;
	uint8_t *bytes = span->attributes;
	size_t size = span->attributes_size;
	size_t length = strlen(value);
	size_t old = 0;

	while (old < size && bytes[old] != key)
		old += 2U + bytes[old + 1];
	size_t old_size = old < size ? 2U + bytes[old + 1] : 0;

	if (length > MIXPROF_SPAN_MAX_VALUE_SIZE ||
	    size - old_size + 2 + length > sizeof(span->attributes))
		return E2BIG;
	/* A new attribute is hidden by the size, but moving the old ones is not. */
	if (old_size) {
		otel_thread_ctx_v1 = NULL;
		MIXPROF_SPAN_FENCE_();
		size -= old_size;
		memmove(bytes + old, bytes + old + old_size, size - old);
	}
	bytes[size] = key;
	bytes[size + 1] = (uint8_t)length;
	memcpy(bytes + size + 2, value, length); /* NOLINT(bugprone-not-null-terminated-result) */
	MIXPROF_SPAN_FENCE_();
	span->attributes_size = (uint16_t)(size + 2 + length);
	MIXPROF_SPAN_FENCE_();
	otel_thread_ctx_v1 = current;
	return 0;
}

struct mixprof_span_context_ {
	char signature[8];
	uint32_t version;
	uint32_t payload_size;
	uint64_t published_time;
	uint64_t payload;
};

/* A protobuf message, written from its end, so that each length is known before its place. */
struct mixprof_span_message_ {
	uint8_t *start;
	uint8_t *end;
};

/* Makes a field of all from the message's start up to `end`. */
static inline void mixprof_span_wrap_(struct mixprof_span_message_ *message, int field,
				      const uint8_t *end)
{
	size_t size = (size_t)(end - message->start);
	int shift = size >> 14 ? 14 : size >> 7 ? 7 : 0;

	*--message->start = (uint8_t)(size >> shift);
	while ((shift -= 7) >= 0)
		*--message->start = (uint8_t)(size >> shift | 0x80);
	*--message->start = (uint8_t)(field << 3 | 2);
}

/* As field 1, which is both the key of a KeyValue and the string of an AnyValue. */
static inline void mixprof_span_put_text_(struct mixprof_span_message_ *message, const char *text)
{
	const uint8_t *end = message->start;

	message->start -= strlen(text);
	memcpy(message->start, text, (size_t)(end - message->start));
	mixprof_span_wrap_(message, 1, end);
}

/* Makes an attribute of a ProcessContext from the AnyValue that has just been written. */
static inline void mixprof_span_put_pair_(struct mixprof_span_message_ *message, const char *key,
					  const uint8_t *end)
{
	mixprof_span_wrap_(message, 2, end);
	mixprof_span_put_text_(message, key);
	mixprof_span_wrap_(message, 2, end);
}

static inline struct mixprof_span_message_ *mixprof_span_payload_(void)
{
	static struct mixprof_span_message_ payload;

	return &payload;
}

static inline int mixprof_span_publish_(void)
{
	/* Headers may lack MFD_CLOEXEC | MFD_ALLOW_SEALING, MFD_NOEXEC_SEAL and PR_SET_VMA. */
	const unsigned int flags = 3, no_execution = 8;
	const int set_mapping = 0x53564d41;
	const size_t size = sizeof(struct mixprof_span_context_);
	const struct mixprof_span_message_ *payload = mixprof_span_payload_();
	int fd = (int)syscall(SYS_memfd_create, "OTEL_CTX", flags | no_execution);
	struct timespec now = { 0, 0 };

	if (fd < 0)
		fd = (int)syscall(SYS_memfd_create, "OTEL_CTX", flags);
	void *memory = fd >= 0 && ftruncate(fd, (off_t)size) != 0
			       ? MAP_FAILED
			       : mmap(NULL, size, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	struct mixprof_span_context_ *context = (struct mixprof_span_context_ *)memory;
	int code = errno;

	if (fd >= 0)
		close(fd);
	if (memory == MAP_FAILED)
		return code;
	madvise(memory, size, MADV_DONTFORK);
	clock_gettime(CLOCK_BOOTTIME, &now);
	memcpy(context->signature, "OTEL_CTX", sizeof(context->signature));
	context->version = 2;
	context->payload_size = (uint32_t)(payload->end - payload->start);
	context->payload = (uintptr_t)payload->start;
	__atomic_store_n(&context->published_time,
			 (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec + 1,
			 __ATOMIC_SEQ_CST);
	if (prctl(set_mapping, 0UL, memory, size, "OTEL_CTX") == 0 || fd >= 0)
		return 0;
	code = errno;
	munmap(memory, size);
	return code;
}

static inline void mixprof_span_publish_in_child_(void)
{
	int code = errno;

	mixprof_span_publish_();
	errno = code;
}

static inline int mixprof_span_is_published_(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	int is_found = 0;
	char line[256];

	while (maps && !is_found && fgets(line, sizeof(line), maps))
		is_found = strstr(line, ":OTEL_CTX") != NULL;
	if (maps)
		fclose(maps);
	return is_found;
}

static inline int mixprof_span_init(const char *const *keys)
{
	struct mixprof_span_message_ *payload = mixprof_span_payload_();
	size_t capacity = 128; /* for all but the keys */
	size_t count = 0;

	for (; keys && keys[count]; count++) {
		if (count == MIXPROF_SPAN_MAX_KEYS ||
		    strlen(keys[count]) > MIXPROF_SPAN_MAX_KEY_SIZE)
			return E2BIG;
		capacity += strlen(keys[count]) + 4;
	}
	if (payload->start || mixprof_span_is_published_())
		return EEXIST;
	uint8_t *memory = (uint8_t *)malloc(capacity);

	if (!memory)
		return ENOMEM;
	const uint8_t *end = payload->start = payload->end = memory + capacity;

	while (count--) {
		const uint8_t *item_end = payload->start;

		mixprof_span_put_text_(payload, keys[count]);
		mixprof_span_wrap_(payload, 1, item_end); /* an item of an ArrayValue */
	}
	mixprof_span_wrap_(payload, 5, end); /* the array of an AnyValue */
	mixprof_span_put_pair_(payload, "threadlocal.attribute_key_map", end);
	end = payload->start;
	mixprof_span_put_text_(payload, "tlsdesc_v1_dev");
	mixprof_span_put_pair_(payload, "threadlocal.schema_version", end);

	int code = mixprof_span_publish_();

	if (!code)
		return pthread_atfork(NULL, NULL, mixprof_span_publish_in_child_);
	free(memory);
	payload->start = NULL;
	return code;
}

#ifdef __cplusplus
}
#endif

#endif
