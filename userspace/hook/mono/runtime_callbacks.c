#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "hook/mono/callbacks.h"
#include "hook/mono/describe.h"
#include "hook/mono/event_ring.h"
#include "hook/mono/heap_shot.h"
#include "hook/mono/thread_id.h"
#include "hook/mono/writer.h"
#include "stream/event.h"

#define MAX_REMEMBERED_BYTES (1 << 20) /* of class names, for each image */

/* Mono has no event for a class's unload, so we keep the names until their image goes. */
struct loaded_image {
	struct loaded_image *next;
	MonoImage *image;
	struct buffer class_names;
};

/* Only the loader takes this lock, never the collector, and it is not held across a Mono call. */
static pthread_mutex_t images_lock = PTHREAD_MUTEX_INITIALIZER;
static struct loaded_image *images;

/* Shutting down collects and unloads everything, which says nothing about the program. */
static _Atomic bool is_shutting_down;

/* Guarded by the collector's own lock. */
static struct {
	uint64_t start_time;
	uint64_t end_time; /* 0 while the world is stopped */
	uint32_t collections[2];
} pause_state;

void report_event(struct mono_record record, const char *name, const void *detail)
{
	record.type = MONO_RECORD_RUNTIME;
	if (!is_shutting_down)
		event_ring_add(record, name, detail);
}

static void report(enum runtime_event_kind kind, uint64_t value, const char *name)
{
	report_event((struct mono_record){ .kind = kind, .value = value }, name, NULL);
}

/*
 * One event for each collection, as GC.CollectionCount() counts them. Where several share a pause,
 * the one of the oldest generation carries its whole length.
 */
static void report_pause(void)
{
	uint64_t duration = pause_state.end_time - pause_state.start_time;

	for (size_t generation = ARRAY_SIZE(pause_state.collections); generation-- > 0;) {
		for (; pause_state.collections[generation]; pause_state.collections[generation]--) {
			struct mono_record record = {
				.kind = RUNTIME_GC,
				.time = pause_state.end_time,
				.extent = duration,
				.value = generation,
			};

			report_event(record, NULL, NULL);
			duration = 0;
		}
	}
}

static void on_gc_event(void *profiler, enum mono_gc_event event, uint32_t generation,
			int32_t is_serial)
{
	(void)profiler;
	(void)is_serial;
	heap_shot_note_collection(event, generation);
	if (event == MONO_GC_EVENT_PRE_STOP_WORLD_LOCKED) {
		pause_state.start_time = clock_now();
		pause_state.end_time = 0;
	} else if (event == MONO_GC_EVENT_POST_START_WORLD) {
		pause_state.end_time = clock_now();
		report_pause();
	} else if (event == MONO_GC_EVENT_END) {
		pause_state.collections[generation > 0]++;
		/* SGen ends a collection inside its pause, and Boehm after it. */
		if (pause_state.end_time)
			report_pause();
	} else if (event == MONO_GC_EVENT_POST_START_WORLD_UNLOCKED && !is_shutting_down) {
		report_collected_objects();
	}
}

static void report_thread(enum runtime_event_kind kind, pthread_t thread, const char *name)
{
	report_event((struct mono_record){ .kind = kind, .tid = thread_id(thread) }, name, NULL);
}

static void on_thread_started(void *profiler, uintptr_t thread)
{
	(void)profiler;
	announce_early_trampolines();
	report_thread(RUNTIME_THREAD_START, thread, NULL);
}

static void on_thread_stopped(void *profiler, uintptr_t thread)
{
	(void)profiler;
	report_thread(RUNTIME_THREAD_END, thread, NULL);
}

static void on_thread_name(void *profiler, uintptr_t thread, const char *name)
{
	(void)profiler;
	report_thread(RUNTIME_THREAD_NAME, thread, name);
}

/* A new domain gets its name just after its domain_loaded event. */
static void on_domain_name(void *profiler, MonoDomain *domain, const char *name)
{
	(void)profiler;
	report(RUNTIME_DOMAIN_LOAD, mono.domain_get_id(domain), name);
}

static void on_domain_unloading(void *profiler, MonoDomain *domain)
{
	(void)profiler;
	heap_shot_note_domain_unloading();
	report(RUNTIME_DOMAIN_UNLOAD, mono.domain_get_id(domain),
	       mono.domain_get_friendly_name(domain));
}

static void on_context_loaded(void *profiler, MonoAppContext *context)
{
	(void)profiler;
	report(RUNTIME_CONTEXT_LOAD, mono.context_get_id(context), NULL);
}

