#include "formats/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "common/file.h"

#define FEED_SIZE (256 << 10)
#define COPY_SIZE 65536
#define LARGEST_COPY (UINT64_C(16) << 30)
/* Deflate stops at 1,032 to 1, which takes a file of one repeated byte. */
#define LARGEST_GZIP_RATIO 900
#define SMALL_COPY (16 << 20) /* any ratio will do up to here */
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)

static const struct reader *const readers[] = {
	&perf_data_reader,
	&gcdump_reader, /* before the next, whose oldest form starts the same way */
	&nettrace_reader,
	&mlpd_reader,
	/* These have no magic. */
	&pprof_reader,
	&folded_reader,
};

static struct error *read_head(struct reader_input *input)
{
	struct stat status;

	if (fstat(input->fd, &status) != 0)
		return error_from_errno(errno, "cannot read %s", input->path);
	if (S_ISDIR(status.st_mode))
		return error_create("%s is a folder; name a recording in it", input->path);
	if (isatty(input->fd))
		return error_create("%s is a terminal, not a recording", input->path);
	input->size =
		S_ISREG(status.st_mode) && lseek(input->fd, 0, SEEK_CUR) == 0 ? status.st_size : 0;
	for (input->head_size = 0; input->head_size < sizeof(input->head);) {
		ssize_t count = TEMP_FAILURE_RETRY(read(input->fd, input->head + input->head_size,
							sizeof(input->head) - input->head_size));

		if (count < 0)
			return error_from_errno(errno, "cannot read %s", input->path);
		if (count == 0)
			break;
		input->head_size += count;
	}
	return input->head_size ? NULL : error_create("%s is empty", input->path);
}

/* A nameless temporary file that takes the input's place. */
struct copy {
	const struct reader_input *input;
	const char *folder;
	int fd;
	uint64_t size;
	bool is_gzip;
	z_stream gzip;
	int gzip_status;
};

static void copy_deinit(struct copy *copy)
{
	close_pointer(&copy->fd);
	inflateEnd(&copy->gzip);
}

static struct error *copy_append(struct copy *copy, const void *data, size_t size)
{
	copy->size += size;
	if (copy->size > LARGEST_COPY)
		return error_create("%s is past the limit of %" PRIu64
				    " GB for gzip or a pipe; save it as a plain file",
				    copy->input->path, LARGEST_COPY >> 30);
	int code = file_write_all(copy->fd, data, size);

	return code ? error_from_errno(code, "cannot copy %s to %s (TMPDIR picks another folder)",
				       copy->input->path, copy->folder)
		    : NULL;
}

static bool is_gzip_damaged(const struct copy *copy)
{
	return copy->gzip_status < 0 && copy->gzip_status != Z_BUF_ERROR;
}

static struct error *copy_inflate(struct copy *copy, const uint8_t *data, size_t size)
{
	uint8_t out[COPY_SIZE];

	copy->gzip.next_in = (uint8_t *)data;
	copy->gzip.avail_in = size;
	do {
		/* A gzip file may be several in a row. */
		if (copy->gzip_status == Z_STREAM_END)
			inflateReset(&copy->gzip);
		copy->gzip.next_out = out;
		copy->gzip.avail_out = sizeof(out);
		copy->gzip_status = inflate(&copy->gzip, Z_NO_FLUSH);
		TRY(copy_append(copy, out, sizeof(out) - copy->gzip.avail_out));
	} while (!is_gzip_damaged(copy) &&
		 (copy->gzip.avail_in || (!copy->gzip.avail_out && copy->gzip_status == Z_OK)));
	return NULL;
}

static struct error *copy_fill(struct copy *copy)
{
	const struct reader_input *input = copy->input;
	uint8_t bytes[COPY_SIZE];
	uint64_t offset = 0;

