/* The half of symbolizer.h that answers questions. */
#include "symbolizer/kernel/symbols.h"
#include "symbolizer/space/address_space.h"
#include "target/memory.h"

static struct process *process_at(const struct symbolizer *symbolizer, int pid, uint64_t time)
{
	struct process *process = process_find(symbolizer, pid);

	return process && time >= process->born_time ? process : NULL;
}

/* A recording knows its own modules by build-id alone. Without one, a file could be any version. */
static bool is_unverified(const struct symbolizer *symbolizer, const struct module_entry *entry)
{
	return entry->is_defined && !entry->module.build_id.size && !symbolizer->options.symfs;
}

static const struct symbol *find_file_symbol(struct symbolizer *symbolizer, struct process *process,
					     struct module_entry *entry, uint64_t offset)
{
	uint64_t id = entry->module.id;
	struct recent_symbol *recent =
		&symbolizer->recent_symbols[hash_combine(id << 40, offset) % RECENT_SYMBOLS];

	if (recent->module_id == id && recent->offset == offset &&
	    recent->module_version == entry->version) {
		entry->last_used = symbolizer->modules.trims;
		return recent->symbol;
	}
	if (!process_open_module(symbolizer, process, entry))
		return NULL;

	const struct symbol *symbol = module_file_symbol(&symbolizer->modules, entry, offset);

	*recent = (struct recent_symbol){ id, offset, entry->version, symbol };
	return symbol;
}

static const struct symbol *find_symbol(struct symbolizer *symbolizer, struct process *process,
					const struct frame *frame)
{
	struct module_entry *entry = module_entry_of(frame->module);
	const struct symbol *defined = module_defined_symbol(entry, frame->offset);

	if (defined)
		return defined;
	if (entry->kernel)
		return kernel_find_symbol(symbolizer, entry, frame->offset);
	return is_unverified(symbolizer, entry)
		       ? NULL
		       : find_file_symbol(symbolizer, process, entry, frame->offset);
}

static struct frame look_up(struct symbolizer *symbolizer, struct process *process, uint64_t time,
			    uint64_t address)
{
	const struct mapping *mapping = process_find_mapping(symbolizer, process, time, address);
	struct method_view *view =
		process_find_code(symbolizer, process, time, address, address + 1);
	struct frame frame = { .address = address, .offset = address, .mapping = mapping };

	if (view) {
		frame.module = &process->jit->module;
		frame.symbol = &view->symbol;
		frame.is_ambiguous = view->is_ambiguous;
	} else if (mapping) {
		frame.module = mapping->module;
		frame.offset = address - mapping->start + mapping->offset;
		frame.symbol = find_symbol(symbolizer, process, &frame);
	}
	return frame;
}

static struct frame resolve_slowly(struct symbolizer *symbolizer, struct process *process,
				   uint64_t time, uint64_t address)
{
	struct frame frame = look_up(symbolizer, process, time, address);

	if (!frame.symbol && process->pid == KERNEL_PID && kernel_rescan(symbolizer, time))
		frame = look_up(symbolizer, process, time, address);
	if (frame.symbol || !frame.module || frame.module->unnamed_cause != UNNAMED_JIT)
		return frame;
	struct module_entry *entry = module_entry_of(frame.module);

	if (entry == process->jit && late_names_is_settled(&entry->late_names, address)) {
		process_renew_jit_module(symbolizer, process);
		return resolve_slowly(symbolizer, process, time, address);
	}
	late_names_wait(&entry->late_names, frame.offset);
	return frame;
}

static uint64_t stamp_for(const struct process *process, const struct frame *frame)
{
	return frame->symbol ? process->epoch : process->generation;
}

