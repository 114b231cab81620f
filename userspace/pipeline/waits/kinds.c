#include "pipeline/waits/kinds.h"

#include <sys/syscall.h>

#include "bpf/abi/wait.h"
#include "pipeline/waits/frames.h"

struct wait_kinds {
	struct sink sink;
	struct id_memo site_rules;
	struct buffer labels;
};

static enum wait_kind kind_of_file(enum file_kind file)
{
	return file == FILE_IS_STORED   ? WAIT_DISK
	       : file == FILE_IS_SOCKET ? WAIT_NETWORK
	       : file == FILE_IS_PIPE   ? WAIT_PIPE
					: WAIT_UNKNOWN;
}

/* Every futex is WAIT_CONDITION here. */
static enum wait_kind kind_of_call(struct record_call call)
{
	switch (call.number) {
	case SYS_futex:
	case SYS_semop:
	case SYS_semtimedop:
	case SYS_msgrcv:
	case SYS_msgsnd:
	case SYS_mq_timedreceive:
	case SYS_mq_timedsend:
		return WAIT_CONDITION;
	case SYS_flock:
		return WAIT_LOCK;
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
		return WAIT_SLEEP;
	case SYS_read:
	case SYS_readv:
	case SYS_pread64:
	case SYS_preadv:
	case SYS_preadv2:
	case SYS_write:
	case SYS_writev:
	case SYS_pwrite64:
	case SYS_pwritev:
	case SYS_pwritev2:
	case SYS_sendfile:
	case SYS_splice:
		/* What is left is an eventfd, a timerfd, a signalfd and the like. */
		return kind_of_file(call.file_kind) ?: WAIT_CONDITION;
	case SYS_accept:
	case SYS_accept4:
	case SYS_connect:
	case SYS_recvfrom:
	case SYS_recvmsg:
	case SYS_recvmmsg:
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_sendmmsg:
	case SYS_shutdown:
		return WAIT_NETWORK;
	case SYS_fsync:
	case SYS_fdatasync:
	case SYS_sync:
	case SYS_syncfs:
	case SYS_sync_file_range:
	case SYS_msync:
	case SYS_io_getevents:
		return WAIT_DISK;
#ifdef __x86_64__
	case SYS_poll:
	case SYS_select:
#endif
	case SYS_ppoll:
	case SYS_pselect6:
		return call.file_kind == FILE_IS_ABSENT ? WAIT_SLEEP
							: kind_of_file(call.file_kind) ?: WAIT_POLL;
#ifdef __x86_64__
	case SYS_epoll_wait:
#endif
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
	case SYS_io_uring_enter:
		return WAIT_POLL;
#ifdef __x86_64__
	case SYS_vfork:
#endif
	case SYS_wait4:
	case SYS_waitid:
		return WAIT_CHILD;
#ifdef __x86_64__
	case SYS_pause:
#endif
	case SYS_rt_sigsuspend:
	case SYS_rt_sigtimedwait:
		return WAIT_SIGNAL;
	default:
		return WAIT_UNKNOWN;
	}
}

/* What ended a poll tells which of its files it was for. */
static enum wait_kind kind_of_poll(const struct record_switch *wake_up)
{
	if (wake_up->cause == WOKEN_BY_NETWORK)
		return WAIT_NETWORK;
	if (wake_up->cause == WOKEN_BY_DISK)
		return WAIT_DISK;
	if (wake_up->cause != WOKEN_BY_THREAD)
		return WAIT_POLL;
	enum wait_kind deed = kind_of_call(wake_up->call);

	return deed == WAIT_NETWORK || deed == WAIT_PIPE || deed == WAIT_CONDITION ? deed
										   : WAIT_POLL;
}

static struct error *find_blocked_kind(struct wait_kinds *stage, const struct sample *sample,
				       enum wait_kind *kind)
{
	const struct record_switch *wake_up = sample->wake_up;
	struct record_call call = sample->switch_out->call;
	enum wait_kind by_frames;

