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

/** Changes only what differs, so that focus, selected text and a click under way survive. */
export function show(parent: Element, ...children: Child[]): void {
  patch(parent, fill(document.createElement('div'), {}, children));
}

function patch(parent: Element, model: Element): void {
  const wanted = Array.from(model.childNodes);
  while (parent.childNodes.length > wanted.length) parent.lastChild!.remove();
  for (const [index, next] of wanted.entries()) {
    const current = parent.childNodes[index];
    if (!current) parent.append(next);
    else if (current.nodeName !== next.nodeName) current.replaceWith(next);
    else if (current instanceof Element && next instanceof Element) {
      copyAttributes(next, current);
      patch(current, next);
    } else if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
  }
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