static const struct frame *recall(struct symbolizer *symbolizer, const struct process *process,
				  uint64_t address)
{
	const struct cached_frame *set = frame_cache_set(&symbolizer->cache, process->pid, address);

	for (const struct cached_frame *cached = set; cached < set + FRAME_CACHE_WAYS; cached++) {
		if (cached->frame.address != address ||
		    cached->stamp != stamp_for(process, &cached->frame))
			continue;
		struct module_entry *entry = module_entry_of(cached->frame.module);

		entry->last_used = symbolizer->modules.trims;
		if (cached->module_version ==
		    (cached->is_defined ? entry->defined_version : entry->version))
			return &cached->frame;
	}
	return NULL;
}

static void remember(struct symbolizer *symbolizer, const struct process *process,
		     const struct frame *frame)
{
	/* An unnamed kernel address may get its name from a later scan. */
	if (!frame->module ||
	    (!frame->symbol && process->pid == KERNEL_PID && symbolizer->kernel.is_visible))
		return;
	const struct module_entry *entry = module_entry_of(frame->module);
	bool is_defined =
		frame->symbol && frame->symbol == module_defined_symbol(entry, frame->offset);
	struct cached_frame cached = {
		.stamp = stamp_for(process, frame),
		.module_version = is_defined ? entry->defined_version : entry->version,
		.is_defined = is_defined,
		.frame = *frame,
	};

	frame_cache_add(&symbolizer->cache, process->pid, &cached);
}

void symbolizer_resolve(struct symbolizer *symbolizer, int pid, uint64_t time,
			const uint64_t *addresses, size_t count, struct frame *frames)
{
	struct process *process = process_at(symbolizer, pid, time);
	bool is_present = process && time >= process->changed_time;

	for (size_t i = 0; i < count; i++) {
		const struct cached_frame *set =
			frame_cache_set(&symbolizer->cache, pid, addresses[i]);

		__builtin_prefetch(&set[0]);
		__builtin_prefetch(&set[1]);
	}
	for (size_t i = 0; i < count; i++) {
		const struct frame *known =
			is_present ? recall(symbolizer, process, addresses[i]) : NULL;

		if (known) {
			frames[i] = *known;
			__builtin_prefetch(known->symbol); /* for whoever asked */
		} else if (process) {
			frames[i] = resolve_slowly(symbolizer, process, time, addresses[i]);
			if (is_present)
				remember(symbolizer, process, &frames[i]);
		} else {
			frames[i] =
				(struct frame){ .address = addresses[i], .offset = addresses[i] };
		}
	}
}

uint64_t symbolizer_generation(const struct symbolizer *symbolizer, int pid)
{
	const struct process *process = process_find(symbolizer, pid);

	return process ? process->generation : 0;
}

uint64_t symbolizer_names_stamp(const struct symbolizer *symbolizer, int pid, uint64_t time)
{
	const struct process *process = process_at(symbolizer, pid, time);

	if (!process || time < process->changed_time)
		return 0;
	return hash_combine(hash_combine(0, process->epoch), symbolizer->redefinitions);
}

static struct source_frame announced_line(const struct symbol *symbol, uint64_t offset)
{
	size_t low = 0;

	for (size_t high = symbol->line_count; low < high;) {
		size_t middle = (low + high) / 2;

		if (symbol->lines[middle].offset <= offset - symbol->offset)
			low = middle + 1;
		else
			high = middle;
	}
	/* The prologue counts as part of the first line. */
	const struct code_line *line = &symbol->lines[low ? low - 1 : 0];

	return (struct source_frame){ .file = line->file, .line = line->line };
}

static bool file_has_symbol(struct symbolizer *symbolizer, const struct frame *frame)
{
	const struct symbol *own = module_file_symbol(
		&symbolizer->modules, module_entry_of(frame->module), frame->offset);

	return own && frame->symbol && own->offset == frame->symbol->offset &&
	       own->size == frame->symbol->size && strcmp(own->name, frame->symbol->name) == 0;
}

size_t symbolizer_source_frames(struct symbolizer *symbolizer, const struct frame *frame,
				struct source_frame *out, size_t capacity)
{
	struct module_entry *entry = frame->module ? module_entry_of(frame->module) : NULL;
	const struct source_frame *found;
	size_t count = 0;

