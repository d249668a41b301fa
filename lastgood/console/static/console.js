// Draws the charts that charts.py describes, and fits the page into Airflow's frame.
(() => {
  "use strict";
  const root = document.documentElement;
  const BARS = { bar: "--bar", warning: "--warning-bar", incident: "--bad", before: "--before", now: "--accent" };
  const SIDES = { before: -1, now: 1 };
  const STROKES = { actual: "--text", forecast: "--accent", second: "--second", final: "--good", limit: "--soft" };
  const DASHES = { limit: [4, 4] };
  const DAY = 86400;
  const MINUTE_MS = 60000;
  const PAUSE_MS = 5000;
  const script = document.currentScript.src;
  const plots = [];

  // Airflow's own page, when the console is shown inside it.
  const airflow = (() => {
    try {
      return parent !== window && parent.document ? parent : null;
    } catch {
      return null;
    }
  })();

  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  function followTheme() {
    // A link in a message opens the console by itself. Airflow keeps the visitor's choice in the browser.
    const chosen = location.protocol.startsWith("http") && localStorage.getItem("theme");
    const alone = chosen === "dark" || (chosen !== "light" && systemIsDark.matches);
    const dark = airflow ? airflow.document.documentElement.classList.contains("dark") : alone;
    root.dataset.theme = dark ? "dark" : "light";
    plots.forEach((plot) => plot.redraw());
  }
  followTheme();
  systemIsDark.addEventListener("change", followTheme);

  if (airflow) {
    const observer = new MutationObserver(followTheme);
    observer.observe(airflow.document.documentElement, { attributeFilter: ["class"] });
    // Airflow leaves the frame where it is when its menu entry is clicked again.
    const toOverview = (event) => {
      if (event.target.closest("a")?.pathname.endsWith("/plugin/lastgood")) document.getElementById("home")?.click();
    };
    airflow.document.addEventListener("click", toOverview);
    addEventListener("pagehide", () => {
      observer.disconnect();
      airflow.document.removeEventListener("click", toOverview);
    });
    // Pages of Airflow and MLflow do not belong in the frame, so Airflow's page follows these links.
    document.addEventListener("click", (event) => {
      const link = event.target.closest("a[data-outside]");
      if (!link) return;
      event.preventDefault();
      Object.assign(airflow.document.createElement("a"), { href: link.href, target: link.target, rel: link.rel }).click();
    });
  }

  document.addEventListener("submit", (event) => {
    if (event.target.method === "post") event.submitter.disabled = true;
  });

  // A page that is due reloads at once when its tab is returned to, and otherwise at a pause in its use, unless a chart
  // is zoomed. A reload that failed would leave the browser's error page, which never retries, so it asks first.
  function keepFresh(seconds) {
    const due = Date.now() + seconds * 1000;
    let touched = 0;
    let isAsking = false;
    async function reloadIfDue() {
      if (document.hidden || Date.now() < due || isAsking) return;
      isAsking = true;
      const options = { method: "HEAD", cache: "no-store", signal: AbortSignal.timeout(MINUTE_MS / 2) };
      const answers = await fetch(script, options).then((reply) => reply.status < 500, () => false);
      if (answers) location.reload();
      document.getElementById("offline").hidden = isAsking = answers;
    }
    for (const kind of ["pointermove", "keydown", "scroll"]) addEventListener(kind, () => (touched = Date.now()));
    document.addEventListener("visibilitychange", reloadIfDue);
    setInterval(() => {
      if (Date.now() - touched >= PAUSE_MS && !document.querySelector(".reset:not([hidden])")) reloadIfDue();
    }, 2000);
  }

  const colour = (name) => getComputedStyle(root).getPropertyValue(name).trim();
  const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

  // Swedish dates are ISO 8601.
  function dates(zone, withTime) {
    const format = new Intl.DateTimeFormat("sv", { timeZone: zone, dateStyle: "short", timeStyle: withTime ? "short" : undefined });
    return (seconds) => format.format(seconds * 1000);
  }

  // A value between two gaps has no line through it, so it gets a dot.
  function lonePoints(plot, number) {
    const values = plot.data[number];
    const lone = values.flatMap((value, at) => (value != null && values[at - 1] == null && values[at + 1] == null ? [at] : []));
    return lone.length ? lone : null;
  }

  function seriesOf(line, chart) {
    const shared = { label: line.label, value: (_, value) => (value == null ? "" : precise.format(value) + chart.unit) };
    if (line.style in BARS) {
      const fill = () => colour(BARS[line.style]);
      const shape = line.style in SIDES ? { size: [0.38, 36, 1], align: SIDES[line.style] } : { size: [0.72, 36, 1] };
      return { ...shared, fill, width: 0, points: { show: false }, paths: uPlot.paths.bars(shape) };
    }
    if (line.style in STROKES) {
      const stroke = () => colour(STROKES[line.style]);
      const points = { show: chart.axis === "number" && line.style !== "limit", filter: chart.axis === "number" ? null : lonePoints, size: 5, fill: stroke };
      return { ...shared, stroke, points, width: { actual: 1.25, final: 2.5 }[line.style] ?? 1.6, dash: DASHES[line.style] };
    }
    return { ...shared, width: 0, stroke: "transparent", points: { show: false }, class: line.style === "upper" ? "bare" : null };
  }

  function shadeIncidents(plot, spans) {
    const { ctx, bbox } = plot;
    ctx.fillStyle = `${colour("--bad")}1c`;
    for (const span of spans) {
      const [left, right] = span.map((x) => Math.min(Math.max(plot.valToPos(x, "x", true), bbox.left), bbox.left + bbox.width));
      ctx.fillRect(left, bbox.top, right - left, bbox.height);
    }
  }

  function markMoves(plot, marks) {
    const { ctx, bbox } = plot;
    let free = bbox.left;
    ctx.save();
    Object.assign(ctx, { fillStyle: colour("--soft"), font: `${11 * devicePixelRatio}px Inter, system-ui`, textAlign: "center", textBaseline: "bottom" });
    for (const [at, label] of marks) {
      const x = plot.valToPos(at, "x", true);
      const half = ctx.measureText(label).width / 2;
      if (x < bbox.left || x > bbox.left + bbox.width) continue;
      ctx.fillRect(x, bbox.top, devicePixelRatio, 5 * devicePixelRatio);
      if (x - half < free) continue;
      ctx.fillText(label, Math.min(x, ctx.canvas.width - half), bbox.top - 2);
      free = x + half + 6;
    }
    ctx.restore();
  }

  function timeAxis(chart) {
    const incrs = [...(chart.axis === "time" ? [900, 3600, 10800, 21600, 43200] : []), ...[1, 2, 7, 14, 30, 60, 90, 180, 365, 730, 1825, 3650].map((n) => n * DAY)];
    const values = [
      [365 * DAY, "{YYYY}", null, null, null, null, null, null, 1],
      [28 * DAY, "{MMM} {YYYY}", null, null, null, null, null, null, 1],
      [DAY, "{D} {MMM}", null, null, null, null, null, null, 1],
      [60, "{HH}:{mm}", "{D} {MMM}", null, "{D} {MMM}", null, null, null, 0],
    ];
    return { incrs, values, space: 70 };
  }

  // A bin of numbers is named by its two edges. The axis shows the first, at the bar's left side.
  function nameAxis(chart) {
    const ticks = chart.names.map((name, at) => {
      const edge = name.match(/^(-?[\d,.]+) to -?[\d,.]+$/)?.[1];
      return edge ? { at: at - 0.5, text: edge } : { at, text: name.replace(/^(.{13}).{2,}$/su, "$1…") };
    });
    return {
      space: 14 + 6 * Math.max(...ticks.map((tick) => tick.text.length)),
      splits: (_plot, _axis, min, max, step) => ticks.filter((tick, n) => n % step === 0 && tick.at >= min && tick.at <= max).map((tick) => tick.at),
      values: (_, splits) => splits.map((at) => ticks[Math.ceil(at)].text),
    };
  }

  // uPlot zooms on a drag of the mouse. This gives a finger the same.
  function zoomByTouch(plot, zoom) {
    let start;
    const at = (event) => Math.min(Math.max(event.clientX - plot.over.getBoundingClientRect().left, 0), plot.over.clientWidth);
    const select = (left, width) => plot.setSelect({ left, width, top: 0, height: plot.over.clientHeight }, false);
    const listen = (kind, react) => plot.over.addEventListener(kind, (event) => event.pointerType === "touch" && react(at(event)));
    listen("pointerdown", (x) => (start = x));
    listen("pointermove", (x) => select(Math.min(start, x), Math.abs(x - start)));
    listen("pointercancel", () => select(0, 0));
    listen("pointerup", () => {
      if (plot.select.width > 20) zoom();
      select(0, 0);
    });
  }

  function draw(figure) {
    const chart = JSON.parse(figure.dataset.chart);
    const lines = chart.lines.filter((line) => line.values.some((value) => value != null));
    const place = (style) => lines.findIndex((line) => line.style === style) + 1;
    const isTimed = chart.axis === "time" || chart.axis === "day";
    const hasBars = lines.some((line) => line.style in BARS);
    const [first, last] = [chart.x[0], chart.x.at(-1)];
    const margin = hasBars || first === last ? (chart.x[1] - first || (isTimed ? DAY : 1)) * 0.6 : 0;
    const spell = isTimed ? dates(chart.zone, chart.axis === "time") : (x) => chart.names[x] ?? precise.format(x);
    const axis = { stroke: () => colour("--soft"), font: "11px Inter, system-ui", ticks: { show: false } };
    const height = parseInt(getComputedStyle(figure).minHeight) - 28;
    const reset = Object.assign(document.createElement("button"), { className: "button reset", textContent: "Reset zoom", hidden: true });
    const wholeSteps = chart.x.every(Number.isInteger) ? { incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000] } : {};

    // The charts of one section share their cursor.
    const sync = { key: isTimed ? figure.closest("section").id || null : null, scales: ["x", null], filters: { pub: (kind) => kind === "mousemove" } };
    const selected = (plot) => [plot.select.left, plot.select.left + plot.select.width].map((x) => plot.posToVal(x, "x"));

    function openDays(view, range) {
      const address = new URL(view, location);
      ["from", "to"].forEach((name, end) => address.searchParams.set(name, dates(chart.zone, false)(range[end])));
      address.searchParams.delete("page");
      location.assign(address);
    }

    function showRange(plot) {
      if ("reload" in figure.dataset && plot.select.width >= 4) openDays(location, selected(plot));
    }

    const plot = new uPlot(
      {
        width: figure.clientWidth,
        height,
        padding: [chart.marks.length ? 18 : 8, 20, 0, 0],
        tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), chart.zone),
        cursor: { y: false, drag: { dist: 4 }, points: { size: 6 }, sync },
        legend: {
          markers: { width: 0, fill: (_, n) => (lines[n - 1].style === "lower" ? `${colour("--accent")}40` : `var(${{ ...BARS, ...STROKES }[lines[n - 1].style]})`) },
        },
        scales: {
          x: { time: isTimed, range: (_, low, high) => (low <= first && high >= last || first === last ? [first - margin, last + margin] : [low, high]) },
          y: hasBars ? { range: (_, low, high) => [Math.min(low * 1.06, 0), Math.max(high * 1.06, 0) || (low < 0 ? 0 : 1)] } : {},
        },
        axes: [
          { ...axis, grid: { show: false }, size: 26, ...(isTimed ? timeAxis(chart) : { ...wholeSteps, ...(chart.axis === "name" && nameAxis(chart)), label: chart.x_label || null, labelFont: axis.font, labelSize: 16 }) },
          { ...axis, grid: { stroke: () => colour("--grid"), width: 1 }, size: 46, space: height < 150 ? 20 : 34, values: (_, ticks) => ticks.map((tick) => compact.format(tick) + chart.unit) },
        ],
        series: [{ label: chart.x_label || " ", class: "bare", value: (_, x) => (x == null ? "" : spell(x)) }, ...lines.map((line) => seriesOf(line, chart))],
        bands: place("lower") && place("upper") ? [{ series: [place("upper"), place("lower")], fill: () => `${colour("--accent")}2b` }] : [],
        hooks: {
          drawAxes: [(plot) => shadeIncidents(plot, chart.spans)],
          draw: [(plot) => markMoves(plot, chart.marks)],
          setSelect: [showRange],
          setScale: [(plot) => (reset.hidden = plot.scales.x.min <= first && plot.scales.x.max >= last)],
          setLegend: [(plot) => figure.querySelectorAll(".u-series").forEach((row) => row.classList.toggle("known", plot.cursor.idx != null))],
        },
      },
      [chart.x, ...lines.map((line) => line.values)],
      figure,
    );
    reset.onclick = () => plot.setScale("x", { min: first, max: last });
    figure.append(reset);
    zoomByTouch(plot, () => {
      const [min, max] = selected(plot);
      showRange(plot);
      plot.setScale("x", { min, max });
    });
    // uPlot swallows the click that ends a drag. A tap only shows the values.
    plot.over.addEventListener("click", (event) => {
      const at = plot.cursor.idx;
      if (!figure.dataset.leadsTo || event.pointerType === "touch" || at == null) return;
      openDays(figure.dataset.leadsTo, [chart.x[Math.max(at - 3, 0)], chart.x[at + 1] ?? last]);
    });
    new ResizeObserver(() => plot.width !== figure.clientWidth && plot.setSize({ width: figure.clientWidth, height })).observe(figure);
    plots.push(plot);
  }

  addEventListener("DOMContentLoaded", () => {
    document.querySelectorAll("[data-chart]").forEach(draw);
    if ("refresh" in document.body.dataset) keepFresh(Number(document.body.dataset.refresh));
  });
})();
