#include "runtimes/dotnet/tables/lines.h"

#include <errno.h>
#include <limits.h>

#include "common/text.h"
#include "runtimes/dotnet/tables/debug_info.h"
#include "target/open.h"

#define MAX_EMBEDDED_SIZE (16 << 20)
#define MAX_FILES_SIZE 65536

static bool read_from(const struct byte_source *file, const struct pdb_reference *reference,
		      uint32_t row, struct method_lines *lines)
{
	struct metadata pdb;
	uint32_t document = 0;
	uint32_t position = 0;

	if (!pdb_parse(&pdb, file, reference->id))
		return false;
	if (!pdb_read_points(&pdb, row, &lines->points))
		lines->points.count = 0;
	vector_for_each(point, &lines->points) {
		if (point->document != document || !document) {
			document = point->document;
			position = lines->files.size;
			if (position > MAX_FILES_SIZE ||
			    !pdb_read_document(&pdb, document, &lines->files)) {
				lines->points.count = 0;
				break;
			}
		}
		point->document = position;
	}
	return true;
}

static bool read_embedded(struct clr_process *clr, struct clr_module *module,
			  const struct pdb_reference *reference, uint32_t row,
			  struct method_lines *lines)
{
	CLEANUP(buffer_deinit) struct buffer inflated = {};
	const struct buffer *bytes = module->embedded_pdb.size ? &module->embedded_pdb : &inflated;

	if (!bytes->size && !pdb_inflate(&reference->embedded, MAX_EMBEDDED_SIZE, &inflated))
		return false;

	struct byte_source file = byte_source_over(bytes->data, bytes->size);
	bool is_read = read_from(&file, reference, row, lines);

	if (!is_read || !module->is_remembered || bytes != &inflated)
		return is_read;
	/* To inflate it again for each method would cost too much. */
	if (!clr_hold_memory(clr, inflated.size))
		return false;
	module->embedded_pdb = inflated;
	inflated = (struct buffer){};
	return true;
}

/* Also true if the file system has yet to answer. */
static bool read_file(struct clr_process *clr, const char *path,
		      const struct pdb_reference *reference, uint32_t row,
		      struct method_lines *lines)
{
	struct target_file file;

	if (path[0] != '/' || !text_ends_with(path, ".pdb"))
		return false;

	OWNED(target_error) error = target_open(clr->settled.target, path, NULL, &file);

	if (error)
		return error->code == EAGAIN;

	cleanup_close int fd = file.fd;
	struct byte_source bytes = byte_source_of_file(&fd, file.status.st_size);

	return read_from(&bytes, reference, row, lines);
}

/* Whether the module has a PDB. */
static bool read_lines(struct clr_process *clr, struct clr_module *module, uint32_t row,
		       struct method_lines *lines)
{
	struct pdb_reference reference;
	char beside[PATH_MAX];

	if (!pdb_find_reference(&module->image, &reference))
		return false;
	if (reference.embedded.size)
		return read_embedded(clr, module, &reference, row, lines);

	/* One that was loaded from bytes is in no list, so do not list again for each method. */
	uint64_t since = module->is_remembered && module->pdb_time ? module->pdb_time : clock_now();
	const char *assembly = clr_mapped_path(clr, module->image.bytes.start, since);
	const char *name = text_base_name(reference.path);

	module->pdb_time = since;
	name = strrchr(name, '\\') ? strrchr(name, '\\') + 1 : name;
	snprintf(beside, sizeof(beside), "%.*s%s", (int)(text_base_name(assembly) - assembly),
		 assembly, name);
	return read_file(clr, beside, &reference, row, lines) ||
	       read_file(clr, reference.path, &reference, row, lines);
}

bool method_lines_read(struct clr_process *clr, const struct clr_method *method,
		       struct method_lines *lines)
{
	struct clr_module scratch;
	struct clr_module *module = method->module ? clr_module_open(clr, method->module,
								     method->is_permanent, &scratch)
						   : NULL;

	if (module && !module->lacks_pdb)
		module->lacks_pdb = !read_lines(clr, module, method->row, lines);
	return lines->points.count;
}

void method_lines_deinit(struct method_lines *lines)
{
	vector_deinit(&lines->points);
	buffer_deinit(&lines->files);
}

const struct sequence_point *method_lines_find(const struct method_lines *lines, uint32_t il_offset)
{
	size_t count = il_offset >= IL_FIRST_SPECIAL ? 0 : lines->points.count;
	size_t next = partition_point(i, 1, count, lines->points.items[i].il_offset <= il_offset);

	return &lines->points.items[next - 1];
}
