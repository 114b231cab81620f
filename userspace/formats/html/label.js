// Fits a function's name into its frame, and keeps the part that tells it from its neighbours.

/**
 * Ever shorter forms of a name: whole, without parameters, without namespaces, and without a type.
 * @param {string} name
 */
function shorterForms(name) {
	// Python's and JavaScript's names end in their file, which goes first.
	const placed = /^py::([^:]*):(.*)|^(.*?) ((?:\/|file:|node:).*:\d+)$/.exec(name);
	if (placed) {
		const [own, file] = placed.slice(1).filter(part => part !== undefined);
		return [name, `${own} ${file.slice(file.lastIndexOf("/") + 1)}`, own];
	}

	// Blanking what is in brackets leaves only the separators that count.
	let depth = 0;
	const outline = name.replace(/[^]/g, character => {
		depth += Number("(<[".includes(character));
		const isInside = depth > 0;
		depth -= Number(isInside && ")>]".includes(character));
		return isInside ? "\0" : character;
	});
	const opening = name.indexOf("(", outline.replace(/ const$/, "").search(/\0*$/));
	const end = opening > 0 ? opening : name.length;
	const bare = name.slice(0, end).trimEnd();

	// File names, offsets and the compiler's suffixes, such as ".cold", have dots too.
	if (/\+0x|\/.*\.\w+(:\d+)*$|\.(cold|part|isra|constprop|llvm|\d)/.test(bare))
		return [name, bare];
	const starts = [...outline.slice(0, end).matchAll(/[^.:](::|[.:])(?=.)/g)]
		.map(match => (match.index || 0) + match[0].length);
	return [name, bare, ...starts.slice(-2).map(start => bare.slice(start))];
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
export function fitLabel(context, name, room) {
	const widthOf = (/** @type {string} */ text) => context.measureText(text).width;
	const forms = shorterForms(name.slice(0, 2000));
	const whole = forms.find(form => form.length < room / 2 && widthOf(form) <= room);
	if (whole !== undefined)
		return whole;

	const shortest = forms[forms.length - 1];
	for (let length = Math.min(shortest.length, Math.floor(room / 2)); length >= 2;) {
		const label = `${shortest.slice(0, length)}…`;
		const width = widthOf(label);
		if (width <= room)
			return label;
		length = Math.min(length - 1, Math.floor(length * room / width));
	}
	return "";
}
