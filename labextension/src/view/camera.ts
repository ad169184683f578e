/** Pan and zoom: where the picture stands in its frame, and the gestures that move it. */
import type { Box } from "./layout";

export const MARGIN = 18;
const READABLE = 0.68;

export interface Camera {
  x: number;
  y: number;
  scale: number;
}

export interface Size {
  width: number;
  height: number;
}

/** All of `box`, centred, never enlarged. */
export function fit(box: Box, frame: Size, least = 0.02): Camera {
  const room = Math.min((frame.width - 2 * MARGIN) / box.width, (frame.height - 2 * MARGIN) / box.height);
  const scale = Math.max(least, Math.min(1, room));
  const x = (frame.width - box.width * scale) / 2 - box.x * scale;
  return { scale, x, y: (frame.height - box.height * scale) / 2 - box.y * scale };
}

/** As much of `box` as can be read, from its left edge. */
export function overview(box: Box, frame: Size): Camera {
  const camera = fit(box, frame, READABLE);
  return { ...camera, x: Math.max(camera.x, MARGIN - box.x * camera.scale) };
}

/** The least move that brings `box` into the frame. */
export function include(camera: Camera, box: Box, frame: Size): Camera {
  const shift = (offset: number, start: number, length: number, room: number) =>
    Math.max(MARGIN - start * camera.scale, Math.min(offset, room - MARGIN - (start + length) * camera.scale));
  const x = shift(camera.x, box.x, box.width, frame.width);
  return { ...camera, x, y: shift(camera.y, box.y, box.height, frame.height) };
}

export function pan(camera: Camera, dx: number, dy: number): Camera {
  return { ...camera, x: camera.x + dx, y: camera.y + dy };
}

/** Zooms about a point of the frame. */
export function zoom(camera: Camera, factor: number, x: number, y: number): Camera {
  const scale = Math.min(3, Math.max(Math.min(0.1, camera.scale), camera.scale * factor));
  const ratio = scale / camera.scale;
  return { scale, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio };
}

/** Dragging pans; a pinch, or the wheel with Ctrl, zooms. The bare wheel is left to scroll the notebook. */
export function listenForGestures(frame: HTMLElement, move: (change: (camera: Camera) => Camera) => void): () => void {
  const pointers = new Map<number, { x: number; y: number }>();
  const stop = new AbortController();
  const options = { signal: stop.signal, passive: false };
  const point = (event: MouseEvent) => {
    const { left, top } = frame.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };

  const down = (event: PointerEvent) => {
    if (event.button === 0) pointers.set(event.pointerId, point(event));
  };
  const drag = (event: PointerEvent) => {
    if (!event.buttons) pointers.delete(event.pointerId);
    const [from, to] = [pointers.get(event.pointerId), point(event)];
    if (!from) return;
    if (!frame.hasPointerCapture(event.pointerId)) {
      if (Math.hypot(to.x - from.x, to.y - from.y) < 4) return; // still a click
      frame.setPointerCapture(event.pointerId);
    }
    pointers.set(event.pointerId, to);
    const other = [...pointers.values()].find((at) => at !== to);
    if (!other) return move((camera) => pan(camera, to.x - from.x, to.y - from.y));
    const span = (at: typeof to) => Math.hypot(at.x - other.x, at.y - other.y) || 1;
    move((camera) => zoom(camera, span(to) / span(from), other.x, other.y));
  };
  const up = (event: PointerEvent) => pointers.delete(event.pointerId);
  const wheel = (event: WheelEvent) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { x, y } = point(event);
    move((camera) => zoom(camera, Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 120), x, y));
  };

  frame.addEventListener("pointerdown", down, options);
  frame.addEventListener("pointermove", drag, options);
  frame.addEventListener("pointerup", up, options);
  frame.addEventListener("pointercancel", up, options);
  frame.addEventListener("wheel", wheel, options);
  return () => stop.abort();
}
