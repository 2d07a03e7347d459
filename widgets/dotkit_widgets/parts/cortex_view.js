// The browser side of CortexView. Panel runs it with `holder`, `data` and `state` in scope.
// The field of view is a trace of its own, so that new colours leave the rest of the mesh alone.
const FIELD = 1, MARK = 2;
const DISTANCE = 1.2, CAMERA_FOV = Math.PI / 4, CLICK_PIXELS = 4;
const XYZ = ["x", "y", "z"];

const subtract = (a, b) => [a[0] - b[0], a[1] - b[1], a[2] - b[2]];
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const normalise = (a) => a.map((value) => value / Math.hypot(...a));
const toVector = (xyz) => XYZ.map((axis) => xyz[axis]);
const buildXyz = (getValue) => Object.fromEntries(XYZ.map((axis, index) => [axis, getValue(index)]));
const toColumns = (points) => buildXyz((axis) => points.map((point) => point[axis]));
const getScene = (plot) => plot._fullLayout.scene._scene;

state.close?.();
const pending = new Set();
let views = [], points, centre, size, field, camera, reportedEye, scheduled = false;

function appendElement(parent, style) {
  const child = parent.appendChild(document.createElement("div"));
  child.style.cssText = style;
  return child;
}

function addView() {
  const column = appendElement(holder, "flex: 1; min-width: 0; display: flex; flex-direction: column");
  const title = appendElement(column, "flex: none; height: 22px; text-align: center; font-weight: 600");
  // Never taller than it is wide, or a narrow page would cut the surface's sides off.
  const frame = appendElement(column, "flex: 0 1 auto; aspect-ratio: 1.1; min-height: 0; overflow: hidden; position: relative");
  const plot = appendElement(frame, "position: absolute; inset: 0; cursor: crosshair");
  let pressed = null;
  frame.addEventListener("pointerdown", (event) => { pressed = event; }, true);
  frame.addEventListener("pointerup", (event) => {
    const moved = Math.hypot(event.clientX - pressed?.clientX, event.clientY - pressed?.clientY);
    if (event.button === 0 && moved < CLICK_PIXELS) pickVertex(plot, event);
  }, true);
  return {title, frame, plot, bar: appendElement(column, "flex: none; height: 52px")};
}

// The faces that pass `isIncluded`, with only the vertices that they use.
function buildSubmesh(isIncluded) {
  const {faces} = data.mesh, renumbered = new Map(), corners = [[], [], []];
  for (let face = 0; face < faces.length; face += 3) {
    const triangle = [faces[face], faces[face + 1], faces[face + 2]];
    if (!isIncluded(triangle)) continue;
    triangle.forEach((vertex, corner) => {
      if (!renumbered.has(vertex)) renumbered.set(vertex, renumbered.size);
      corners[corner].push(renumbered.get(vertex));
    });
  }
  const vertices = [...renumbered.keys()], [i, j, k] = corners;
  const trace = {
    type: "mesh3d", ...toColumns(vertices.map((vertex) => points[vertex])), i, j, k,
    lighting: {ambient: 0.55, diffuse: 0.55, specular: 0.03, fresnel: 0, vertexnormalsepsilon: 0, facenormalsepsilon: 0},
    lightposition: {x: 0, y: 0, z: 0},
  };
  return {vertices, trace};
}

const getGrey = (vertex) => Array(3).fill(data.mesh.greys[vertex]);

function getColours(index) {
  const hex = data.legends.palettes?.[index], levels = data.levels.views, count = field.fieldIndices.size;
  if (!hex || levels?.length !== count * views.length) return field.vertices.map(getGrey);
  const palette = hex.match(/.{6}/g).map((colour) => `#${colour}`);
  return field.vertices.map((vertex) => {
    const level = levels[index * count + field.fieldIndices.get(vertex)];
    return level ? palette[level - 1] : getGrey(vertex);
  });
}

// Without a vertex the marker is out of view: if the first draw has no marker, Plotly halves later ones.
const getMarkerPosition = () => toColumns([points[data.vertex] ?? centre.map((value) => value + 1.5 * size)]);
const buildMarkers = (positions, color, size) => ({
  type: "scatter3d", mode: "markers", ...positions, marker: {color, size, line: {color: "white", width: 1}},
});

async function drawViews() {
  const flat = data.mesh.points;
  points = Array.from({length: flat.length / 3}, (_, n) => [flat[3 * n], flat[3 * n + 1], flat[3 * n + 2]]);
  const computeBound = (select) => [0, 1, 2].map((axis) => points.reduce((end, p) => select(end, p[axis]), points[0][axis]));
  const low = computeBound(Math.min), high = computeBound(Math.max);
  centre = low.map((value, axis) => (value + high[axis]) / 2);
  size = Math.max(...subtract(high, low)) * 1.12;

  const fieldIndices = new Map(Array.from(data.field.vertices ?? [], (vertex, fieldIndex) => [vertex, fieldIndex]));
  const inField = (triangle) => triangle.some((vertex) => fieldIndices.has(vertex));
  const rest = buildSubmesh((triangle) => !inField(triangle));
  field = {...buildSubmesh(inField), fieldIndices};
  const optodes = Object.values(data.optodes).map((kind) => buildMarkers(toColumns(kind.points), kind.colour, 5.5));

  while (views.length < data.mesh.views) views.push(addView());
  for (const [index, view] of views.entries()) {
    // The box is twice the surface's size, so that optodes are not clipped.
    const axis = (n) => ({visible: false, range: [centre[n] - size, centre[n] + size]});
    const scene = {
      xaxis: axis(0), yaxis: axis(1), zaxis: axis(2), aspectmode: "manual", aspectratio: buildXyz(() => 2),
      camera: structuredClone(camera), dragmode: "turntable", hovermode: false,
    };
    const traces = [
      {...rest.trace, vertexcolor: rest.vertices.map(getGrey)},
      {...field.trace, vertexcolor: getColours(index)},
      buildMarkers(getMarkerPosition(), "black", 7),
      ...optodes.map((trace) => ({...trace})),
    ];
    const layout = {scene, margin: {l: 0, r: 0, t: 0, b: 0}, showlegend: false, ...getFrameSize(view)};
    const first = !view.plot.data;
    await Plotly.react(view.plot, traces, layout, {displayModeBar: false});
    if (first) linkCamera(view.plot);
  }
}

