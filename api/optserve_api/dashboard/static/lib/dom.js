// Building elements. Strings become text nodes, so nothing that a user wrote is ever parsed as HTML.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.button", { href }, "Open")`. Attributes are optional; `onclick` and the like are listeners. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** Like `fill`, for what is drawn again and again: it leaves alone what has not changed, and keeps the focus. */
export function refill(element, ...children) {
  const fresh = fill(element.cloneNode(), children);
  if (fresh.isEqualNode(element)) return element;
  const controls = () => [...element.querySelectorAll("a, button, input, [tabindex]")];
  const identity = (control) => control.getAttribute("href") ?? control.ariaLabel ?? control.textContent;
  const focused = controls().find((control) => control === document.activeElement);
  const scrolled = element.querySelector(".scroll")?.scrollLeft;
  fill(element, [...fresh.childNodes]);
  if (scrolled) element.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (focused) {
    const twin = controls().find((each) => identity(each) === identity(focused));
    (twin ?? document.querySelector("main")).focus({ preventScroll: true });
  }
  return element;
}

let count = 0;
export const uniqueId = () => `id${++count}`;
