// The menus of events and of threads.

import { element } from "./dom.js";
import { formatShare } from "./format.js";
import { SLICE } from "./profile.js";
import { slicesOf } from "./weights.js";

/**
 * @typedef {import("./profile.js").Side} Side
 * @typedef {import("./profile.js").Thread} Thread
 * @typedef {{key: string, label: string, weight: number, parts: Map<string, Choice>}} Choice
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
 * The choices that cover a thread, widest first. Two recordings share names but not ids.
 * @param {Thread} thread
 * @param {boolean} byName
 */
export function choicesFor({ pid, tid, name, process }, byName) {
	if (byName)
		return [{ key: `name ${name}`, label: name }];
	return [{ key: `process ${pid}`, label: `${process} (${pid})` },
		{ key: `thread ${pid} ${tid}`, label: `${name} (${tid})` }];
}

/**
 * @param {Side[]} sides
 * @param {number} measure
 */
function weighChoices(sides, measure) {
	/** @type {Choice} */
	const all = { key: "", label: "", weight: 0, parts: new Map() };

	for (const side of sides) {
		const slices = slicesOf(side.measures[measure]);
		const weights = new Float64Array(side.threads.length);
		for (let at = 0; at < slices.length; at += SLICE.size)
			weights[slices[at + SLICE.thread]] += slices[at + SLICE.weight];
		side.threads.forEach((thread, index) => {
			let above = all;
			all.weight += weights[index];
			for (const { key, label } of choicesFor(thread, sides.length > 1)) {
				const choice = above.parts.get(key) || { key, label, weight: 0, parts: new Map() };
				choice.label = label;
				choice.weight += weights[index];
				above.parts.set(key, choice);
				above = choice;
			}
		});
	}
	return all;
}

/**
 * Lists processes and their threads, the heaviest first.
 * @param {HTMLSelectElement} menu
 * @param {Side[]} sides
 * @param {number} measure
 */
export function listThreads(menu, sides, measure) {
	const all = weighChoices(sides, measure);
	const options = document.createDocumentFragment();

	/** @type {(parts: Choice["parts"], indent: string) => void} */
	const add = (parts, indent) => {
		for (const part of [...parts.values()].sort((a, b) => b.weight - a.weight)) {
			const share = formatShare(part.weight, all.weight);
			options.append(option(part.key, `${indent}${part.label} · ${share}`));
			if (part.parts.size > 1)
				add(part.parts, "\u2003");
		}
	};
	options.append(option("", "All threads"));
	add(all.parts, "");
	menu.replaceChildren(options);
}
