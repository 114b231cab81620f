// Helpers for the document. All text enters it through here or a canvas, and never as markup.

import { printable } from "./profile.js";

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function typedById(id, type) {
	const found = document.getElementById(id);
	if (!(found instanceof type))
		throw new Error(`the page has no element "${id}"`);
	return found;
}

/** @param {string} id */
export function byId(id) {
	return typedById(id, HTMLElement);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
	const made = document.createElement(tag);
	made.className = className;
	for (const child of children)
		made.append(typeof child === "string" ? printable(child) : child);
	return made;
}

/**
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
	byId(id).textContent = printable(text);
}

/** @param {string[][]} facts Pairs of a term and its value. Those without a value are left out. */
export function factList(facts) {
	return element("dl", "", ...facts.filter(([, value]) => value)
		.flatMap(([term, value]) => [element("dt", "", term), element("dd", "", value)]));
}

/**
 * Clears a canvas, and returns a context that counts in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function freshContext(canvas) {
	canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
	canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
	const context = canvas.getContext("2d");
	if (!context)
		throw new Error("this browser cannot draw on a canvas");
	context.scale(devicePixelRatio, devicePixelRatio);
	context.font = `12px ${getComputedStyle(canvas).fontFamily}`;
	context.textBaseline = "middle";
	return context;
}

/**
 * @param {MouseEvent} event
 * @param {Node[]} content
 */
export function showTooltip({ clientX, clientY }, content) {
	const tooltip = byId("tooltip");
	tooltip.replaceChildren(...content);
	tooltip.hidden = false;
	const { offsetWidth: width, offsetHeight: height } = tooltip;
	const top = clientY + height + 24 < innerHeight ? clientY + 18 : clientY - height - 10;
	const left = clientX + width + 20 < innerWidth ? clientX + 12 : clientX - width - 12;
	tooltip.style.left = `${Math.max(0, left)}px`;
	tooltip.style.top = `${Math.max(0, top)}px`;
}

export function hideTooltip() {
	byId("tooltip").hidden = true;
}

/**
 * Whether a click is the first of its series. The others land on what the first has put there.
 * @param {MouseEvent} event
 */
export function isFirstClick({ detail }) {
	return detail < 2;
}

/**
 * Makes a group of buttons act as one choice, and returns a function that shows its value.
 * @param {string} id
 * @param {(value: string) => void} onChoice
 */
export function bindChoice(id, onChoice) {
	const buttons = [...byId(id).querySelectorAll("button")];
	for (const button of buttons)
		button.addEventListener("click", () => onChoice(button.value));
	return (/** @type {string} */ value) => buttons.forEach(
		button => button.setAttribute("aria-pressed", String(button.value === value)));
}
