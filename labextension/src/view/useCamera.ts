/** Keeps the selected node in sight while the graph unfolds, the pane is resized and the user moves about. */
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Camera, MARGIN, fit, include, listenForGestures, overview, pan, zoom } from "./camera";
import { type Layout, around } from "./layout";

const HEIGHTS = { least: 130, most: 480 };

export function useCamera(layout: Layout, focus: number | null) {
  const frame = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(800);
  const [camera, setCamera] = useState<Camera>({ x: 0, y: 0, scale: 1 });
  const steered = useRef(false);
  const previous = useRef(layout);

  const needed = layout.bounds.height * overview(layout.bounds, { width, height: 1e6 }).scale + 2 * MARGIN;
  const size = { width, height: Math.ceil(Math.max(HEIGHTS.least, Math.min(HEIGHTS.most, needed))) };
  const target = focus === null ? undefined : layout.placed.get(focus);
  const move = (change: (camera: Camera) => Camera) => {
    steered.current = true;
    setCamera(change);
  };

  useEffect(() => (frame.current ? listenForGestures(frame.current, move) : undefined), []);
  useLayoutEffect(() => {
    const element = frame.current;
    if (!element) return;
    const resize = () => element.clientWidth && setWidth(element.clientWidth);
    const observer = new ResizeObserver(resize);
    observer.observe(element);
    resize();
    return () => observer.disconnect();
  }, []);

  useLayoutEffect(() => {
    const before = focus === null ? undefined : previous.current.placed.get(focus);
    previous.current = layout;
    setCamera((camera) => {
      if (!steered.current) camera = overview(layout.bounds, size);
      else if (before && target) {
        camera = pan(camera, (before.x - target.x) * camera.scale, (before.y - target.y) * camera.scale);
      }
      if (!target) return camera;
      const family = [...layout.placed.values()].filter((item) => item === target || item.parent === target);
      return include(camera, around(family), size);
    });
  }, [layout, width]);
  useLayoutEffect(() => {
    if (target) setCamera((camera) => include(camera, target, size));
  }, [focus, layout, width]);

  return {
    frame,
    camera,
    height: size.height,
    pan: (dx: number, dy: number) => move((camera) => pan(camera, dx, dy)),
    zoom: (factor: number) => move((camera) => zoom(camera, factor, size.width / 2, size.height / 2)),
    fit: () => {
      steered.current = false;
      setCamera(fit(layout.bounds, size));
    },
  };
}
