// How frames look, and the words that go with them.

import { element, factList } from "./dom.js";
import { formatChange, formatCount, formatShare, formatWeight } from "./format.js";
import { changeColor, color, functionColor } from "./theme.js";
import { childrenOf } from "./tree.js";
import { change } from "./weights.js";

/**
 * @typedef {import("./model.js").Shown} Shown
 * @typedef {import("./tree.js").Frame} Frame
 */

/**
 * @param {Shown} shown
 * @param {Frame} frame
 */
export function lookOf({ profile, state, sides, highlights }, { id, weights }) {
	const name = profile.names[id];
	const isFaded = highlights !== null && !highlights[id];

	if (sides.length > 1) {
		const { relative } = change(weights, sides, state.isNormalised);
		return { name, isFaded, fill: changeColor(relative) };
	}
	const fill = highlights && !isFaded ? color("match") : functionColor(profile.kind(id), name);
	return { name, isFaded, fill };
}

/**
 * @param {Shown} shown
 * @param {number} weight
 * @param {number} side
 */
function amountAndShare({ sides, unit }, weight, side) {
	return `${formatWeight(weight, unit)} (${formatShare(weight, sides[side].whole)})`;
}

/**
 * @param {Shown} shown
 * @param {Frame} frame
 */
function frameFacts(shown, frame) {
	const { sides, state, unit } = shown;
	const { weights } = frame;

	if (sides.length > 1) {
		const [absolute, normalised] = [false, true].map(isNormalised =>
			formatChange(change(weights, sides, isNormalised).amount, isNormalised, unit));
		return [["before", amountAndShare(shown, weights[0], 0)],
			["after", amountAndShare(shown, weights[1], 1)],
			["absolute", absolute], ["normalised", normalised]];
	}
	if (state.isInverted) {
		const isSampled = frame.parent && !frame.parent.parent;
		return [[isSampled ? "self" : "on this path", amountAndShare(shown, weights[0], 0)]];
	}
	const self = childrenOf(frame).reduce((rest, child) => rest - child.weights[0], weights[0]);
	return [["total", amountAndShare(shown, weights[0], 0)],
		["self", amountAndShare(shown, Math.max(self, 0), 0)]];
}

/**
 * @param {Shown} shown
 * @param {Frame} frame
 */
export function frameStatus(shown, frame) {
	const facts = frameFacts(shown, frame).map(fact => fact.join(" "));
	return [element("b", "", shown.profile.names[frame.id]), element("span", "dot", " · "),
		element("span", "facts", facts.join(" · "))];
}

/**
 * @param {Shown} shown
 * @param {Frame} frame
 */
export function frameTooltip(shown, frame) {
	const { profile } = shown;
	const kind = profile.kind(frame.id);
	const origin = frame.parent ? [kind, profile.module(frame.id)].filter(Boolean) : [];

	return [element("h2", `named ${kind}`, profile.names[frame.id]),
		element("p", "", origin.join(" · ")), factList(frameFacts(shown, frame))];
}

/** @param {Shown} shown */
export function searchStatus({ state, sides, highlights, found }) {
	if (!highlights)
		return state.query ? "Not a valid regular expression" : "";
	if (!found.length)
		return "No match";
	const { nodes, whole } = sides[state.side];
	const share = formatShare(found.reduce((sum, node) => sum + nodes[node], 0), whole);
	const visit = state.visit < 0 ? "" : `${formatCount(state.visit + 1)} of `;
	return `${share} in ${visit}${formatCount(found.length, "place")}`;
}

/**
 * @param {Shown} shown
 * @param {import("./clock.js").Clock} clock
 */
export function selectionStatus({ state: { range }, sides, activity }, clock) {
	const samples = sides.map(side => formatCount(side.samples, "sample")).join(" → ");
	const pauses = sides.length === 1 ? activity.describePauses(range).text : "";
	const flags = range && clock.flagsFor(range);

	return [...flags ? [element("code", "", flags), " · "] : [], samples, pauses && ` · ${pauses}`];
}

/**
 * Names the command line's filters, and says what the shares are of.
 * @param {Shown} shown
 */
export function filterStatus({ profile, state, sides }) {
	const { filter } = profile.sides[state.side];
	const kept =
		sides.map(({ wholeOfAllThreads: whole, hidden }) => formatShare(whole - hidden, whole));
	let basis = "Shares are of what it keeps.";

	if (state.thread)
		basis = "Shares are of the chosen threads.";
	else if (sides.some(side => side.hidden))
		basis = `It keeps ${kept.join(" → ")}, and shares are of the whole.`;
	return filter ? ["Filter: ", element("code", "", filter), ` ${basis}`] : [];
}
