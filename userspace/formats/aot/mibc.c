/*
 * Writes a .mibc, the profile that crossgen2, NativeAOT and MonoVM compile with. It is an assembly
 * whose code is never run: each group's method loads the tokens of the profile's methods, and
 * AssemblyDictionary lists the groups. See MibcEmitter.cs in dotnet/runtime.
 */
#include "formats/aot/resolver.h"
#include "formats/nettrace/details.h"

#define PUBLIC_STATIC 0x16

enum opcode {
	OP_LOAD_DOUBLE = 0x23,
	OP_POP = 0x26,
	OP_RETURN = 0x2a,
	OP_LOAD_STRING = 0x72,
	OP_LOAD_TOKEN = 0xd0,
};

struct listed_method {
	uint32_t token;
	uint32_t group;
	uint64_t weight;
};

struct mibc {
	struct resolver resolver;
	struct intern_table groups;
	struct hash_map places; /* a token -> an index into `methods`, plus 1 */
	VECTOR(struct listed_method) methods;
	size_t counts[RESOLUTION_COUNT];
};

static void mibc_deinit(struct mibc *mibc)
{
	resolver_deinit(&mibc->resolver);
	intern_table_deinit(&mibc->groups);
	hash_map_deinit(&mibc->places);
	vector_deinit(&mibc->methods);
}

static struct error *add_method(struct mibc *mibc, const struct described *method)
{
	struct resolved_method found = {};
	struct error *error = resolver_find(&mibc->resolver, method, &found);
	CLEANUP(buffer_deinit) struct buffer group = found.group;

	mibc->counts[found.resolution]++;
	if (error || found.resolution != RESOLVED)
		return error;
	struct hash_entry *place = hash_map_insert(&mibc->places, found.token);
	struct listed_method listed = { found.token,
					intern(&mibc->groups, group.data, group.size) };

	TRY_ALLOC(place && listed.group != INTERN_FAILED &&
		  (place->number || vector_push(&mibc->methods, listed)));
	place->number = place->number ?: mibc->methods.count;
	/* Each of a method's descriptions has the weight of all its samples. */
	mibc->methods.items[place->number - 1].weight =
		max_u64(mibc->methods.items[place->number - 1].weight, method->weight);
	return NULL;
}

static void write_instruction(struct buffer *code, enum opcode opcode, uint32_t token)
{
	buffer_u8(code, opcode);
	buffer_u32(code, token);
}

/* Empties `code`, and returns the method's token. */
static uint32_t define_method(struct assembly_writer *writer, const char *name, struct buffer *code)
{
	/* It takes and returns nothing. */
	const struct buffer signature = { (uint8_t[]){ 0, 0, 1 }, 3 };
	struct assembly_row row = { { assembly_writer_body(writer, code), 0, PUBLIC_STATIC,
				      assembly_writer_string(writer, name),
				      assembly_writer_blob(writer, &signature), 1 } };

	code->size = 0;
	return TABLE_METHOD << 24 | assembly_writer_row(writer, TABLE_METHOD, row);
}

/* MonoVM skips a profile that names another runtime, and only CoreCLR has __Canon. */
static void write_configuration(struct references *references)
{
	const char *const words[] = { "FormatVersion", "1.0", "Runtime",
				      references->has_shared_code ? "CoreCLR" : "Mono" };
	CLEANUP(buffer_deinit) struct buffer code = {};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		write_instruction(&code, OP_LOAD_STRING,
				  assembly_writer_literal(&references->writer, words[i]));
		buffer_append(&code, (uint8_t[]){ OP_POP, OP_POP }, i % 2 ? 2 : 0);
	}
	buffer_u8(&code, OP_RETURN);
	define_method(&references->writer, "MibcConfig", &code);
}

static int compare_methods(const void *left, const void *right)
{
	const struct listed_method *a = left;
	const struct listed_method *b = right;

	return compare_u64(a->group, b->group) ?: compare_u64(a->token, b->token);
}