	TRY(wait_kind_from_kernel_frames(sample, &stage->site_rules, &by_frames));
	*kind = by_frames ?: kind_of_call(call) ?: WAIT_OTHER;
	if (*kind == WAIT_CONDITION) {
		TRY(wait_kind_from_user_frames(sample, &stage->site_rules, &by_frames));
		*kind = by_frames ?: call.is_for_mutex ? WAIT_LOCK : WAIT_CONDITION;
	}
	if (wake_up && *kind == WAIT_POLL)
		*kind = kind_of_poll(wake_up);
	if (wake_up && wake_up->cause == WOKEN_BY_TIMER &&
	    (*kind == WAIT_CONDITION || *kind == WAIT_SIGNAL))
		*kind = WAIT_SLEEP;
	return NULL;
}

static struct error *find_kind(struct wait_kinds *stage, const struct sample *sample,
			       enum wait_kind *kind)
{
	const struct record_switch *out = sample->switch_out;

	if (out->flags & SWITCH_RUNNABLE)
		*kind = out->flags & SWITCH_THROTTLED ? WAIT_THROTTLED : WAIT_CPU;
	else if (out->flags & SWITCH_STOPPED)
		*kind = WAIT_STOPPED;
	else if (out->flags & SWITCH_FOR_IO && out->call.number != SYS_io_uring_enter)
		*kind = WAIT_DISK; /* io_uring counts its waits for sockets too as iowait */
	else
		return find_blocked_kind(stage, sample, kind);
	return NULL;
}

/* A label that does not fit in the set is left out. */
static void put_label(struct wait_kinds *stage, const char *key, const char *text, bool is_number)
{
	error_destroy(label_set_put(&stage->labels, (struct label){ key, text, is_number }));
}

static void put_waker(struct wait_kinds *stage, const struct record_switch *wake_up)
{
	static const char *const causes[WAKE_CAUSE_COUNT] = {
		[WOKEN_BY_TIMER] = "[timer]",
		[WOKEN_BY_NETWORK] = "[network]",
		[WOKEN_BY_DISK] = "[disk]",
		[WOKEN_BY_INTERRUPT] = "[interrupt]",
	};
	char text[THREAD_NAME_SIZE] = "";

	memcpy(text, wake_up->waker_name, THREAD_NAME_SIZE - 1);
	put_label(stage, WAKER_LABEL, causes[wake_up->cause] ?: text, false);
	if (!wake_up->waker_tid)
		return;
	snprintf(text, sizeof(text), "%u", wake_up->waker_tid);
	put_label(stage, WAKER_TID_LABEL, text, true);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct wait_kinds *stage = container_of(sink, struct wait_kinds, sink);
	struct sample *sample = &event->sample;
	enum wait_kind kind;

	if (event->kind != EVENT_SAMPLE || !sample->switch_out)
		return sink_consume(sink->next, event);
	TRY(find_kind(stage, sample, &kind));
	stage->labels.size = 0;
	buffer_append(&stage->labels, sample->labels.bytes, sample->labels.size);
	put_label(stage, WAIT_LABEL, wait_kind_name(kind), false);
	if (sample->wake_up)
		put_waker(stage, sample->wake_up);
	TRY_ALLOC(!stage->labels.failed);
	sample->labels = (struct label_set){ stage->labels.data, stage->labels.size };
	return sink_consume(sink->next, event);
}

static void destroy(struct sink *sink)
{
	struct wait_kinds *stage = container_of(sink, struct wait_kinds, sink);

	id_memo_deinit(&stage->site_rules);
	buffer_deinit(&stage->labels);
	free(stage);
}

struct error *wait_kinds_create(struct sink *next, struct sink **out)
{
	struct wait_kinds stage = { SINK(next, .consume = consume, .destroy = destroy) };

	return sink_create(&stage, sizeof(stage), out);
}
