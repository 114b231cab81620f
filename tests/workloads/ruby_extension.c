/* An extension for known_stacks.rb. It declares what it uses, so one build serves every Ruby. */
#include <dlfcn.h>
#include <stdlib.h>

#define FRAME_WORDS 8 /* in Ruby 3.1 */

typedef unsigned long VALUE;

VALUE rb_define_module(const char *name);
void rb_define_singleton_method(VALUE object, const char *name, void *function, int count);
VALUE rb_intern(const char *name);
VALUE rb_funcallv(VALUE receiver, VALUE name, int count, const VALUE *arguments);
VALUE rb_funcall_passing_block(VALUE receiver, VALUE name, int count, const VALUE *arguments);

static volatile unsigned long calls;

__attribute__((noinline)) static void native_inner(VALUE receiver)
{
	rb_funcallv(receiver, rb_intern("called_back"), 0, NULL);
	calls++;
}

static VALUE native_outer(VALUE self, VALUE receiver)
{
	native_inner(receiver);
	return self;
}

static VALUE native_map(VALUE self, VALUE array)
{
	rb_funcall_passing_block(array, rb_intern("flat_map"), 0, NULL);
	return self;
}

__attribute__((noinline)) static void spin(void)
{
	for (int i = 0; i < 1000000; i++)
		calls++;
}

/* Spins while one word of the caller's frame, or of the thread's context, is junk. */
static VALUE spoil_frames(VALUE self)
{
	VALUE *context = *(VALUE **)dlsym(RTLD_DEFAULT, "ruby_current_ec");
	VALUE *frame = (VALUE *)context[2] + FRAME_WORDS;
	VALUE cycle[3] = { 0, (VALUE)&cycle[2], 0x22220001 };
	VALUE huge_string[5] = { 0x2005, 0, -1, (VALUE)cycle };
	VALUE body[32];
	VALUE code[5] = { 0x701a, 0, (VALUE)body };
	VALUE *places[] = { &context[1], &frame[0], &frame[2], &frame[4] };
	VALUE values[] = { -1, 1UL << 40, (VALUE)&cycle[2], (VALUE)code, (VALUE)frame, random() };
	volatile VALUE *place = places[random() % 4];
	VALUE saved = *place;

	for (int i = 0; i < 32; i++)
		body[i] = (VALUE)huge_string;
	*place = values[random() % 6];
	spin();
	*place = saved;
	return self;
}

void Init_native(void)
{
	VALUE module = rb_define_module("Native");

	rb_define_singleton_method(module, "call_back", native_outer, 1);
	rb_define_singleton_method(module, "map", native_map, 1);
	rb_define_singleton_method(module, "spoil_frames", spoil_frames, 0);
}
