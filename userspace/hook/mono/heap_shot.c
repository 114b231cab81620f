#include "hook/mono/heap_shot.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/buffer.h"
#include "common/cleanup.h"
#include "common/clock.h"
#include "common/vector.h"
#include "formats/jit/mono_events_format.h"
#include "formats/mlpd/format.h"

#define FLUSH_SIZE (64 << 10)
#define LONGEST_STALL_SECONDS 2
#define CLASS_SLOTS (1 << 20)
#define FIELD_IS_STATIC 0x10
#define FIELD_HAS_NO_SLOT 0x140 /* a constant, or data in the image */

/* The static fields of one class in one domain. */
struct statics {
	const uint8_t *start;
	size_t size;
	MonoClass *class;
	MonoDomain *domain;
};

typedef VECTOR(struct statics) statics_vector;

/* The lock is never held across a call to Mono. */
static pthread_mutex_t statics_lock = PTHREAD_MUTEX_INITIALIZER;
static statics_vector all_statics;

static struct {
	void *profiler;
	_Atomic bool is_running;
	_Atomic bool is_shutting_down;
	/* An unload frees classes, so one that overlaps with a shot ends it. */
	_Atomic uint32_t unloads_begun;
	_Atomic uint32_t unloads_ended;
} shots;

/* While the world is stopped, a thread that holds malloc's lock may be too. So nothing grows. */
struct shot {
	int fd;
	bool has_failed;
	bool has_walked;
	uint32_t unloads;
	struct mlpd_buffer_header header;
	uint64_t time;
	struct buffer events;
	MonoClass **classes; /* a hash set */
	size_t class_count;
};

/* The collector's callbacks run on the thread that asked for the collection. */
static pthread_t shooter;
static struct shot *_Atomic current;

static void send_all(struct shot *shot, const void *data, size_t size)
{
	for (size_t done = 0; done < size && !shot->has_failed;) {
		ssize_t count =
			send(shot->fd, (const char *)data + done, size - done, MSG_NOSIGNAL);

		shot->has_failed = count < 0 && errno != EINTR;
		done += count > 0 ? count : 0;
	}
}

static void flush(struct shot *shot)
{
	shot->header.size = shot->events.size;
	shot->has_failed |= shot->events.failed;
	send_all(shot, &shot->header, sizeof(shot->header));
	send_all(shot, shot->events.data, shot->events.size);
	shot->header.time = shot->time;
	shot->events.size = 0;
}

static struct buffer *begin_event(struct shot *shot, enum mlpd_event type, uint64_t time)
{
	if (shot->events.size >= FLUSH_SIZE)
		flush(shot);
	buffer_u8(&shot->events, type);
	buffer_uleb128(&shot->events, time - shot->time);
	shot->time = time;
	return &shot->events;
}

static void add_object_pointer(struct buffer *out, const MonoObject *object)
{
	buffer_sleb128(out, (int64_t)((uintptr_t)object >> MLPD_OBJECT_SHIFT));
}

static void remember_class(struct shot *shot, MonoClass *class)
{
	size_t slot = ((uintptr_t) class * UINT64_C(0x9e3779b97f4a7c15) >> 40) % CLASS_SLOTS;

	while (shot->classes[slot] && shot->classes[slot] != class)
		slot = (slot + 1) % CLASS_SLOTS;
	if (!shot->classes[slot] && shot->class_count < CLASS_SLOTS / 2) {
		shot->classes[slot] = class;
		shot->class_count++;
	}
}

/* Mono gives at most 128 references a call, and the size only with the first. */
static int add_object(MonoObject *object, MonoClass *class, uintptr_t size, uintptr_t count,
		      MonoObject **references, uintptr_t *offsets, void *context)
{
	struct shot *shot = context;

	if (shot->has_failed)
		return 0;
	struct buffer *out = begin_event(shot, MLPD_HEAP_OBJECT, shot->time);

	remember_class(shot, class);
	add_object_pointer(out, object);
	buffer_sleb128(out, (intptr_t) class);
	buffer_uleb128(out, align_up(size, 1 << MLPD_OBJECT_SHIFT));
	buffer_u8(out, 0); /* the generation */
	buffer_uleb128(out, count);
	for (size_t i = 0; i < count; i++) {
		buffer_uleb128(out, offsets[i] - (i ? offsets[i - 1] : 0));
		add_object_pointer(out, references[i]);
	}
	return 0;
}

static struct shot *shot_of_this_thread(void)
{
	struct shot *shot = current;

