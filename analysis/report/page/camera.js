// The zoom and pan of the graph.

const SCALE = { labelled: 0.35, legible: 0.6, opening: 0.85, largest: 3 };
const DRAG_PIXELS = 4;

class Camera {
  constructor(svg, world) {
    Object.assign(this, { svg, world, x: 0, y: 0, scale: 1, extent: { width: 1, height: 1 } });
    this.measure();
    this.listen();
  }

  measure() {
    this.view = { width: this.svg.clientWidth || 1, height: this.svg.clientHeight || 1 };
  }

  move(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.world.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.world.classList.toggle("far", scale < SCALE.labelled);
  }

  // Brings a point as near to the middle as it can be without wasting the view on empty space.
  centre({ x, y }, scale) {
    const offset = (at, side) => {
      const spare = this.view[side] - this.extent[side] * scale;
      return spare > 0 ? spare / 2 : Math.min(0, Math.max(spare, this.view[side] / 2 - at * scale));
    };
    this.move(offset(x, "width"), offset(y, "height"), scale);
  }

  get middle() {
    return { x: (this.view.width / 2 - this.x) / this.scale, y: (this.view.height / 2 - this.y) / this.scale };
  }

  get fittingScale() {
    return Math.min(this.view.width / this.extent.width, this.view.height / this.extent.height, 1);
  }

  get showsAll() {
    return this.scale <= this.fittingScale;
  }

  fit() {
    this.centre(this.middle, this.fittingScale);
  }

  shows({ x, y }) {
    const inside = (at, half, size) => at >= half * this.scale && at <= size - half * this.scale;
    return inside(this.x + x * this.scale, BOX.width / 2, this.view.width)
      && inside(this.y + y * this.scale, BOX.height / 2, this.view.height);
  }

  reveal(place) {
    if (this.scale < SCALE.legible) this.centre(place, SCALE.opening);
    else if (!this.shows(place)) this.centre(place, this.scale);
  }

  pan(right, down) {
    this.move(this.x - right * PITCH.y, this.y - down * PITCH.y, this.scale);
  }

  // The point at (x, y) of the view stays where it is.
  zoom(factor, x = this.view.width / 2, y = this.view.height / 2) {
    const scale = Math.min(Math.max(this.scale * factor, this.fittingScale / 2), SCALE.largest);
    const change = scale / this.scale;
    this.move(x - (x - this.x) * change, y - (y - this.y) * change, scale);
  }

  listen() {
    const { svg } = this;
    let grip = null;
    svg.addEventListener("pointerdown", (down) => (grip = { down, x: this.x, y: this.y }));
    svg.addEventListener("pointermove", (event) => {
      if (!grip || !event.buttons) return void (grip = null);
      const [dx, dy] = [event.clientX - grip.down.clientX, event.clientY - grip.down.clientY];
      // Capturing the pointer would take the click away from a node, so it waits for a real drag.
      if (Math.hypot(dx, dy) > DRAG_PIXELS) svg.setPointerCapture(event.pointerId);
      if (svg.hasPointerCapture(event.pointerId)) this.move(grip.x + dx, grip.y + dy, this.scale);
    });
    // The wheel alone scrolls the page. A pinch on a touchpad arrives as the wheel with Ctrl.
    svg.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = svg.getBoundingClientRect();
      this.zoom(Math.exp(-event.deltaY / (event.deltaMode ? 12 : 400)), event.clientX - left, event.clientY - top);
    }, { passive: false });
  }
}
