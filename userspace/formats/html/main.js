// Connects the controls and the keys to the state, and the state to the views.

import { frameStatus, frameTooltip, lookOf, searchStatus, selectionStatus } from "./captions.js";
import { bindChoice, byId, element, setText, typedById } from "./dom.js";
import { Graph } from "./graph.js";
import { listMeasures, listThreads } from "./menus.js";
import { createModel, visitMatch } from "./model.js";
import { Profile } from "./profile.js";
import { Strip } from "./strip.js";
import { showSummary } from "./summary.js";
import { FunctionTable } from "./table.js";
import { isDarkTheme, setTheme } from "./theme.js";
import { pathOf } from "./tree.js";

/** @typedef {import("./model.js").State} State */

class Page {
	/** @param {Profile} profile */
	constructor(profile) {
		this.compares = profile.sides.length > 1;
		document.body.classList.toggle("compares", this.compares);
		this.model = createModel(profile);
		this.shown = this.model({
			measure: 0, thread: "", range: null, isInverted: false, zoom: [], query: "",
			picked: null, visit: -1, side: profile.sides.length - 1, isNormalised: true,
		});
		this.search = typedById("search", HTMLInputElement);
		this.measureMenu = typedById("measure", HTMLSelectElement);
		this.threadMenu = typedById("thread", HTMLSelectElement);
		this.strip = new Strip(profile.sides[0], range => this.update({ range }));
		this.graph = new Graph(zoom => this.update({ zoom }),
			frame => byId("status").replaceChildren(...frameStatus(this.shown, frame)));
		this.table = new FunctionTable(profile,
			id => this.update({ picked: id === this.shown.state.picked ? null : id }));
		this.showDirection = bindChoice("direction",
			value => this.update({ isInverted: value === "inverted", zoom: [] }));
		this.showScale = bindChoice("scale",
			value => this.update({ isNormalised: value === "normalised" }));
		this.showWidths = bindChoice("widths",
			value => this.update({ side: Number(value === "after") }));

		showSummary(profile.sides);
		listMeasures(this.measureMenu, profile.sides[this.shown.state.side]);
		listThreads(this.threadMenu, profile.sides, 0);
		byId("legend").prepend(...profile.languages().map(kind => element("li", kind, kind)));
		byId("pause-legend").hidden = !this.strip.pauses.length;
		this.listen();
		this.update({});
	}

	/** @param {Partial<State>} changes */
	update(changes) {
		const last = this.shown.state;
		const state = { ...last, visit: -1, ...changes };
		const shown = this.shown = this.model(state);
		const { profile, sides, unit, pids, zoomed, matches } = shown;
		const { picked, isNormalised, range } = state;

		if (state.measure !== last.measure)
			listThreads(this.threadMenu, profile.sides, state.measure);
		this.showControls(state);
		setText("matched", searchStatus(shown));
		this.table.show({ sides, unit, matches, picked, isNormalised });
		this.strip.show({ timeline: sides[0].timeline, unit, pids, range });
		setText("selection", selectionStatus(shown, this.strip));
		this.graph.show({
			zoomed,
			side: state.side,
			hangs: state.isInverted,
			look: frame => lookOf(shown, frame),
			explain: frame => frameTooltip(shown, frame),
		});
	}

	/** @param {State} state */
	showControls(state) {
		this.showDirection(state.isInverted ? "inverted" : "flame");
		this.showScale(state.isNormalised ? "normalised" : "absolute");
		this.showWidths(state.side ? "after" : "before");
		this.measureMenu.value = String(state.measure);
		this.threadMenu.value = state.thread;
		if (this.search.value !== state.query)
			this.search.value = state.query;
		typedById("reset", HTMLButtonElement).disabled =
			!state.zoom.length && !state.query && state.picked === null && !state.range;
	}

	listen() {
		const { search, measureMenu, threadMenu } = this;
		/** @type {Record<string, () => void>} */
		const buttons = {
			reset: () => this.update({ zoom: [], query: "", picked: null, range: null }),
			theme: () => this.useTheme(!isDarkTheme()),
			quality: () => typedById("quality-dialog", HTMLDialogElement).showModal(),
			help: () => typedById("help-dialog", HTMLDialogElement).showModal(),
			fold() {
				byId("fold").setAttribute("aria-expanded", String(byId("functions").hidden));
				byId("functions").toggleAttribute("hidden");
			},
		};
		for (const [id, act] of Object.entries(buttons))
			byId(id).addEventListener("click", act);
		search.addEventListener("input", () => this.update({ query: search.value, picked: null }));
		measureMenu.addEventListener("change", () => this.update({ measure: +measureMenu.value }));
		threadMenu.addEventListener("change", () => this.update({ thread: threadMenu.value }));
		darkPreference.addEventListener("change", ({ matches }) => this.useTheme(matches));
		document.addEventListener("keydown", event => {
			const act = this.actionFor(event);
			if (act) {
				event.preventDefault();
				act();
			}
		});
	}

