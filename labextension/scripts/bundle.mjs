// Bundles the view twice: into the widget that Python sends, and into the input of JupyterLab's builder.
import { readFile, writeFile } from "node:fs/promises";
import { build, transform } from "esbuild";

const cssAsText = {
  name: "css-as-text",
  setup(bundler) {
    bundler.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { code } = await transform(await readFile(path, "utf8"), { loader: "css", minify: true });
      return { contents: code, loader: "text" };
    });
  },
};

const common = { bundle: true, format: "esm", target: "es2022", plugins: [cssAsText], logLevel: "warning" };

await build({
  ...common,
  entryPoints: ["src/widget.ts"],
  outfile: "../ipython_pickleviz/render/static/widget.js",
  minify: true,
  banner: { js: "// Built from labextension/src. Includes Preact (MIT) and d3-hierarchy (ISC): see NOTICE.txt." },
});
await build({
  ...common,
  entryPoints: ["src/lab/index.ts"],
  outfile: "lib/lab/index.js",
  external: ["@jupyterlab/*", "@lumino/*"],
});

const notices = [];
for (const name of ["preact", "d3-hierarchy", "@noble/hashes"]) {
  notices.push(`${name}\n\n${await readFile(`node_modules/${name}/LICENSE`, "utf8")}`);
}
const heading = "The widget and the JupyterLab extension include these libraries.\n";
await writeFile("../ipython_pickleviz/render/static/NOTICE.txt", [heading, ...notices].join("\n---\n\n"));
