// What the reader has chosen, and all that follows from it.

import { Activity } from "./activity.js";
import { choicesFor } from "./menus.js";
import { invertedPathTo, matchFunctions, outermostMatches } from "./search.js";
import { callTree, follow, invertedTree } from "./tree.js";
import { Weights } from "./weights.js";

/**
 * @typedef {object} State
 * @property {number} measure
 * @property {string} thread The key of a choice, or "" for all.
 * @property {import("./weights.js").Buckets | null} range
 * @property {import("./weights.js").Buckets | null} period What the time axis spans, if not all.
 * @property {boolean} isInverted
 * @property {number[]} zoom A path.
 * @property {string} query
 * @property {number | null} picked A function of the table, highlighted in place of the matches.
 * @property {number} visit The match that was last zoomed to, or -1.
 * @property {number} side Whose weights are the widths.
 * @property {boolean} isNormalised
 * @property {number} sortedBy A column of the table.
 * @property {boolean} showsHeat
 * @property {boolean} showsTable
 */

/**
 * Wraps a function so that it runs again only when an argument changes.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...values: Arguments) => Result} compute
 * @returns {(...values: Arguments) => Result}
 */
function remember(compute) {
	/** @type {{values: Arguments, result: Result} | null} */
	let last = null;
	return (...values) => {
		if (!last || last.values.some((value, i) => value !== values[i]))
			last = { values, result: compute(...values) };
		return last.result;
	};
}

/**
 * For each side, a flag for each thread, or null for all.
 * @param {import("./profile.js").Profile} profile
 * @param {State["thread"]} choice
 */
function chooseThreads({ sides }, choice) {
	const isChosen = (/** @type {import("./profile.js").Thread} */ thread) =>
		choicesFor(thread, sides.length > 1).some(({ key }) => key === choice);
	return sides.map(({ threads }) => choice ? threads.map(isChosen) : null);
}

/**
 * @param {import("./profile.js").Profile} profile
 * @param {State["measure"]} measure
 * @param {ReturnType<typeof chooseThreads>} chosen
 * @param {State["range"]} range
 */
function weigh(profile, measure, chosen, range) {
	return profile.sides
		.map((side, i) => new Weights(profile, side, side.measures[measure], chosen[i], range));
}

/**
 * @param {import("./profile.js").Profile} profile
 * @param {State["measure"]} measure
 * @param {ReturnType<typeof chooseThreads>} chosen
 */
function weighOverTime(profile, measure, chosen) {
	return new Activity(profile, profile.sides[0].measures[measure], chosen[0]);
}

/**
 * @param {import("./profile.js").Profile} profile
 * @param {number} picked
 */
function onlyFunction({ names }, picked) {
	return names.map((_, id) => id === picked);
}

/**
 * Returns a function from a state to what the page shows for it.
 * @param {import("./profile.js").Profile} profile
 */
export function createModel(profile) {
	const [threads, weights, activity] =
		[remember(chooseThreads), remember(weigh), remember(weighOverTime)];
	const [upright, inverted] = [remember(callTree), remember(invertedTree)];
	const [search, only, outermost] =
		[remember(matchFunctions), remember(onlyFunction), remember(outermostMatches)];

	return (/** @type {State} */ state) => {
		const chosen = threads(profile, state.thread);
		const sides = weights(profile, state.measure, chosen, state.range);
		const root = (state.isInverted ? inverted : upright)(profile, sides);
		const matches = state.query ? search(profile, state.query) : null;
		const highlights = state.picked === null ? matches : only(profile, state.picked);

		return {
			profile,
			state,
			sides,
			activity: activity(profile, state.measure, chosen),
			matches,
			highlights,
			unit: profile.sides[state.side].measures[state.measure].unit,
			zoomed: follow(root, state.zoom, state.side),
			found: highlights ? outermost(profile, sides[state.side].nodes, highlights) : [],
		};
	};
}

/** @typedef {ReturnType<ReturnType<typeof createModel>>} Shown */

/**
 * The change of state that zooms to the next heaviest match, or the one before.
 * @param {Shown} shown
 * @param {number} direction -1 or 1.
 * @returns {Partial<State>}
 */
export function visitMatch({ profile, state, sides, found }, direction) {
	if (!found.length)
		return {};
	const { nodes, stacks } = sides[state.side];
	const visit = (Math.max(state.visit + direction, -1) + found.length) % found.length;
	const node = found.sort((a, b) => nodes[b] - nodes[a])[visit];
	return {
		visit,
		zoom: state.isInverted ? invertedPathTo(profile, stacks, node) : profile.pathTo(node),
	};
}