const getFrameSize = ({frame}) => ({width: frame.clientWidth || 300, height: frame.clientHeight || 300});

// Plotly.restyle would rebuild every trace of the scene; this rebuilds one.
function updateTrace(plot, index, changes) {
  Object.assign(plot.data[index], changes);
  const trace = Object.assign(plot._fullData[index], changes), scene = getScene(plot);
  scene.traces[trace.uid]?.update(trace);
  scene.glplot.update({});
}

function syncCameras(except) {
  for (const {plot} of views) {
    if (plot === except || !plot.data) continue;
    getScene(plot).setViewport({camera, aspectratio: buildXyz(() => 2)});
    plot.layout.scene.camera = plot._fullLayout.scene.camera = structuredClone(camera);
  }
}

function linkCamera(plot) {
  const follow = () => {
    camera = getScene(plot).getCamera();
    syncCameras(plot);
  };
  plot.on("plotly_relayouting", follow);
  plot.on("plotly_relayout", (event) => {
    if (!event["scene.camera"]) return;
    follow();
    data.eye = reportedEye = subtract(toVector(camera.eye), toVector(camera.center));
  });
}

// Plotly's own click also fires in drags and needs a hover first, so cast the ray here.
function pickVertex(plot, event) {
  const box = plot.getBoundingClientRect(), currentCamera = getScene(plot).getCamera();
  const eye = toVector(currentCamera.eye).map((value, axis) => centre[axis] + value * size);
  const ahead = normalise(subtract(toVector(currentCamera.center), toVector(currentCamera.eye)));
  const right = normalise(cross(ahead, toVector(currentCamera.up))), up = cross(right, ahead);
  const perPixel = 2 * Math.tan(CAMERA_FOV / 2) / box.height;
  const across = (event.clientX - box.left - box.width / 2) * perPixel;
  const above = (box.top + box.height / 2 - event.clientY) * perPixel;
  const ray = ahead.map((value, axis) => value + across * right[axis] + above * up[axis]);

  const {faces} = data.mesh;
  let nearest = Infinity, hit = -1;
  for (let face = 0; face < faces.length; face += 3) {
    const [a, b, c] = [0, 1, 2].map((corner) => subtract(points[faces[face + corner]], eye));
    const volumes = [cross(b, c), cross(c, a), cross(a, b)].map((normal) => dot(normal, ray));
    const total = volumes[0] + volumes[1] + volumes[2];
    const weights = volumes.map((volume) => volume / total), distance = dot(a, cross(b, c)) / total;
    if (Math.min(...weights) >= 0 && distance > 0 && distance < nearest) {
      nearest = distance;
      hit = faces[face + weights.indexOf(Math.max(...weights))];
    }
  }
  if (hit >= 0) data.vertex = hit;
}

async function applyChanges(changes) {
  if (changes.has("eye") && String(data.eye) !== String(reportedEye)) {
    const eye = normalise(data.eye);
    camera = {
      eye: buildXyz((axis) => DISTANCE * eye[axis]), center: buildXyz(() => 0), up: {x: 0, y: 0, z: 1},
      projection: {type: "perspective"},
    };
    reportedEye = null;
    syncCameras();
  }
  const redrawn = ["mesh", "field", "optodes"].some((name) => changes.has(name));
  if (redrawn) await drawViews();
  for (const [index, view] of views.entries()) {
    const {plot} = view, {width, height} = getFrameSize(view);
    if (view.frame.clientWidth && (width !== plot.layout.width || height !== plot.layout.height)) {
      await Plotly.relayout(plot, {width, height});
    }
    if (changes.has("legends")) {
      view.title.textContent = data.legends.titles?.[index] ?? "";
      view.bar.innerHTML = data.legends.bars?.[index] ?? "";
    }
    if (redrawn) continue;
    if (changes.has("levels") || changes.has("legends")) updateTrace(plot, FIELD, {vertexcolor: getColours(index)});
    if (changes.has("vertex")) updateTrace(plot, MARK, getMarkerPosition());
  }
  if (changes.has("levels") && data.levels.views) holder.dataset.drawn = Number(holder.dataset.drawn ?? 0) + 1;
}

// Changes that arrive while one is being drawn are drawn together, so no backlog builds up.
async function flushChanges() {
  if (!window.Plotly) return void (scheduled = setTimeout(flushChanges, 50));
  const changes = new Set(pending);
  pending.clear();
  try {
    await applyChanges(changes);
  } finally {
    scheduled = pending.size && setTimeout(flushChanges);
  }
}

state.changed = (name) => {
  pending.add(name);
  scheduled ||= setTimeout(flushChanges);
};
state.close = () => {
  clearTimeout(scheduled);
  resizeObserver.disconnect();
  for (const {plot} of views) Plotly.purge(plot);
  holder.replaceChildren();
};
const resizeObserver = new ResizeObserver(() => state.changed("size"));
resizeObserver.observe(holder);
["mesh", "legends", "levels", "eye"].forEach(state.changed);
