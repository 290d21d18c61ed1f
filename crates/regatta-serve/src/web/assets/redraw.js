// Lets any part of the page ask for the whole to be drawn again, at most once a frame.

let painter = () => {};
let isDue = false;

/** @param {() => void} paint */
export function onRedraw(paint) {
  painter = paint;
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    painter();
  });
}