	/** @param {boolean} isDark */
	useTheme(isDark) {
		setTheme(isDark);
		this.strip.draw();
		this.graph.draw();
	}

	/**
	 * @param {KeyboardEvent} event
	 * @returns {(() => void) | undefined}
	 */
	actionFor({ key, target, shiftKey, ctrlKey, metaKey, altKey }) {
		if (document.querySelector("dialog[open]") || altKey)
			return undefined;
		// The browser's own search cannot see into a canvas.
		if (ctrlKey || metaKey)
			return key === "f" ? () => this.startSearch() : undefined;
		if (target === this.search)
			return this.searchKeys()[key];
		if (target instanceof HTMLSelectElement)
			return undefined;
		if (target === this.strip.canvas && (key === "ArrowLeft" || key === "ArrowRight"))
			return () => this.strip.step(key === "ArrowLeft" ? -1 : 1, shiftKey);
		if (key.startsWith("Arrow") && !byId("functions").contains(document.activeElement)) {
			this.graph.canvas.focus({ preventScroll: true });
			return () => this.graph.step(key.slice("Arrow".length));
		}
		if (key === "Enter" && target !== this.graph.canvas && target !== document.body)
			return undefined;
		const ownKeys = this.compares ? this.differenceKeys() : this.singleKeys();
		return ownKeys[key] || this.commonKeys()[key];
	}

	/** @returns {Record<string, () => void>} */
	searchKeys() {
		/** @param {Partial<State>} changes */
		const leave = changes => {
			this.graph.canvas.focus({ preventScroll: true });
			this.update(changes);
		};
		return {
			Enter: () => leave(visitMatch(this.shown, 1)),
			Escape: () => leave({ query: "" }),
		};
	}

	/** @returns {Record<string, () => void>} */
	commonKeys() {
		const { shown } = this;
		const { clipboard } = navigator;
		const { frame } = this.graph.current() || { frame: shown.zoomed };
		return {
			"Enter": () => this.update({ zoom: pathOf(frame) }),
			"Backspace": () => this.update({ zoom: pathOf(shown.zoomed).slice(0, -1) }),
			"Escape": () => this.stepBack(),
			"/": () => this.startSearch(),
			"n": () => this.update(visitMatch(shown, 1)),
			"N": () => this.update(visitMatch(shown, -1)),
			"c": () => clipboard && clipboard.writeText(shown.profile.names[frame.id]),
			"i": () => this.update({ isInverted: !shown.state.isInverted, zoom: [] }),
			"f": () => byId("fold").click(),
			"q": () => byId("quality").click(),
			"t": () => byId("theme").click(),
			"?": () => byId("help").click(),
		};
	}

	/** @returns {Record<string, () => void>} */
	singleKeys() {
		const next = (this.shown.state.measure + 1) % this.measureMenu.length;
		return { e: () => this.update({ measure: next }), s: () => this.strip.canvas.focus() };
	}

	/** @returns {Record<string, () => void>} */
	differenceKeys() {
		const { isNormalised, side } = this.shown.state;
		return {
			a: () => this.update({ isNormalised: !isNormalised }),
			b: () => this.update({ side: 1 - side }),
		};
	}

	startSearch() {
		this.search.focus();
		this.search.select();
	}

	stepBack() {
		const { zoom, query, picked } = this.shown.state;
		if (zoom.length)
			this.update({ zoom: [] });
		else if (query || picked !== null)
			this.update({ query: "", picked: null });
		else
			this.update({ range: null });
	}
}

function readProfile() {
	try {
		return new Profile(JSON.parse(byId("profile").textContent || ""));
	} catch (error) {
		setText("failure", `This page cannot read its profile (${error}). ` +
			"If the file was cut short, write it again with mixprof report.");
		byId("failure").hidden = false;
		throw error;
	}
}

const darkPreference = matchMedia("(prefers-color-scheme: dark)");

setTheme(darkPreference.matches);
new Page(readProfile());
