/*
 * The exported Mono functions that the hook calls. They are looked up at run time, because a host
 * may load Mono privately, and so that the hook builds without Mono's headers.
 */
#pragma once

#include "common/macros.h"

typedef struct MonoAppContext MonoAppContext;
typedef struct MonoAssembly MonoAssembly;
typedef struct MonoClass MonoClass;
typedef struct MonoClassField MonoClassField;
typedef struct MonoCounter MonoCounter;
typedef struct MonoDebugMethodInfo MonoDebugMethodInfo;
typedef struct MonoDomain MonoDomain;
typedef struct MonoImage MonoImage;
typedef struct MonoJitInfo MonoJitInfo;
typedef struct MonoMethod MonoMethod;
typedef struct MonoMethodSignature MonoMethodSignature;
typedef struct MonoObject MonoObject;
typedef struct MonoThread MonoThread;
typedef struct MonoType MonoType;
typedef struct MonoVTable MonoVTable;

typedef struct {
	int32_t id;
	uint32_t count : 22;
	MonoType *arguments[];
} MonoGenericInst;

typedef struct {
	MonoGenericInst *class_instance;
	MonoGenericInst *method_instance;
} MonoGenericContext;

typedef struct {
	uint32_t il_offset;
	uint32_t native_offset;
} MonoDebugLineNumberEntry;

/* Only its first fields. */
typedef struct {
	const uint8_t *code_start;
	uint32_t code_size;
	uint32_t prologue_end;
	uint32_t epilogue_begin;
	const uint8_t *wrapper_address;
	uint32_t line_count;
	MonoDebugLineNumberEntry *lines;
} MonoDebugMethodJitInfo;

typedef struct {
	char *file;
	uint32_t row;
} MonoDebugSourceLocation;

#define MONO_DEBUG_FORMAT_MONO 1

enum mono_gc_event {
	MONO_GC_EVENT_END = 5,
	MONO_GC_EVENT_PRE_START_WORLD = 8,
	MONO_GC_EVENT_POST_START_WORLD = 9,
	MONO_GC_EVENT_PRE_STOP_WORLD_LOCKED = 10,
	MONO_GC_EVENT_POST_START_WORLD_UNLOCKED = 11,
};

enum mono_code_buffer {
	MONO_CODE_METHOD,
	MONO_CODE_METHOD_TRAMPOLINE,
	MONO_CODE_UNBOX,
	MONO_CODE_IMT,
	MONO_CODE_GENERICS,
	MONO_CODE_SPECIFIC,
	MONO_CODE_HELPER,
	MONO_CODE_MONITOR,
	MONO_CODE_DELEGATE_INVOKE,
	MONO_CODE_EXCEPTION_HANDLING,
};

