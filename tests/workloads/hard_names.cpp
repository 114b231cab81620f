// Two functions that a linker can fold into one, a very long symbol, and a call of libc's unlink().
#include <unistd.h>
#include <utility>

#define FRAME __attribute__((noinline))

static volatile long sink;

extern "C" FRAME void never_runs(long rounds)
{
	while (rounds--)
		sink = sink + 1;
}

extern "C" FRAME void encode(long rounds)
{
	while (rounds--)
		sink = sink + 1;
}

namespace shop
{
template <int> struct Tag {};

template <class...> FRAME void big(long rounds)
{
	while (rounds--)
		sink = sink ^ rounds;
}

template <int... N> void call_big(long rounds, std::integer_sequence<int, N...>)
{
	big<Tag<N>...>(rounds);
}
}

int main(int argc, char **)
{
	if (argc > 9)
		never_runs(argc);
	encode(100000000L * argc);
	shop::call_big(100000000L * argc, std::make_integer_sequence<int, 500>());
	for (int i = 0; i < 100000; i++)
		unlink("absent");
}
