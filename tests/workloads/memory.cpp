// Throws 10,000 times, and allocates with each kind of new. Takes "wait" as memory.c does.
#include <cstdio>
#include <new>
#include <stdexcept>

#define KEEP __attribute__((noinline))
#define USE(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")

namespace shop
{
template <typename T> struct Missing {
};
struct Block {
	char bytes[1 << 20];
};
struct alignas(256) AlignedBlock : Block {
};
}

static KEEP void throw_standard()
{
	throw std::runtime_error("no");
}

static KEEP void throw_own()
{
	throw shop::Missing<int>();
}

// 4 MiB.
static KEEP void use_new()
{
	auto *one = new shop::Block;
	auto *array = new char[1 << 20];
	auto *quiet = new (std::nothrow) shop::Block;
	auto *aligned = new shop::AlignedBlock;

	USE(one);
	USE(array);
	USE(quiet);
	USE(aligned);
	delete one;
	delete[] array;
	delete quiet;
	delete aligned;
}

extern "C" int work()
{
	int caught = 0;

	try {
		USE(new char[~size_t(0) / 4]);
	} catch (const std::bad_alloc &) {
		puts("caught bad_alloc");
	}
	for (int i = 0; i < 10; i++)
		use_new();
	for (int i = 0; i < 10000; i++) {
		try {
			i % 4 ? throw_standard() : throw_own();
		} catch (...) {
			caught++;
		}
	}
	return caught;
}

int main(int argc, char **)
{
	setvbuf(stdout, nullptr, _IOLBF, 0);
	if (argc > 1) {
		puts("ready");
		getchar();
	}
	work();
	puts("done");
	if (argc > 1)
		getchar();
}
