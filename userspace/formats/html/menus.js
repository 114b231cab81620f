// The menus of events and of threads.

import { element } from "./dom.js";
import { formatShare } from "./format.js";

/**
 * @typedef {import("./profile.js").Side} Side
 * @typedef {import("./profile.js").Thread} Thread
 * @typedef {{key: string, label: string, weights: number[], parts: Map<string, Choice>}} Choice
 */

const CLOCK_LABELS = { "": "", "on-cpu": "On CPU", "off-cpu": "Off CPU", "wall": "Wall time" };

/**
 * @param {string} value
 * @param {string} label
 */
function option(value, label) {
	return Object.assign(element("option", "", label), { value });
}

/**
 * @param {HTMLSelectElement} menu
 * @param {Side} side
 */
export function listMeasures(menu, { measures }) {
	menu.replaceChildren(...measures.map(({ name, clock }, index) => {
		const isImplied = clock === "off-cpu" || name === "wall-time";
		const words = [CLOCK_LABELS[clock], isImplied ? "" : name];
		return option(String(index), words.filter(Boolean).join(": "));
	}));
	menu.disabled = measures.length < 2;
}

/**
 * The choices that cover a thread, widest first. Two recordings share names but not ids. An exec or
 * a new name starts a new choice, so a label is always true of its samples.
 * @param {Thread} thread
 * @param {boolean} byName
 */
export function choicesFor({ pid, tid, name, process }, byName) {
	if (byName)
		return [{ key: `named-${name}`, label: name }];
	return [{ key: `${pid}-${process}`, label: `${process} (${pid})` },
		{ key: `${pid}.${tid}-${process}-${name}`, label: `${name} (${tid})` }];
}

/**
 * Those with no weight are left out, unless chosen.
 * @param {import("./model.js").Shown} shown
 */
function weighChoices({ profile, sides, state }) {
	/** @type {Choice["parts"]} */
	const all = new Map();

	profile.sides.forEach(({ threads }, side) => threads.forEach((thread, index) => {
		const choices = choicesFor(thread, sides.length > 1);
		const weight = sides[side].threads[index];
		let parts = all;

		if (!weight && !choices.some(({ key }) => key === state.thread))
			return;
		for (const { key, label } of choices) {
			const choice =
				parts.get(key) || { key, label, weights: sides.map(() => 0), parts: new Map() };
			choice.weights[side] += weight;
			parts.set(key, choice);
			parts = choice.parts;
		}
	}));
	return all;
}

/**
 * Lists the processes and threads of the chosen event and time, the heaviest first.
 * @param {HTMLSelectElement} menu
 * @param {import("./model.js").Shown} shown
 */
export function listThreads(menu, shown) {
	const { sides, state } = shown;
	const last = sides.length - 1;
	const options = document.createDocumentFragment();

	/** @type {(parts: Choice["parts"], indent: string) => void} */
	const add = (parts, indent) => {
		for (const part of [...parts.values()].sort((a, b) => b.weights[last] - a.weights[last])) {
			const shares =
				sides.map((side, i) => formatShare(part.weights[i], side.wholeOfAllThreads));
			options.append(option(part.key, `${indent}${part.label} · ${shares.join(" → ")}`));
			if (part.parts.size > 1 || part.parts.has(state.thread))
				add(part.parts, "\u2003");
		}
	};
	options.append(option("", "All threads"));
	add(weighChoices(shown), "");
	menu.replaceChildren(options);
}
