type Attributes = Record<string, string | number | undefined>;
export type Child = Element | string | false | undefined;

/** A string is always a text node: nothing on this page is parsed as markup. */
export function html(tag: string, attributes: Attributes = {}, ...children: Child[]): Element {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes = {}, ...children: Child[]): Element {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

export function find<Found extends HTMLElement>(selector: string): Found {
  return document.querySelector<Found>(selector)!;
}

export function classes(...names: (string | false | undefined)[]): string {
  return names.filter(Boolean).join(' ');
}

/**
 * Changes only what differs, so that focus, selected text and a click under way survive. An element
 * with a `data-key` is moved to its new place, and never reused for another key.
 */
export function show(parent: Element, ...children: Child[]): void {
  const focused = document.activeElement as HTMLElement | null;
  patch(parent, fill(document.createElement('div'), {}, children));
  // A browser takes the focus from an element that is moved.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

function patch(parent: Element, model: Element): void {
  const wanted = Array.from(model.childNodes);
  const keyed = new Map(Array.from(parent.children, (child) => [keyOf(child), child]));
  for (const [index, next] of wanted.entries()) {
    const here = parent.childNodes[index];
    const key = keyOf(next);
    const current = key === null ? here : keyed.get(key);
    const isAlike = current?.nodeName === next.nodeName && keyOf(current) === key;
    const kept = isAlike ? current : next;
    if (kept !== here) parent.insertBefore(kept, here ?? null);
    if (kept === next) continue;
    if (kept instanceof Element && next instanceof Element) {
      copyAttributes(next, kept);
      patch(kept, next);
    } else if (kept.nodeValue !== next.nodeValue) kept.nodeValue = next.nodeValue;
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild!.remove();
}

function keyOf(node: Node): string | null {
  return node instanceof Element ? node.getAttribute('data-key') : null;
}

function copyAttributes(from: Element, to: Element): void {
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
}

function fill(element: Element, attributes: Attributes, children: Child[]): Element {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}
