// Makes elements. A child that is not an element becomes a text node, so no text is ever parsed as markup.

const SVG = "http://www.w3.org/2000/svg";

/** `h("a.button", {href, onclick, style: {top}}, ...children)`. Null, undefined and false are left out. */
export function h(selector, attributes, ...children) {
  return make((tag) => document.createElement(tag), selector, attributes, children);
}

export function svg(selector, attributes, ...children) {
  return make((tag) => document.createElementNS(SVG, tag), selector, attributes, children);
}

function make(create, selector, attributes, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (isPresent(child)) element.append(child);
  return element;
}

/** Fills the element anew only when `state` has changed, so that selected text survives a poll. Focus stays. */
export function refill(element, state, render) {
  const seen = JSON.stringify(state);
  if (element.shownState === seen) return;
  element.shownState = seen;
  const controls = () => [...element.querySelectorAll("a, button, input, select")];
  const focused = element.contains(document.activeElement) ? controls().indexOf(document.activeElement) : -1;
  fill(element, render());
  if (focused >= 0) controls()[focused]?.focus({ preventScroll: true });
}

/** Returns a function that makes the container's children match a list. An item keeps its element while it stays. */
export function keyed(container, { key, create, update }) {
  let elements = new Map();
  return (items) => {
    const kept = new Map(items.map((item) => [key(item), elements.get(key(item)) ?? create(item)]));
    for (const [name, element] of elements) if (!kept.has(name)) element.remove();
    let next = container.firstChild;
    for (const item of items) {
      const element = kept.get(key(item));
      if (element === next) next = next.nextSibling;
      else container.insertBefore(element, next);
      update?.(element, item);
    }
    elements = kept;
  };
}

export function setTitle(...parts) {
  document.title = [...parts, "Node Engine"].join(" · ");
}

/** Calls `changed` when the element is first shown, resized or scrolled. */
export function watchViewport(element, changed, signal) {
  const observer = new ResizeObserver(() => requestAnimationFrame(changed));
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
  element.addEventListener("scroll", changed, { passive: true });
}