	return shot && pthread_equal(shooter, pthread_self()) ? shot : NULL;
}

static void on_roots(void *profiler, uint64_t count, const uint8_t *const *addresses,
		     MonoObject *const *objects)
{
	struct shot *shot = shot_of_this_thread();

	(void)profiler;
	for (size_t i = 0; shot && !shot->has_walked && i < count; i++) {
		struct buffer *out = begin_event(shot, MLPD_HEAP_ROOTS, shot->time);

		buffer_uleb128(out, 1);
		buffer_sleb128(out, (intptr_t)addresses[i]);
		add_object_pointer(out, objects[i]);
	}
}

static void add_collection_step(struct shot *shot, enum mlpd_gc_step step, uint32_t generation)
{
	struct buffer *out = begin_event(shot, MLPD_GC, clock_now());

	buffer_u8(out, step);
	buffer_u8(out, generation);
}

void heap_shot_note_collection(enum mono_gc_event event, uint32_t generation)
{
	struct shot *shot = shot_of_this_thread();

	if (!shot)
		return;
	if (event == MONO_GC_EVENT_PRE_STOP_WORLD_LOCKED) {
		add_collection_step(shot, MLPD_GC_WORLD_STOPS, generation);
		begin_event(shot, MLPD_HEAP_START, shot->time);
	} else if (event == MONO_GC_EVENT_PRE_START_WORLD && !shot->has_walked) {
		shot->has_walked = mono.gc_walk_heap(0, add_object, shot) == 0;
	} else if (event == MONO_GC_EVENT_POST_START_WORLD) {
		add_collection_step(shot, MLPD_GC_WORLD_RUNS, generation);
	}
}

static bool may_use_classes(struct shot *shot)
{
	shot->has_failed |= shots.unloads_begun != shot->unloads;
	return !shot->has_failed;
}

static void add_static_fields(struct shot *shot, const struct statics *statics)
{
	char *class_name = mono.type_get_name(mono.class_get_type(statics->class));
	void *position = NULL;

	for (MonoClassField *field; (field = mono.class_get_fields(statics->class, &position));) {
		uint32_t flags = mono.field_get_flags(field);
		size_t offset = mono.field_get_offset(field);

		if (!(flags & FIELD_IS_STATIC) || flags & FIELD_HAS_NO_SLOT ||
		    offset >= statics->size)
			continue;
		struct buffer *out = begin_event(shot, MLPD_HEAP_ROOT_RANGE, shot->time);

		/* It reaches to the end, and a reader takes the range that starts nearest. */
		buffer_sleb128(out, (intptr_t)(statics->start + offset));
		buffer_uleb128(out, statics->size - offset);
		buffer_u8(out, MONO_ROOT_STATIC);
		buffer_sleb128(out, 0);
		buffer_printf(out, "%s.", class_name);
		buffer_string(out, mono.field_get_name(field));
	}
	mono.free(class_name);
}

static void add_statics(struct shot *shot)
{
	for (size_t i = 0; may_use_classes(shot); i++) {
		pthread_mutex_lock(&statics_lock);
		struct statics statics =
			i < all_statics.count ? all_statics.items[i] : (struct statics){};

		pthread_mutex_unlock(&statics_lock);
		if (!statics.class)
			return;
		add_static_fields(shot, &statics);
	}
}

static void add_class(struct shot *shot, MonoClass *class)
{
	char *name = mono.type_get_name(mono.class_get_type(class));
	struct buffer *out = begin_event(shot, MLPD_METADATA_LOAD, shot->time);

	buffer_u8(out, MLPD_CLASS);
	buffer_sleb128(out, (intptr_t) class);
	buffer_sleb128(out, 0); /* the image */
	buffer_string(out, name);
	mono.free(name);
	/* Objects name a vtable, so let each class stand for one. */
	out = begin_event(shot, MLPD_METADATA_LOAD, shot->time);
	buffer_u8(out, MLPD_VTABLE);
	buffer_sleb128(out, (intptr_t) class);
	buffer_sleb128(out, 0); /* the domain */
	buffer_sleb128(out, (intptr_t) class);
}

static void send_header(struct shot *shot)
{
	mlpd_write_header(&shot->events, MLPD_NEWEST_VERSION, clock_read(CLOCK_REALTIME), getpid(),
			  "");
	send_all(shot, shot->events.data, shot->events.size);
	shot->events.size = 0;
}

