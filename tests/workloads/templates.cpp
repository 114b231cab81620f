// Mangled names, deep inlining, and exceptions that pass through destructors.
#include <algorithm>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#define FRAME __attribute__((noinline))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

namespace shop {

template <typename Price> struct Cart {
	std::vector<Price> prices;

	FRAME void operator+=(int count)
	{
		for (unsigned i = 0; i < unsigned(count); i++)
			prices.push_back(i * 2654435761u % 100003);
	}

	FRAME Price total()
	{
		std::map<Price, int> counts;

		std::sort(prices.begin(), prices.end(), [](Price a, Price b) { return a > b; });
		for (Price price : prices)
			counts[price % 5000]++;
		return std::accumulate(prices.begin(), prices.end(), Price(counts.size()));
	}
};

FRAME void refuse(int depth)
{
	std::string reason(100, 'x');

	if (depth == 0)
		throw std::runtime_error(reason);
	refuse(depth - 1);
	KEEP(reason.data());
}

// Frames with nothing to clean up, so that most of a throw is the search for its handler.
FRAME void relay(int depth)
{
	if (depth == 0)
		refuse(3);
	else
		relay(depth - 1);
	KEEP(depth);
}

} // namespace shop

// The names that rustc gives two functions, in its old scheme and in its new one.
void old_rust() __asm__("_ZN4shop4cart13Cart$LT$T$GT$5total17h0123456789abcdefE");
void new_rust() __asm__("_RNvMNtCs1234_4shop4tillNtB2_4Till4open");

FRAME void old_rust()
{
	for (long i = 0; i < 30000000; i++)
		KEEP(i);
}

FRAME void new_rust()
{
	old_rust();
	KEEP(0);
}

int main(int count, char **)
{
	for (int i = 0; count > 1 && i < 25000; i++) {
		try {
			shop::relay(100);
		} catch (const std::exception &error) {
			KEEP(error.what());
		}
	}
	for (int i = 0; count == 1 && i < 8; i++) {
		shop::Cart<long> cart;

		cart += 200000;
		KEEP(cart.total());
	}
	new_rust();
}