/* The context's object has been collected by now, so there is no id to read. */
static void on_context_unloaded(void *profiler, MonoAppContext *context)
{
	(void)profiler;
	(void)context;
	report(RUNTIME_CONTEXT_UNLOAD, 0, NULL);
}

static const char *assembly_name(MonoAssembly *assembly)
{
	MonoImage *image = mono.assembly_get_image(assembly);

	return image ? mono.image_get_name(image) : NULL;
}

static void on_assembly_loaded(void *profiler, MonoAssembly *assembly)
{
	(void)profiler;
	report(RUNTIME_ASSEMBLY_LOAD, 0, assembly_name(assembly));
}

static void on_assembly_unloading(void *profiler, MonoAssembly *assembly)
{
	(void)profiler;
	report(RUNTIME_ASSEMBLY_UNLOAD, 0, assembly_name(assembly));
}

static void lock_images(void)
{
	pthread_mutex_lock(&images_lock);
}

static void unlock_images(void)
{
	pthread_mutex_unlock(&images_lock);
}

static struct loaded_image **find_image(const MonoImage *image)
{
	struct loaded_image **link = &images;

	while (*link && (*link)->image != image)
		link = &(*link)->next;
	return link;
}

static void on_image_loaded(void *profiler, MonoImage *image)
{
	(void)profiler;
	report(RUNTIME_IMAGE_LOAD, 0, mono.image_get_filename(image));
}

static void on_image_unloading(void *profiler, MonoImage *image)
{
	(void)profiler;
	lock_images();
	struct loaded_image **link = find_image(image);
	cleanup_free struct loaded_image *loaded = *link;

	if (loaded)
		*link = loaded->next;
	unlock_images();

	if (loaded) {
		const char *names = (const char *)loaded->class_names.data;

		for (size_t at = 0; at < loaded->class_names.size; at += strlen(names + at) + 1)
			report(RUNTIME_CLASS_UNLOAD, 0, names + at);
		buffer_deinit(&loaded->class_names);
	}
	report(RUNTIME_IMAGE_UNLOAD, 0, mono.image_get_filename(image));
}

static void remember_class(MonoImage *image, const char *name)
{
	lock_images();
	struct loaded_image **link = find_image(image);

	if (!*link && (*link = calloc(1, sizeof(**link))))
		(*link)->image = image;
	if (*link && (*link)->class_names.size < MAX_REMEMBERED_BYTES)
		buffer_string(&(*link)->class_names, name);
	unlock_images();
}

static void on_class_loaded(void *profiler, MonoClass *class)
{
	char name[MAX_CLASS_NAME];

	(void)profiler;
	describe_class(name, sizeof(name), class);
	report(RUNTIME_CLASS_LOAD, 0, name);
	if (is_defined_class(class))
		remember_class(mono.class_get_image(class), name);
}

static void on_initialized(void *profiler)
{
	(void)profiler;
	writer_watch_heap(true);
}

static void on_shutdown_begin(void *profiler)
{
	(void)profiler;
	writer_watch_heap(false);
	is_shutting_down = true;
	heap_shot_shut_down();
	/* A host may end with _exit(), which runs no destructor. */
	writer_flush();
}

void runtime_callbacks_subscribe(void *profiler)
{
	pthread_atfork(lock_images, unlock_images, unlock_images);
	mono_api_subscribe(profiler, "gc_event", on_gc_event);
	mono_api_subscribe(profiler, "thread_started", on_thread_started);
	mono_api_subscribe(profiler, "thread_stopped", on_thread_stopped);
	mono_api_subscribe(profiler, "thread_name", on_thread_name);
	mono_api_subscribe(profiler, "domain_name", on_domain_name);
	mono_api_subscribe(profiler, "domain_unloading", on_domain_unloading);
	mono_api_subscribe(profiler, "context_loaded", on_context_loaded);
	mono_api_subscribe(profiler, "context_unloaded", on_context_unloaded);
	mono_api_subscribe(profiler, "assembly_loaded", on_assembly_loaded);
	mono_api_subscribe(profiler, "assembly_unloading", on_assembly_unloading);
	mono_api_subscribe(profiler, "image_loaded", on_image_loaded);
	mono_api_subscribe(profiler, "image_unloading", on_image_unloading);
	mono_api_subscribe(profiler, "class_loaded", on_class_loaded);
	mono_api_subscribe(profiler, "runtime_initialized", on_initialized);
	mono_api_subscribe(profiler, "runtime_shutdown_begin", on_shutdown_begin);
}
