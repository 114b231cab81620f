// Finds the functions that a query names, and where in the tree they are.

/** @typedef {import("./profile.js").Profile} Profile */

/**
 * Text between slashes is a regular expression, and may throw. Other text matches in any case.
 * @param {string} query
 * @returns {(name: string) => boolean}
 */
function matcherFor(query) {
	const parts = /^\/(.+)\/(i?)$/.exec(query);
	if (parts) {
		const pattern = new RegExp(parts[1], parts[2]);
		return name => pattern.test(name);
	}
	const wanted = query.toLowerCase();
	return name => name.toLowerCase().includes(wanted);
}

/**
 * A flag for each function, or null if the query is a broken regular expression.
 * @param {Profile} profile
 * @param {string} query
 */
export function matchFunctions({ names }, query) {
	try {
		return [...names.slice(0, -1).map(matcherFor(query)), false];
	} catch (error) {
		// Browsers throw errors of their own for one that is too large or too deep.
		return null;
	}
}

/**
 * The matching nodes that have no match above them, so that their weights add up.
 * @param {Profile} profile
 * @param {Float64Array} weights By node.
 * @param {boolean[]} matches
 */
export function outermostMatches({ functions, ends }, weights, matches) {
	const nodes = [];
	for (let node = 1; node < functions.length;) {
		const isMatch = matches[functions[node]];
		if (isMatch && weights[node])
			nodes.push(node);
		node = isMatch || !weights[node] ? ends[node] : node + 1;
	}
	return nodes;
}

/**
 * A path in the inverted tree that ends in the node's function: that of its heaviest stack.
 * @param {Profile} profile
 * @param {Float64Array} weights By stack.
 * @param {number} node
 */
export function invertedPathTo(profile, weights, node) {
	let heaviest = node;
	let most = 0;
	profile.leaves.forEach((leaf, stack) => {
		if (leaf >= node && leaf < profile.ends[node] && weights[stack] > most)
			[heaviest, most] = [leaf, weights[stack]];
	});
	return profile.pathTo(heaviest).slice(profile.pathTo(node).length - 1).reverse();
}
