/** The graph with its toolbar, search and keys. */
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { download, toDot, toSvg } from "./export";
import type { Layout } from "./layout";
import { Picture } from "./Picture";
import type { Tree } from "./tree";
import { useCamera } from "./useCamera";

const STEP = 1.25;
const PAUSE_MS = 500;
const PANS: Record<string, [number, number]> = {
  ArrowLeft: [60, 0],
  ArrowRight: [-60, 0],
  ArrowUp: [0, 60],
  ArrowDown: [0, -60],
};

interface Props {
  tree: Tree;
  layout: Layout;
  selected: number | null;
  /** The node to keep in sight while none is selected. */
  first: number | null;
  onSelect: (id: number | null) => void;
  onToggle: (id: number) => void;
  onDeepen: () => void;
  onReset: () => void;
  /** Searches the live objects, if there is a kernel. */
  onSearch?: (query: string) => Promise<Searched | undefined>;
}

export interface Searched {
  hits: number[];
  more: boolean;
  /** False if some of it could not be searched. */
  whole: boolean;
  timedOut: boolean;
}

function absence(searched?: Searched): string {
  if (searched?.timedOut) return "The search ran out of time";
  return searched?.whole ? "Not found" : "Not in the saved part of the graph";
}

export function Graph({ tree, layout, selected, first, onSelect, onToggle, onDeepen, onReset, onSearch }: Props) {
  const view = useCamera(layout, selected ?? first);
  const svg = useRef<SVGSVGElement>(null);
  const searchBox = useRef<HTMLInputElement>(null);
  const [query, setQuery] = useState("");
  const [answered, setAnswered] = useState<{ query: string; result?: Searched }>();
  const searched = answered?.query === query ? answered.result : undefined;
  const matches = useMemo(
    () => [...new Set([...tree.search(query), ...(searched?.hits ?? [])])],
    [tree, query, searched],
  );
  const position = selected === null ? -1 : matches.indexOf(selected);

  const go = (id: number | undefined) => id !== undefined && onSelect(id);
  const search = (text: string) => {
    setQuery(text);
    go(tree.search(text)[0]);
  };
  useEffect(() => {
    if (!onSearch || !query.trim()) return undefined;
    let current = true;
    const ask = () => void onSearch(query).then((result) => current && setAnswered({ query, result }));
    const timer = setTimeout(ask, PAUSE_MS);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, [query]);
  useEffect(() => {
    if (searched && position < 0) go(matches[0]);
  }, [searched]);
  const onSearchKey = (event: KeyboardEvent) => {
    if (event.key === "Enter")
      go(matches.at(event.shiftKey ? Math.max(position, 0) - 1 : (position + 1) % matches.length));
    else if (event.key === "Escape") {
      setQuery("");
      view.frame.current?.focus();
    } else return;
    event.preventDefault();
    event.stopPropagation();
  };

  const onKey = (event: KeyboardEvent) => {
    if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter")) return;
    const order = [...layout.placed.keys()];
    const at = selected === null ? -1 : order.indexOf(selected);
    const branch = selected === null ? undefined : layout.placed.get(selected)?.branch;
    const closed = branch && (branch.waiting || branch.unread);
    const toggle = () => branch && (closed || branch.children.length) && onToggle(branch.node.id);
    const actions: Record<string, () => unknown> = {
      ArrowDown: () => go(order[at + 1]),
      ArrowUp: () => go(order[Math.max(at - 1, 0)]),
      ArrowRight: () => (closed ? toggle() : go(branch ? branch.children[0]?.node.id : order[0])),
      ArrowLeft: () => (branch?.children.length ? toggle() : go(branch && tree.parent(branch.node.id))),
      Home: () => go(order[0]),
      End: () => go(order.at(-1)),
      Enter: toggle,
      " ": toggle,
      Escape: () => onSelect(null),
      "+": () => view.zoom(STEP),
      "=": () => view.zoom(STEP),
      "-": () => view.zoom(1 / STEP),
      "0": view.fit,
      "/": () => searchBox.current?.focus(),
    };
    const shift = event.shiftKey ? PANS[event.key] : undefined;
    const action = shift ? () => view.pan(...shift) : actions[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };

  const saveSvg = () => svg.current && download("picklecheck.svg", "image/svg+xml", toSvg(svg.current, layout));
  const count = `${matches.length}${searched?.more || searched?.timedOut ? "+" : ""}`;
  const found = position < 0 ? `${count} found` : `${position + 1} of ${count}`;
  const pending = onSearch && answered?.query !== query;
  const absent = pending ? "Searching…" : absence(searched);
  return (
    <>
      <div class="toolbar" role="group" aria-label="Graph tools">
        <input
          ref={searchBox}
          type="search"
          placeholder="Find a name, key or type"
          aria-label="Search the graph"
          value={query}
          onInput={(event) => search(event.currentTarget.value)}
          onKeyDown={onSearchKey}
        />
        <span class="muted grow" role="status">
          {query.trim() && (matches.length ? found : absent)}
        </span>
        <span class="tools">
          <button title="Open one more level" onClick={onDeepen}>
            Expand
          </button>
          <button title="Fold the graph as it was at first" onClick={onReset}>
            Collapse
          </button>
        </span>
        <span class="tools">
          <button aria-label="Zoom out" title="Zoom out (-)" onClick={() => view.zoom(1 / STEP)}>
            −
          </button>
          <button aria-label="Zoom in" title="Zoom in (+, or Ctrl and the wheel)" onClick={() => view.zoom(STEP)}>
            +
          </button>
          <button title="Show the whole graph (0)" onClick={view.fit}>
            Fit
          </button>
        </span>
        <span class="tools">
          <button aria-label="Export as SVG" title="Export as SVG" onClick={saveSvg}>
            SVG
          </button>
          <button
            aria-label="Export as DOT"
            title="Export as DOT"
            onClick={() => download("picklecheck.dot", "text/vnd.graphviz", toDot(layout))}
          >
            DOT
          </button>
        </span>
      </div>
      <div
        ref={view.frame}
        class="frame"
        style={{ height: view.height }}
        tabIndex={0}
        role="tree"
        aria-label="Object graph"
        aria-describedby="keys"
        aria-activedescendant={selected === null ? undefined : `node${selected}`}
        onKeyDown={onKey}
      >
        <Picture {...{ layout, selected, matches, svg, onSelect, onToggle }} camera={view.camera} />
        <p id="keys" class="keys" aria-hidden="true">
          Arrows move · Enter folds · Shift+arrows pan · + − zoom · 0 fits · / searches
        </p>
      </div>
    </>
  );
}
