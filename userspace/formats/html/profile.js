// Reads the JSON that html.c writes. Times are nanoseconds.

/**
 * @typedef {{pid: number, tid: number, name: string, process: string}} Thread
 * @typedef {{kind: string, count: number, cause: string, remedy: string, example?: string,
 *   runtime?: string}} Advice
 * @typedef {{count: number, total_ns: number}} Work
 * @typedef {Work & {median_ns: number, p99_ns: number, max_ns: number}} Collections
 *
 * @typedef {object} Measure One event, or several that add up.
 * @property {string} name
 * @property {"" | "on-cpu" | "off-cpu" | "wall"} clock
 * @property {"samples" | "occurrences" | "cycles" | "nanoseconds" | "bytes"} unit
 * @property {string} slices Packed as SLICE says, and pack_slice() explains.
 * @property {string} hidden Likewise, what the filters left out. It has no stacks or threads.
 *
 * @typedef {object} Side One recording. A difference has the baseline and then the other.
 * @property {string} title
 * @property {string} command
 * @property {string} filter As flags.
 * @property {string} host
 * @property {string} machine
 * @property {number} date Milliseconds since 1970, or 0.
 * @property {number} duration
 * @property {number} samples
 * @property {number} lost
 * @property {number} throttled
 * @property {number} truncated
 * @property {number} unnamed
 * @property {number} guessed
 * @property {Advice[]} shortfalls
 * @property {string[]} notices
 * @property {{gc: Collections, jit: Work}} [runtime]
 * @property {Thread[]} threads
 * @property {number} origin Where the first bucket starts, in milliseconds. See Clock.
 * @property {string | null} stream_origin The same for --time, if one clock serves every file.
 * @property {number[][]} windows The first and last times that the filter allows, from the origin.
 * @property {number} bucket_width
 * @property {number} bucket_count
 * @property {string} pauses Packed: end, duration, pid and generation.
 * @property {Measure[]} measures
 *
 * @typedef {object} Written
 * @property {string[]} modules
 * @property {string[]} names
 * @property {string} functions Packed: module and kind.
 * @property {number} node_count
 * @property {number} stack_count
 * @property {string} stacks
 * @property {Side[]} sides
 */

export const RUNTIMES = ["mono", "dotnet", "java", "node", "python", "ruby", "php", "perl", "go"];
export const KINDS = ["native", "kernel", "managed", "unknown", "process", ...RUNTIMES];
export const STACKING = [...RUNTIMES, "managed", "native", "kernel", "unknown"];
export const SLICE = { stack: 0, thread: 1, bucket: 2, samples: 3, weight: 4, waits: 5, size: 6 };
export const PAUSE = { end: 0, duration: 1, pid: 2, generation: 3, size: 4 };

const DIGITS = new Uint8Array(128);
[..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"]
	.forEach((character, value) => DIGITS[character.charCodeAt(0)] = value);

/** Undoes pack() in html.c. */
class Unpacker {
	/** @param {string} text */
	constructor(text) {
		this.text = text;
		this.offset = 0;
	}

	next() {
		for (let value = 0, scale = 1; ; scale *= 32) {
			const digit = DIGITS[this.text.charCodeAt(this.offset++)];
			if (digit < 32)
				return value + digit * scale;
			value += (digit - 32) * scale;
		}
	}
}

/** @param {string} text */
export function unpack(text) {
	let count = 0;
	for (let i = 0; i < text.length; i++)
		count += Number(DIGITS[text.charCodeAt(i)] < 32);
	const numbers = new Float64Array(count);
	const unpacker = new Unpacker(text);
	for (let i = 0; i < count; i++)
		numbers[i] = unpacker.next();
	return numbers;
}

/**
 * Spells out control characters, and those that would reorder the text around them.
 * @param {string} text
 */
export function printable(text) {
	// eslint-disable-next-line no-control-regex
	return text.replace(/[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, character => {
		const digits = character.charCodeAt(0).toString(16).padStart(2, "0");
		return (digits.length > 2 ? "\\u" : "\\x") + digits;
	});
}

/**
 * The stacks are one tree of nodes, numbered in preorder with siblings in order of name. Node 0 is
 * the root, and its function is an extra one at the end.
 */
export class Profile {
	/** @param {Written} written */
	constructor(written) {
		const nodeCount = written.node_count + 1;

		this.sides = written.sides;
		this.names = [...written.names.map(printable), "all"];
		this.modules = written.modules;
		this.traits = unpack(written.functions);
		this.functions = new Uint32Array(nodeCount);
		this.parents = new Uint32Array(nodeCount);
		/** The node that follows each one's subtree. */
		this.ends = new Uint32Array(nodeCount).fill(nodeCount);
		/** Whether the node's function is also among its callers. */
		this.recurs = new Uint8Array(nodeCount);
		/** The node that each stack ends in. */
		this.leaves = new Uint32Array(written.stack_count);
		this.functions[0] = written.names.length;
		this.readStacks(new Unpacker(written.stacks));
	}

	/** @param {Unpacker} unpacker */
	readStacks(unpacker) {
		const { functions, parents, ends, recurs, leaves } = this;
		const onPath = new Uint32Array(this.names.length);
		let top = 0;
		let depth = 0;
		let node = 1;

		for (let stack = 0; stack < leaves.length; stack++) {
			for (const shared = unpacker.next(); depth > shared; depth--) {
				ends[top] = node;
				onPath[functions[top]]--;
				top = parents[top];
			}
			for (let added = unpacker.next(); added > 0; added--, depth++) {
				functions[node] = unpacker.next();
				recurs[node] = Number(onPath[functions[node]]++ > 0);
				parents[node] = top;
				top = node++;
			}
			leaves[stack] = top;
		}
	}

	/** @param {number} id A function. */
	kind(id) {
		return 2 * id < this.traits.length ? KINDS[this.traits[2 * id + 1]] : "process";
	}

	/** The kinds of managed code, and Go, that some function is of. */
	languages() {
		const kinds = new Set(this.names.map((_, id) => this.kind(id)));
		return [...RUNTIMES, "managed"].filter(kind => kinds.has(kind));
	}

	/** @param {number} id A function. */
	module(id) {
		return 2 * id < this.traits.length ? this.modules[this.traits[2 * id]] : "";
	}

	/**
	 * The functions from the root to a node.
	 * @param {number} node
	 */
	pathTo(node) {
		const path = [];
		for (; node; node = this.parents[node])
			path.push(this.functions[node]);
		return path.reverse();
	}
}
