// The view as the fragment of the page's address. Anyone may have written a fragment, perhaps for
// another profile, so whatever does not fit this one is dropped.

import { choicesFor } from "./menus.js";

/**
 * @typedef {import("./model.js").State} State
 * @typedef {import("./weights.js").Buckets} Buckets
 */

/**
 * How one part of the state is written. read() returns undefined for text that it cannot use.
 * @template Value
 * @typedef {{key: string, write: (value: Value) => string,
 *   read: (text: string) => Value | undefined}} Field
 */

/** @type {(key: string, no: string, yes: string) => Field<boolean>} */
function eitherField(key, no, yes) {
	return {
		key,
		write: value => value ? yes : no,
		read: text => text === yes || (text === no ? false : undefined),
	};
}

/**
 * Indexes into some names, and then the last of those names, which shows that they still apply.
 * @param {string} key
 * @param {string[]} names
 * @returns {Field<number[]>}
 */
function pathField(key, names) {
	const write = (/** @type {number[]} */ ids) =>
		ids.length ? `${ids.join(".")}-${names[ids[ids.length - 1]].slice(0, 200)}` : "";
	return {
		key,
		write,
		read(text) {
			const ids = text.split("-", 1)[0].split(".").map(Number);
			// As the address does, this replaces half of a character that the cut left.
			const expected = () => new URLSearchParams({ text: write(ids) }).get("text");
			return ids.every(id => id in names) && expected() === text ? ids : undefined;
		},
	};
}

/** @type {(key: string, names: string[]) => Field<any>} */
function nameField(key, names) {
	const { write, read } = pathField(key, names);
	return {
		key,
		write: id => write(id === null ? [] : [id]),
		read: text => (read(text) || []).pop(),
	};
}

/** @type {(key: string, clock: import("./clock.js").Clock) => Field<Buckets | null>} */
function rangeField(key, clock) {
	return {
		key,
		write: range => range ? `${clock.timeOf(range.start)}-${clock.timeOf(range.end)}` : "",
		read(text) {
			const [start, end] = text.split("-").map(time => clock.bucketOf(Number(time)));
			const range = clock.clip({ start: Math.floor(start), end: Math.ceil(end) });
			return clock.count > 1 ? range : null;
		},
	};
}

/** @type {(key: string, words: string[]) => Field<number>} */
function wordField(key, words) {
	return {
		key,
		write: index => words[index],
		read: text => words.includes(text) ? words.indexOf(text) : undefined,
	};
}

/**
 * @param {import("./profile.js").Profile} profile
 * @param {import("./clock.js").Clock} clock
 * @param {string[]} columns Of the function table.
 * @returns {{[Part in keyof State]?: Field<State[Part]>}}
 */
function addressFields({ sides, names }, clock, columns) {
	const compares = sides.length > 1;
	const isChoice = (/** @type {string} */ text) => sides.some(({ threads }) =>
		threads.some(thread => choicesFor(thread, compares).some(({ key }) => key === text)));

	return {
		measure: nameField("event", sides[0].measures.map(({ name }) => name)),
		thread: { key: "thread", write: String, read: text => isChoice(text) ? text : undefined },
		range: rangeField("time", clock),
		period: rangeField("magnify", clock),
		isInverted: eitherField("view", "flame", "inverted"),
		side: wordField("widths", ["before", "after"].slice(0, sides.length)),
		isNormalised: eitherField("changes", "absolute", "normalised"),
		query: { key: "search", write: String, read: String },
		picked: nameField("function", names.slice(0, -1)),
		sortedBy: wordField("sort", columns),
		showsHeat: eitherField("heat", "hidden", "shown"),
		showsTable: eitherField("table", "hidden", "shown"),
		zoom: pathField("zoom", names),
	};
}

export class Address {
	/**
	 * @param {Parameters<typeof addressFields>} subject
	 * @param {State} defaults
	 */
	constructor(subject, defaults) {
		this.fields =
			/** @type {[keyof State, Field<any>][]} */ (Object.entries(addressFields(...subject)));
		this.defaults = defaults;
		this.gesture = "";
	}

	/** @returns {State} */
	read() {
		const given = new URLSearchParams(location.hash.slice(1));
		const parts = this.fields.flatMap(([part, { key, read }]) => {
			const text = given.get(key);
			const value = text === null ? undefined : read(text);
			return value === undefined ? [] : [[part, value]];
		});
		this.endGesture();
		return { ...this.defaults, ...Object.fromEntries(parts) };
	}

	endGesture() {
		this.gesture = "";
	}

	/** @param {State} state */
	fragmentOf(state) {
		return String(new URLSearchParams(this.fields
			.filter(([part, { write }]) => write(state[part]) !== write(this.defaults[part]))
			.map(([part, { key, write }]) => [key, write(state[part])])));
	}

	/**
	 * Adds a step to the history, if the view has changed.
	 * @param {State} last
	 * @param {State} state
	 * @param {string} gesture Changes in a row with the same one, such as typing, make one step.
	 */
	write(last, state, gesture) {
		const fragment = this.fragmentOf(state);
		const continues = gesture && gesture === this.gesture;

		if (fragment === this.fragmentOf(last))
			return;
		this.gesture = gesture;
		const address = location.href.split("#")[0] + (fragment && `#${fragment}`);
		history[continues ? "replaceState" : "pushState"](null, "", address);
	}
}
