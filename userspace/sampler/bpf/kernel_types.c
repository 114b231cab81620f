#include "sampler/bpf/kernel_types.h"

#include <bpf/btf.h>
#include <errno.h>

#include "common/file.h"
#include "common/hash_map.h"
#include "common/intern.h"

struct extract {
	struct btf *kernel;
	struct btf *copy;
	struct intern_table names;
	u32_vector old_ids;      /* of each type of the copy, which counts from 1 */
	struct hash_map new_ids; /* by old id */
};

static void extract_deinit(struct extract *extract)
{
	btf__free(extract->kernel);
	btf__free(extract->copy);
	intern_table_deinit(&extract->names);
	vector_deinit(&extract->old_ids);
	hash_map_deinit(&extract->new_ids);
}

/* Turns the kernel's id of a type into the copy's. A new one is copied when its turn comes. */
static struct error *renumber(struct extract *extract, uint32_t *id)
{
	if (!*id)
		return NULL;
	struct hash_entry *entry = hash_map_insert(&extract->new_ids, *id);

	TRY_ALLOC(entry && (entry->number || vector_push(&extract->old_ids, *id)));
	*id = entry->number = entry->number ?: extract->old_ids.count;
	return NULL;
}

static struct error *renumber_parts(struct extract *extract, struct btf_type *type)
{
	/* To CO-RE all pointers are alike, and what they lead to would be most of the kernel. */
	if (btf_is_ptr(type))
		type->type = 0;
	if (btf_is_mod(type) || btf_is_typedef(type))
		TRY(renumber(extract, &type->type));
	if (btf_is_array(type)) {
		TRY(renumber(extract, &btf_array(type)->type));
		TRY(renumber(extract, &btf_array(type)->index_type));
	}
	for (uint32_t i = 0; btf_is_composite(type) && i < btf_vlen(type); i++)
		TRY(renumber(extract, &btf_members(type)[i].type));
	return NULL;
}

/* NULL unless it is a struct with a name. */
static const char *struct_name(const struct btf *btf, uint32_t id)
{
	const struct btf_type *type = btf__type_by_id(btf, id);

	return btf_is_struct(type) && type->name_off ? btf__name_by_offset(btf, type->name_off)
						     : NULL;
}

static struct error *choose_structs(struct extract *extract, const struct btf *wanted)
{
	const char *name;

	for (uint32_t id = 1; id < btf__type_cnt(wanted); id++) {
		if ((name = struct_name(wanted, id)))
			TRY_ALLOC(intern_copy(&extract->names, name));
	}
	for (uint32_t id = 1, count = btf__type_cnt(extract->kernel); id < count; id++) {
		if ((name = struct_name(extract->kernel, id)) &&
		    intern_find(&extract->names, name, strlen(name)) != INTERN_FAILED)
			TRY(renumber(extract, &(uint32_t){ id }));
	}
	return NULL;
}

struct error *kernel_types_write(const struct btf *wanted, int fd)
{
	CLEANUP(extract_deinit) struct extract extract = { .copy = btf__new_empty() };
	uint32_t size;

	TRY_ALLOC(extract.copy);
	if (!(extract.kernel = btf__parse_raw(KERNEL_TYPES_PATH)))
		return error_from_errno(errno, "cannot read " KERNEL_TYPES_PATH);
	TRY(choose_structs(&extract, wanted));
	for (size_t i = 0; i < extract.old_ids.count; i++) {
		int id = btf__add_type(extract.copy, extract.kernel,
				       btf__type_by_id(extract.kernel, extract.old_ids.items[i]));

		if (id < 0)
			return error_from_errno(-id, "cannot copy a type of " KERNEL_TYPES_PATH);
		TRY(renumber_parts(&extract, (struct btf_type *)btf__type_by_id(extract.copy, id)));
	}
	const void *bytes = btf__raw_data(extract.copy, &size);
	int code = bytes ? file_write_all(fd, bytes, size) : ENOMEM;

	return code ? error_from_errno(code, "cannot keep the kernel's types for libbpf") : NULL;
}