#define MONO_FUNCTIONS(X)                                                                          \
	X(void *, profiler_create, void *)                                                         \
	X(void, free, void *)                                                                      \
	X(char *, pmip, const void *)                                                              \
	X(int64_t, gc_get_heap_size, void)                                                         \
	X(int32_t, profiler_enable_allocations, void)                                              \
	X(void, profiler_set_gc_allocation_callback, void *, void *)                               \
	X(void, profiler_set_gc_roots_callback, void *, void *)                                    \
	X(void, gc_collect, int)                                                                   \
	X(int, gc_max_generation, void)                                                            \
	X(int, gc_walk_heap, int, void *, void *)                                                  \
	X(uint32_t, gchandle_new_weakref, MonoObject *, int32_t)                                   \
	X(MonoObject *, gchandle_get_target, uint32_t)                                             \
	X(void, gchandle_free, uint32_t)                                                           \
	X(MonoClass *, object_get_class, MonoObject *)                                             \
	X(unsigned int, object_get_size, MonoObject *)                                             \
	X(char *, type_get_name, MonoType *)                                                       \
	X(MonoClass *, vtable_class, MonoVTable *)                                                 \
	X(MonoDomain *, vtable_domain, MonoVTable *)                                               \
	X(MonoClassField *, class_get_fields, MonoClass *, void **)                                \
	X(uint32_t, field_get_flags, MonoClassField *)                                             \
	X(uint32_t, field_get_offset, MonoClassField *)                                            \
	X(const char *, field_get_name, MonoClassField *)                                          \
	X(MonoThread *, thread_attach, MonoDomain *)                                               \
	X(void, thread_detach, MonoThread *)                                                       \
	X(void, counters_foreach, void *, void *)                                                  \
	X(int, counters_sample, MonoCounter *, void *, int)                                        \
	X(const char *, counter_get_name, MonoCounter *)                                           \
	X(int, counter_get_type, MonoCounter *)                                                    \
	X(int, counter_get_section, MonoCounter *)                                                 \
	X(int, counter_get_unit, MonoCounter *)                                                    \
	X(int, counter_get_variance, MonoCounter *)                                                \
	X(MonoDomain *, get_root_domain, void)                                                     \
	X(MonoDomain *, domain_get, void)                                                          \
	X(int32_t, domain_get_id, MonoDomain *)                                                    \
	X(const char *, domain_get_friendly_name, MonoDomain *)                                    \
	X(int32_t, context_get_id, MonoAppContext *)                                               \
	X(MonoImage *, assembly_get_image, MonoAssembly *)                                         \
	X(const char *, image_get_name, MonoImage *)                                               \
	X(const char *, image_get_filename, MonoImage *)                                           \
	X(const char *, image_get_guid, MonoImage *)                                               \
	X(int32_t, image_is_dynamic, MonoImage *)                                                  \
	X(MonoImage *, class_get_image, MonoClass *)                                               \
	X(const char *, class_get_name, MonoClass *)                                               \
	X(const char *, class_get_namespace, MonoClass *)                                          \
	X(MonoClass *, class_get_nesting_type, MonoClass *)                                        \
	X(MonoType *, class_get_type, MonoClass *)                                                 \
	X(MonoGenericContext *, class_get_context, MonoClass *)                                    \
	X(MonoClass *, class_from_mono_type, MonoType *)                                           \
	X(int, type_get_type, MonoType *)                                                          \
	X(char *, method_full_name, MonoMethod *, int32_t)                                         \
	X(const char *, method_get_name, MonoMethod *)                                             \
	X(MonoClass *, method_get_class, MonoMethod *)                                             \
	X(uint32_t, method_get_token, MonoMethod *)                                                \
	X(MonoGenericContext *, method_get_context, MonoMethod *)                                  \
	X(MonoMethodSignature *, method_signature, MonoMethod *)                                   \
	X(uint32_t, signature_get_param_count, MonoMethodSignature *)                              \
	X(char *, signature_full_name, MonoMethodSignature *)                                      \
	X(MonoMethod *, jit_info_get_method, MonoJitInfo *)                                        \
	X(const void *, jit_info_get_code_start, MonoJitInfo *)                                    \
	X(int, jit_info_get_code_size, MonoJitInfo *)                                              \
	X(int32_t, debug_enabled, void)                                                            \
	X(void, debug_init, int)                                                                   \
	X(MonoDebugMethodInfo *, debug_lookup_method, MonoMethod *)                                \
	X(MonoDebugMethodJitInfo *, debug_find_method, MonoMethod *, MonoDomain *)                 \
	X(MonoDebugSourceLocation *, debug_method_lookup_location, MonoDebugMethodInfo *, int)     \
	X(void, debug_free_source_location, MonoDebugSourceLocation *)                             \
	X(void, debug_free_method_jit_info, MonoDebugMethodJitInfo *)

struct mono_api {
	void *library;
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
	MONO_FUNCTIONS(DECLARE)
#undef DECLARE
};

extern struct mono_api mono;

/* Binds to the Mono that holds the code at `address`. False if it lacks any function. */
bool mono_api_bind(const void *address);
/* Calls mono_profiler_set_EVENT_callback(), if this Mono has it. */
void mono_api_subscribe(void *profiler, const char *event, void *callback);
