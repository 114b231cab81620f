/*
 * The `detail` of the Mono hook's RUNTIME_JIT and RUNTIME_AOT_LOAD events: what Mono's AOT profile
 * format needs to find the method again. Strings end in NUL and counts are ULEB128.
 *
 *   detail    = u8 MONO_DETAIL_TAG, u8 version, method
 *   method    = class, arguments, parameter count, name, signature
 *   class     = image, namespace, name, arguments
 *   arguments = count, class...       the generic arguments; 0 if there are none
 *   image     = index, [name, MVID]   the last two only where the index first appears
 *
 * Images are numbered from 0 within each detail. An image's name is its assembly's, and its MVID is
 * text. A nested class has its outermost class's namespace and a name such as "Outer/Inner". The
 * signature is mono_signature_full_name()'s, such as "int(string,int)", with the generic arguments
 * filled in. Code that reference types share is described by the instance that first needed it.
 *
 * There is no detail for what an AOT profile cannot name: wrappers, methods of dynamic images, and
 * instances over arrays, pointers or type parameters.
 */
#pragma once

#define MONO_DETAIL_TAG 'M'
#define MONO_DETAIL_VERSION 1
#define MONO_DETAIL_MAX_DEPTH 16 /* of generic arguments within generic arguments */
#define MONO_DETAIL_MAX_IMAGES 32
#define MONO_DETAIL_MAX_SIZE 16384