static void write_groups(struct mibc *mibc)
{
	struct assembly_writer *writer = &mibc->resolver.references.writer;
	CLEANUP(buffer_deinit) struct buffer dictionary = {};
	CLEANUP(buffer_deinit) struct buffer code = {};
	char name[32];

	vector_sort(&mibc->methods, compare_methods);
	vector_for_each(method, &mibc->methods) {
		write_instruction(&code, OP_LOAD_TOKEN, method->token);
		if (method->weight) {
			write_instruction(&code, OP_LOAD_STRING,
					  assembly_writer_literal(writer, "ExclusiveWeight"));
			buffer_u8(&code, OP_LOAD_DOUBLE);
			buffer_append(&code, &(double){ (double)method->weight }, sizeof(double));
		}
		buffer_u8(&code, OP_POP);
		if (method + 1 < mibc->methods.items + mibc->methods.count &&
		    method[1].group == method->group)
			continue;
		snprintf(name, sizeof(name), "Assemblies_%u", method->group);
		write_instruction(
			&dictionary, OP_LOAD_STRING,
			assembly_writer_literal(writer, intern_get(&mibc->groups, method->group)));
		write_instruction(&dictionary, OP_LOAD_TOKEN, define_method(writer, name, &code));
		buffer_u8(&dictionary, OP_POP);
	}
	define_method(writer, "AssemblyDictionary", &dictionary);
}

static void explain_omissions(const struct mibc *mibc, const struct logger *logger)
{
	const char *missing = mibc->resolver.missing;

	if (mibc->counts[LACKS_ASSEMBLY])
		log_warning(
			logger,
			"leaving out %zu methods whose assemblies were not found%s%s; name their "
			"folders with --assemblies",
			mibc->counts[LACKS_ASSEMBLY], *missing ? ", such as " : "", missing);
	if (mibc->counts[OF_ANOTHER_BUILD])
		log_warning(logger,
			    "leaving out %zu methods that their assemblies do not hold; those have "
			    "been rebuilt since",
			    mibc->counts[OF_ANOTHER_BUILD]);
	if (mibc->counts[LACKS_ARGUMENTS])
		log_warning(
			logger,
			"leaving out %zu generic methods whose type arguments were not recorded; "
			"record from the program's start",
			mibc->counts[LACKS_ARGUMENTS]);
}

static struct error *write_profile(const described_vector *methods, const described_vector *images,
				   const struct export_options *options, FILE *out, size_t total)
{
	CLEANUP(mibc_deinit) struct mibc mibc = {};

	(void)total; /* it counts a method once for each time that it was described */
	vector_for_each(folder, &options->aot.assembly_folders)
		TRY(assemblies_add_folder(&mibc.resolver.assemblies, *folder, strlen(*folder)));
	TRY(resolver_add_images(&mibc.resolver, images, methods));
	vector_for_each(method, methods)
		TRY(add_method(&mibc, method));
	explain_omissions(&mibc, options->logger);
	if (!mibc.methods.count)
		return error_create("no method of %s could be listed", options->title);
	log_warning(options->logger, "the profile lists %zu methods", mibc.methods.count);
	write_groups(&mibc);
	write_configuration(&mibc.resolver.references);
	return assembly_writer_finish(&mibc.resolver.references.writer, "profile", out);
}

static struct error *create_sink(const struct export_options *options, FILE *out,
				 struct sink **sink)
{
	static const struct aot_format format = {
		".NET",
		CLR_METHOD_TAG,
		CLR_MODULE_TAG,
		true,
		"no .NET methods; make it with `mixprof record -- dotnet PROGRAM`",
		write_profile
	};

	return aot_chooser_create(&format, options, out, sink);
}

const struct exporter mibc_exporter = {
	.name = "mibc",
	.extensions = (const char *const[]){ ".mibc", NULL },
	.is_binary = true,
	.detail = DETAIL_RAW_FRAMES,
	.create_sink = create_sink,
	.takes_several_streams = true,
	.complete = aot_chooser_complete,
};