	memcpy(bytes, input->head, input->head_size);
	for (ssize_t count = input->head_size; count && !is_gzip_damaged(copy);
	     count = TEMP_FAILURE_RETRY(read(input->fd, bytes, sizeof(bytes)))) {
		if (count < 0)
			return error_from_errno(errno, "cannot read %s", input->path);
		TRY(copy->is_gzip ? copy_inflate(copy, bytes, count)
				  : copy_append(copy, bytes, count));
		offset += count - copy->gzip.avail_in;
		if (copy->size > SMALL_COPY && copy->size / LARGEST_GZIP_RATIO > offset)
			return error_create(
				"%s unpacks past the limit of %d times its size; if it is a "
				"recording, unpack it with gunzip",
				input->path, LARGEST_GZIP_RATIO);
	}
	if (!copy->is_gzip || copy->gzip_status == Z_STREAM_END)
		return NULL;
	struct error *damage =
		error_create("%s is a gzip file that is %s at offset %" PRIu64, input->path,
			     is_gzip_damaged(copy) ? "damaged" : "cut off", offset);

	if (!copy->size)
		return damage;
	log_error(input->logger, damage);
	return NULL;
}

static struct error *replace_with_copy(struct reader_input *input, bool is_gzip)
{
	CLEANUP(copy_deinit)
	struct copy copy = { .input = input,
			     .folder = secure_getenv("TMPDIR") ?: "/tmp",
			     .is_gzip = is_gzip };
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/mixprof-XXXXXX", copy.folder);
	copy.fd = mkostemp(path, O_CLOEXEC);
	if (copy.fd < 0)
		return error_from_errno(errno, "cannot copy %s to %s (TMPDIR picks another folder)",
					input->path, copy.folder);
	unlink(path);
	TRY_ALLOC(!is_gzip || inflateInit2(&copy.gzip, GZIP_WINDOW_BITS) == Z_OK);
	TRY(copy_fill(&copy));
	close(input->fd);
	input->fd = take_fd(&copy.fd);
	lseek(input->fd, 0, SEEK_SET);
	return read_head(input);
}

struct error *reader_open(const char *path, struct reader_input *input,
			  const struct reader **reader)
{
	bool is_standard_input = strcmp(path, "-") == 0;

	input->path = is_standard_input ? "standard input" : path;
	input->fd = is_standard_input ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				      : open(path, O_RDONLY | O_CLOEXEC);
	if (input->fd < 0 && errno == ENOENT)
		return error_from_errno(errno,
					"cannot open %s (name a recording with -i, or make one "
					"with 'mixprof record')",
					path);
	if (input->fd < 0)
		return error_from_errno(errno, "cannot open %s", input->path);
	TRY(read_head(input));
	if (input->head_size >= 2 && input->head[0] == 0x1f && input->head[1] == 0x8b)
		TRY(replace_with_copy(input, true));
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		*reader = readers[i];
		if (!readers[i]->recognizes(input->head, input->head_size))
			continue;
		if (!input->size && readers[i]->needs_seeking &&
		    readers[i]->needs_seeking(input->head, input->head_size))
			return replace_with_copy(input, false);
		return NULL;
	}
	return error_create("%s is not a recording: it starts like no perf.data, .nettrace, .mlpd, "
			    ".gcdump, pprof or folded file",
			    input->path);
}

struct error *reader_feed(struct reader_input *input,
			  struct error *(*feed)(void *context, const void *bytes, size_t size),
			  void *context)
{
	cleanup_free uint8_t *chunk = malloc(FEED_SIZE);
	uint64_t done = input->head_size;

	TRY_ALLOC(chunk);
	TRY(feed(context, input->head, input->head_size));
	for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(input->fd, chunk, FEED_SIZE)));) {
		if (size < 0)
			return error_from_errno(errno, "cannot read it");
		TRY(feed(context, chunk, size));
		done += size;
		if (input->progress)
			input->progress(input->progress_context, done, input->size);
	}
	return NULL;
}
