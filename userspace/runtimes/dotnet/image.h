/*
 * The extent of methods in a ReadyToRun assembly, which the runtime's events leave out. It comes
 * from the PE file's table of functions (readytorun-format.md in dotnet/runtime).
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

struct image;

/*
 * `fd` is borrowed, and `mapped_offset` is where the mapping of the code starts in it, since a
 * single-file program holds many images. `*out` is NULL if there is no such image.
 */
struct error *image_create(int fd, uint64_t mapped_offset, struct image **out);
void image_destroy(struct image *image);
DEFINE_OWNED(image)

/* The bytes that it holds. 0 for NULL. */
size_t image_memory(const struct image *image);
/* The size, with its funclets, of the method that starts at a file offset. 0 if none does. */
uint32_t image_method_size(const struct image *image, int fd, uint64_t offset);

bool image_read_entry_points(const struct image *image, int fd, struct buffer *out);
/* The file offset of the code of a method, counted from 0 in the metadata. 0 if it has none. */
uint64_t image_method_offset(const struct image *image, const struct buffer *entry_points,
			     uint32_t method);
