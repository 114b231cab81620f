// The frames of the graph. Each finds its children when it is first drawn wide enough to have any,
// so the work follows the screen and not the profile.

/**
 * @typedef {import("./profile.js").Profile} Profile
 * @typedef {import("./weights.js").Weights} Weights
 *
 * @typedef {object} Frame
 * @property {number} id Its function.
 * @property {Frame | null} parent
 * @property {number[]} weights For each side.
 * @property {() => Frame[]} expand
 * @property {Frame[]} [children]
 */

/** @param {Frame} frame */
export function childrenOf(frame) {
	return frame.children || (frame.children = frame.expand());
}

/**
 * From the root to the frame.
 * @param {Frame} frame
 */
export function lineage(frame) {
	const frames = [frame];
	for (let above = frame.parent; above; above = above.parent)
		frames.push(above);
	return frames.reverse();
}

/**
 * The functions that lead to a frame. Unlike the frame, they outlast a change of samples.
 * @param {Frame} frame
 */
export function pathOf(frame) {
	return lineage(frame).slice(1).map(({ id }) => id);
}

/**
 * Goes along a path for as long as it has weight on one side.
 * @param {Frame} frame
 * @param {number[]} path
 * @param {number} side
 */
export function follow(frame, path, side) {
	for (const id of path) {
		const next = childrenOf(frame).find(child => child.id === id && child.weights[side]);
		if (!next)
			break;
		frame = next;
	}
	return frame;
}

/**
 * @param {Profile} profile
 * @param {Weights[]} sides
 */
export function callTree({ functions, ends }, sides) {
	/** @type {(node: number, parent: Frame | null) => Frame} */
	const frameAt = (node, parent) => ({
		id: functions[node],
		parent,
		weights: sides.map(side => side.nodes[node]),
		expand() {
			const children = [];
			for (let child = node + 1; child < ends[node]; child = ends[child]) {
				if (sides.some(side => side.nodes[child]))
					children.push(frameAt(child, this));
			}
			return children;
		},
	});
	return frameAt(0, null);
}

/**
 * The children of the root are the sampled functions, and a frame's children are its callers.
 * @param {Profile} profile
 * @param {Weights[]} sides
 */
export function invertedTree({ functions, parents, leaves }, sides) {
	// A stack belongs to just one frame that has yet to expand, so one position each is enough.
	const positions = leaves.slice();

	/** @param {number[]} stacks */
	function groupByCaller(stacks) {
		/** @type {Map<number, number[]>} */
		const groups = new Map();
		for (const stack of stacks) {
			const node = positions[stack];
			if (!node)
				continue;
			positions[stack] = parents[node];
			const group = groups.get(functions[node]);
			if (group)
				group.push(stack);
			else
				groups.set(functions[node], [stack]);
		}
		return [...groups].sort((a, b) => a[0] - b[0]);
	}

	/** @type {(id: number, stacks: number[], parent: Frame | null) => Frame} */
	const frameOver = (id, stacks, parent) => ({
		id,
		parent,
		weights: sides.map(side => stacks.reduce((sum, stack) => sum + side.stacks[stack], 0)),
		expand() {
			const groups = groupByCaller(stacks.splice(0));
			return groups.map(([caller, group]) => frameOver(caller, group, this));
		},
	});
	const weighty = [...leaves.keys()].filter(stack => sides.some(side => side.stacks[stack]));
	return frameOver(functions[0], weighty, null);
}