static void take_shot(struct shot *shot)
{
	shooter = pthread_self();
	current = shot;
	mono.profiler_set_gc_roots_callback(shots.profiler, on_roots);
	mono.gc_collect(mono.gc_max_generation());
	mono.profiler_set_gc_roots_callback(shots.profiler, NULL);
	current = NULL;
	add_statics(shot);
	for (size_t slot = 0; slot < CLASS_SLOTS; slot++) {
		if (shot->classes[slot] && may_use_classes(shot))
			add_class(shot, shot->classes[slot]);
	}
	if (shot->has_walked)
		begin_event(shot, MLPD_HEAP_END, clock_now());
	flush(shot);
}

static void *run_shot(void *argument)
{
	struct shot shot = { .fd = (int)(intptr_t)argument,
			     .unloads = shots.unloads_ended,
			     .header.magic = MLPD_BUFFER_MAGIC };
	size_t set_size = CLASS_SLOTS * sizeof(MonoClass *);
	sigset_t none;

	/* The collector stops threads with a signal. */
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	shot.classes =
		mmap(NULL, set_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (shot.classes != MAP_FAILED && buffer_extend(&shot.events, 2 * FLUSH_SIZE) &&
	    !shots.is_shutting_down && may_use_classes(&shot)) {
		shot.events.size = 0;
		send_header(&shot);
		/* Boehm has no generations, and cannot walk its heap. */
		MonoThread *thread = mono.gc_max_generation()
					     ? mono.thread_attach(mono.get_root_domain())
					     : NULL;

		if (thread) {
			take_shot(&shot);
			mono.thread_detach(thread);
		}
	}
	if (shot.classes != MAP_FAILED)
		munmap(shot.classes, set_size);
	buffer_deinit(&shot.events);
	close(shot.fd);
	shots.is_running = false;
	return NULL;
}

static int call_asker(const char *folder)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval stall = { LONGEST_STALL_SECONDS };
	struct ucred peer;
	socklen_t size = sizeof(peer);
	char path[PATH_MAX + 32];

	snprintf(path, sizeof(path), "%s/" MONO_HEAP_SOCKET, folder, getpid());
	/* A socket's address is short, so go through a descriptor. */
	cleanup_close int file = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	cleanup_close int fd =
		file < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
	    (peer.uid != 0 && peer.uid != geteuid()) || fcntl(fd, F_SETFL, 0) != 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &stall, sizeof(stall)) != 0)
		return -1;
	return take_fd(&fd);
}

void heap_shot_poll(const char *folder)
{
	cleanup_close int fd = shots.profiler && !shots.is_running ? call_asker(folder) : -1;
	pthread_t thread;

	if (fd < 0)
		return;
	shots.is_running = true;
	if (pthread_create(&thread, NULL, run_shot, (void *)(intptr_t)fd) != 0) {
		shots.is_running = false;
		return;
	}
	take_fd(&fd);
	pthread_detach(thread);
}

void heap_shot_shut_down(void)
{
	shots.is_shutting_down = true;
	shots.unloads_begun++;
}

static void on_root_register(void *profiler, const uint8_t *start, uintptr_t size, int source,
			     MonoVTable *key, const char *name)
{
	(void)profiler;
	(void)name;
	if (source != MONO_ROOT_STATIC || !key)
		return;
	struct statics statics = { start, size, mono.vtable_class(key), mono.vtable_domain(key) };

	pthread_mutex_lock(&statics_lock);
	/* Without it, the fields only lack their names. */
	(void)vector_push(&all_statics, statics);
	pthread_mutex_unlock(&statics_lock);
}

void heap_shot_note_domain_unloading(void)
{
	shots.unloads_begun++;
}

static void on_domain_unloaded(void *profiler, MonoDomain *domain)
{
	size_t kept = 0;

	(void)profiler;
	pthread_mutex_lock(&statics_lock);
	vector_for_each(statics, &all_statics) {
		if (statics->domain != domain)
			all_statics.items[kept++] = *statics;
	}
	all_statics.count = kept;
	pthread_mutex_unlock(&statics_lock);
	shots.unloads_ended++;
}

static void lock_statics(void)
{
	pthread_mutex_lock(&statics_lock);
}

static void unlock_statics(void)
{
	pthread_mutex_unlock(&statics_lock);
}

void heap_shot_subscribe(void *profiler)
{
	pthread_atfork(lock_statics, unlock_statics, unlock_statics);
	mono_api_subscribe(profiler, "gc_root_register", on_root_register);
	mono_api_subscribe(profiler, "domain_unloaded", on_domain_unloaded);
	shots.profiler = profiler;
}
