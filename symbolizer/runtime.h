/* The languages that frames and samples are told apart by. */
#pragma once

/* Recordings store these numbers, which must stay below 32. */
enum runtime_id {
	RUNTIME_ID_NONE = 0,
	RUNTIME_ID_MONO = 1,
	RUNTIME_ID_DOTNET = 2,
	RUNTIME_ID_JAVA = 3,
	RUNTIME_ID_NODE = 4,
	RUNTIME_ID_PYTHON = 5,
	RUNTIME_ID_RUBY = 6,
	RUNTIME_ID_PHP = 7,
	RUNTIME_ID_PERL = 8,
	RUNTIME_ID_GO = 9,
	RUNTIME_ID_COUNT,
};

/* Such as "python", which is also its adapter's name. Empty for none. */
const char *runtime_id_name(enum runtime_id id);
/* None if `name` is NULL or unknown. */
enum runtime_id runtime_id_find(const char *name);
