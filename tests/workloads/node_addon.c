/* An addon for node_stacks.js. Node-API is stable, so it needs no headers. */
#include <stddef.h>
#include <stdint.h>

typedef void *callback(void *env, void *info);

int napi_get_cb_info(void *env, void *info, size_t *count, void **arguments, void **self,
		     void **data);
int napi_call_function(void *env, void *self, void *function, size_t count, void **arguments,
		       void **result);
int napi_create_function(void *env, const char *name, size_t length, callback *function, void *data,
			 void **result);
int napi_set_named_property(void *env, void *object, const char *name, void *value);

static __attribute__((noipa)) void *c_inner(void *env, void *self, void *function)
{
	void *result = NULL;

	napi_call_function(env, self, function, 0, NULL, &result);
	return result;
}

static void *c_outer(void *env, void *info)
{
	size_t count = 1;
	void *function;
	void *self;

	napi_get_cb_info(env, info, &count, &function, &self, NULL);

	void *volatile result = c_inner(env, self, function);

	return result;
}

/* For a while, fills the pointers in a function's SharedFunctionInfo with junk and cycles. */
static void *spoil(void *env, void *info)
{
	static unsigned round;
	size_t count = 1;
	uintptr_t *handle;

	napi_get_cb_info(env, info, &count, (void **)&handle, NULL, NULL);

	uintptr_t function = *handle;
	volatile uintptr_t *shared = (uintptr_t *)(((uintptr_t *)(function - 1))[SHARED_WORD] - 1);
	uintptr_t junk[] = { (uintptr_t)shared + 1, function, UINTPTR_MAX, 0x7fffffff00000000, 1 };
	size_t word = 1 + round % 5;
	uintptr_t saved = shared[word];

	shared[word] = junk[round++ / 5 % 5];
	for (volatile int i = 0; i < 1000000; i++)
		continue;
	shared[word] = saved;
	return NULL;
}

static void add(void *env, void *exports, const char *name, callback *function)
{
	void *value;

	napi_create_function(env, name, SIZE_MAX, function, NULL, &value);
	napi_set_named_property(env, exports, name, value);
}

void *napi_register_module_v1(void *env, void *exports)
{
	add(env, exports, "callBack", c_outer);
	add(env, exports, "spoil", spoil);
	return exports;
}