	out[0] = (struct source_frame){};
	if (frame->symbol && frame->symbol->line_count)
		out[0] = announced_line(frame->symbol, frame->offset);
	else if (entry && process_open_module(symbolizer, NULL, entry) &&
		 (!is_unverified(symbolizer, entry) || file_has_symbol(symbolizer, frame)))
		count = module_source_frames(&symbolizer->modules, entry, frame->offset, &found);
	if (!count)
		return 1;
	/* If they do not all fit, those next to the outermost are left out. */
	size_t inlined = min_u64(count, capacity) - 1;

	memcpy(out, found, inlined * sizeof(*out));
	out[inlined] = found[count - 1];
	return inlined + 1;
}

const struct mapping *symbolizer_find_mapping(struct symbolizer *symbolizer, int pid, uint64_t time,
					      uint64_t address)
{
	struct process *process = process_at(symbolizer, pid, time);

	return process ? process_find_mapping(symbolizer, process, time, address) : NULL;
}

struct process_traits symbolizer_traits(const struct symbolizer *symbolizer, int pid)
{
	const struct process *process = process_find(symbolizer, pid);

	return process ? process->traits : (struct process_traits){};
}

struct loaded_code *symbolizer_find_code(struct symbolizer *symbolizer, int pid, uint64_t time,
					 uint64_t address, uint64_t limit)
{
	struct process *process = process_at(symbolizer, pid, time);
	struct method_view *view = process ? process_find_code(symbolizer, process, time, address,
							       max_u64(limit, address + 1))
					   : NULL;

	return view ? &view->code : NULL;
}

static bool read_announced(const struct method_view *view, uint64_t address, void *out, size_t size)
{
	const struct code_info *code = view ? &view->code.info : NULL;

	if (!code || !code->bytes || size > code->start + code->size - address)
		return false;
	memcpy(out, (const char *)code->bytes + (address - code->start), size);
	return true;
}

static bool read_mapped(struct symbolizer *symbolizer, struct process *process,
			const struct mapping *mapping, uint64_t address, void *out, size_t size)
{
	struct module_entry *entry = mapping ? module_entry_of(mapping->module) : NULL;

	return entry && size <= mapping->end - address &&
	       process_open_module(symbolizer, process, entry) &&
	       elf_file_read(entry->file, address - mapping->start + mapping->offset, out, size) ==
		       size;
}

bool symbolizer_read_code(struct symbolizer *symbolizer, int pid, uint64_t time, uint64_t address,
			  void *out, size_t size)
{
	struct process *process = process_at(symbolizer, pid, time);

	if (!process)
		return false;
	return read_announced(process_find_code(symbolizer, process, time, address, address + 1),
			      address, out, size) ||
	       read_mapped(symbolizer, process,
			   process_find_mapping(symbolizer, process, time, address), address, out,
			   size) ||
	       (process->target &&
		memory_read(&(struct memory){ process->target }, address, out, size));
}

/* What an unwinder is likely to load from the file, and so keep in memory. */
static size_t unwind_memory(const struct elf_file *file)
{
	static const char *const sections[] = { ".eh_frame", ".eh_frame_hdr", ".debug_frame" };
	GElf_Shdr header;
	size_t size = 1;

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		size += elf_file_section(file, sections[i], &header) ? header.sh_size : 0;
	return size;
}

struct module_files symbolizer_module_files(struct symbolizer *symbolizer, int pid,
					    struct module *module, bool with_debug)
{
	struct module_entry *entry = module_entry_of(module);
	struct module_files files = { .fd = -1, .unwind = &entry->unwind };

	if (!process_open_module(symbolizer, process_find(symbolizer, pid), entry))
		return files;
	const struct elf_file *debug =
		with_debug ? module_debug_file(&symbolizer->modules, entry) : NULL;

	if (!entry->unwind_memory)
		entry->unwind_memory = unwind_memory(entry->file);
	files.elf = entry->file->elf;
	files.fd = entry->file->fd;
	files.debug = debug ? debug->elf : NULL;
	return files;
}
