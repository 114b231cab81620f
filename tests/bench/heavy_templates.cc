// Keeps g++ busy all over its code for several seconds.
#include <algorithm>
#include <functional>
#include <map>
#include <regex>
#include <string>
#include <tuple>
#include <unordered_map>
#include <variant>
#include <vector>

template <int N> struct Tag {
	std::tuple<int, std::string, std::array<char, N>> fields;
	bool operator<(const Tag &other) const { return fields < other.fields; }
};

template <int N> size_t exercise(const std::string &text)
{
	std::map<Tag<N>, std::variant<int, std::string, std::vector<Tag<N>>>> table;
	std::unordered_map<std::string, std::function<size_t(Tag<N>)>> calls;
	std::vector<Tag<N>> tags(text.size());

	std::stable_sort(tags.begin(), tags.end());
	table[tags[0]] = tags;
	calls[text] = [&](Tag<N> tag) { return table.count(tag); };
	if constexpr (N > 1)
		return calls[text](tags[0]) + exercise<N - 1>(text);
	return std::regex_search(text, std::regex("a+(b|c)*"));
}

int main(int, char **argv)
{
	return exercise<12>(argv[0]) != 0;
}
