/* The native methods of JavaStacks.java. */
#include <dlfcn.h>
#include <jni.h>
#include <stdint.h>
#include <string.h>

JNIEXPORT jlong Java_JavaStacks_throughC(JNIEnv *env, jclass type, jint depth)
{
	jmethodID descend = (*env)->GetStaticMethodID(env, type, "descend", "(I)J");

	return (*env)->CallStaticLongMethod(env, type, descend, depth) + 1;
}

static uint64_t exported(void *jvm, const char *name)
{
	return *(uint64_t *)dlsym(jvm, name);
}

/*
 * The JVM never reads the offsets that it exports, so it runs on. A reader that follows these ones
 * finds junk in place of lengths, pointers and tables.
 */
JNIEXPORT void Java_JavaStacks_damageTables(JNIEnv *env, jclass type)
{
	void *jvm = dlopen("libjvm.so", RTLD_NOW | RTLD_NOLOAD);
	uint64_t stride = exported(jvm, "gHotSpotVMStructEntryArrayStride");
	uint64_t name = exported(jvm, "gHotSpotVMStructEntryTypeNameOffset");
	uint64_t offset = exported(jvm, "gHotSpotVMStructEntryOffsetOffset");

	(void)env, (void)type;
	for (char *row = (char *)exported(jvm, "gHotSpotVMStructs"); *(char **)(row + name);
	     row += stride) {
		const char *owner = *(char **)(row + name);

		if (!strcmp(owner, "Symbol") || !strcmp(owner, "ConstMethod") ||
		    !strcmp(owner, "nmethod") || !strcmp(owner, "PcDesc"))
			*(uint64_t *)(row + offset) += 8;
	}
}
