// Sums the samples that the reader has chosen, by node, by function and by thread.

import { SLICE, unpack } from "./profile.js";

/**
 * @typedef {import("./profile.js").Profile} Profile
 * @typedef {import("./profile.js").Measure} Measure
 * @typedef {import("./profile.js").Side} Side
 * @typedef {{start: number, end: number}} Buckets The end is exclusive.
 */

/** @type {Map<Measure, {shown: Float64Array, hidden: Float64Array}>} */
const unpackedSlices = new Map();

/** @param {Measure} measure */
export function slicesOf(measure) {
	const slices = unpackedSlices.get(measure) ||
		{ shown: unpack(measure.slices), hidden: unpack(measure.hidden) };
	unpackedSlices.set(measure, slices);
	return slices;
}

/**
 * Visits what each slice adds to a range. A wait adds all the time after its start, and takes away
 * all that after its end, so only the sum over a stack and a thread means anything.
 * @param {Float64Array} slices
 * @param {Buckets} range
 * @param {number} width Of a bucket.
 * @param {string} unit
 * @param {(at: number, samples: number, weight: number) => void} visit
 */
function visitSlices(slices, { start, end }, width, unit, visit) {
	const countsSamples = unit === "samples";

	for (let at = 0; at < slices.length; at += SLICE.size) {
		const bucket = slices[at + SLICE.bucket];
		const waits = slices[at + SLICE.waits];
		if (bucket >= end || (bucket < start && !waits))
			continue;
		let samples = slices[at + SLICE.samples];
		let weight = slices[at + SLICE.weight];

		if (waits) {
			const opened = waits - 1 - samples;
			weight = (bucket < start ? 0 : weight - samples * width) +
				opened * width * (end - Math.max(start, bucket + 1));
			samples = bucket < start ? opened : waits - 1;
		}
		visit(at, samples, countsSamples ? samples : weight);
	}
}

/** What one side weighs under one choice of event, threads and time. */
export class Weights {
	/**
	 * @param {Profile} profile
	 * @param {Side} side
	 * @param {Measure} measure
	 * @param {boolean[] | null} chosen A flag for each thread, or null for all.
	 * @param {Buckets | null} range
	 */
	constructor(profile, side, measure, chosen, range) {
		const { shown, hidden } = slicesOf(measure);
		const buckets = range || { start: 0, end: side.bucket_count };

		this.samples = 0;
		/** By stack. */
		this.stacks = new Float64Array(profile.leaves.length);
		/** By node, with callees. */
		this.nodes = new Float64Array(profile.functions.length);
		/** By function. A recursive stack counts once in a total. */
		this.self = new Float64Array(profile.names.length);
		this.total = new Float64Array(profile.names.length);
		/** By thread, chosen or not. */
		this.threads = new Float64Array(side.threads.length);
		/** What the command line's filters left out, but still count in the shares. */
		this.hidden = 0;

		visitSlices(shown, buckets, side.bucket_width, measure.unit, (at, samples, weight) => {
			const thread = shown[at + SLICE.thread];
			this.threads[thread] += weight;
			if (!chosen || chosen[thread]) {
				this.stacks[shown[at + SLICE.stack]] += weight;
				this.samples += samples;
			}
		});
		visitSlices(hidden, buckets, side.bucket_width, measure.unit, (at, samples, weight) => {
			this.hidden += weight;
		});
		this.addUp(profile);
		this.wholeOfAllThreads = this.threads.reduce((sum, weight) => sum + weight, this.hidden);
		this.whole = chosen ? this.nodes[0] : this.wholeOfAllThreads;
	}

	/** @param {Profile} profile */
	addUp({ functions, parents, recurs, leaves }) {
		const { stacks, nodes, self, total } = this;

		for (let stack = 0; stack < leaves.length; stack++) {
			nodes[leaves[stack]] = stacks[stack];
			self[functions[leaves[stack]]] += stacks[stack];
		}
		for (let node = nodes.length - 1; node > 0; node--) {
			const weight = nodes[node];
			if (!weight)
				continue;
			nodes[parents[node]] += weight;
			if (!recurs[node])
				total[functions[node]] += weight;
		}
	}
}

/**
 * The change between two weights: in their unit, or if normalised in shares of each side's whole.
 * @param {number[]} pair
 * @param {Weights[]} sides
 * @param {boolean} isNormalised
 */
export function change(pair, sides, isNormalised) {
	const [before, after] =
		pair.map((weight, i) => isNormalised && weight ? weight / sides[i].whole : weight);
	return { amount: after - before, relative: (after - before) / (Math.max(before, after) || 1) };
}
