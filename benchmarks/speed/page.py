"""Write docs/speed.md from results/*.json and template.md, where ``{{NAME JOB}}`` is a table."""

import json
import re
from pathlib import Path
from typing import Any

from report import README, markdown

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results", HERE.parents[1] / "docs" / "speed.md"
OURS, EXTREME = "pyro-nlp", "pyro-nlp, scores × 1000"
BACKENDS = {f"Our `{name}`": name for name in ("torch", "triton", "torch-struct")}
PEERS = "torch-struct", "SuPar", "pytorch-crf"
_RATIOS = "Lead", "Ratio"


def _result(job: str) -> dict[str, Any]:
    """A job's figures, without its machine."""
    found = json.loads((RESULTS / f"{job}.json").read_text())
    return {name: value for name, value in found.items() if name != "machine"}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def _table(rows: list[dict[str, str]]) -> str:
    return markdown(list(dict.fromkeys(header for row in rows for header in row)), rows)


def _lead(times: dict[str, Any]) -> str:
    peers = [times[name] for name in PEERS if isinstance(times.get(name), float)]
    return f"{min(peers) / times[OURS]:.1f}×" if peers else "no peer"


def machine(job: str) -> str:
    found = json.loads((RESULTS / f"{job}.json").read_text())
    setting = found["machine"]
    versions = ", ".join(f"{name} {number}" for name, number in setting["versions"].items())
    hardware = found.get("gpu") or f"{setting['processor']} with {setting['cores']} cores"
    return f"{hardware}; {versions}"


def partition(job: str) -> str:
    rows = []
    for case, quantities in _result(job)["cases"].items():
        times = next(iter(quantities.values()))
        cells = {name: _figure(times[name]) if name in times else "" for name in (*PEERS, OURS)}
        rows.append({"Case": case, **cells, "Lead": _lead(times)})
        for name, header in ("SynJax", "SynJax"), (EXTREME, "Scores × 1000"):
            if name in times:
                rows[-1][header] = _figure(times[name])
    return _table(rows)


def others(job: str) -> str:
    rows = []
    for case, quantities in _result(job)["cases"].items():
        rest = list(quantities.items())[1:]
        rows.append(
            {"Case": case} | {q.capitalize(): f"{_figure(t[OURS])} ({_lead(t)})" for q, t in rest}
        )
    return _table(rows)


def figures(job: str) -> str:
    return _with_ratios(_result(job))


def _with_ratios(found: dict[str, Any]) -> str:
    """The ratios come last, whichever row has the most columns. A text is an error's name."""
    rows = [
        {"Case": case}
        | {k: v if isinstance(v, str) else _figure(v) + "×" * (k in _RATIOS) for k, v in x.items()}
        for case, x in found.items()
    ]
    headers = dict.fromkeys(header for row in rows for header in row)
    return markdown(sorted(headers, key=_RATIOS.__contains__), rows)


def backends_table(cases: dict[str, Any], quantity: str) -> str:
    """A lead is the fastest peer's time over that of our fastest back end."""
    found = {case: dict(times[quantity]) for case, times in cases.items() if quantity in times}
    for row in found.values():
        own, peers = (
            [v for k, v in row.items() if (k in BACKENDS) == side and not isinstance(v, str)]
            for side in (True, False)
        )
        if own and peers:
            row["Lead"] = min(peers) / min(own)
    return _with_ratios(found)


def backends(job: str) -> str:
    return backends_table(_result(job)["cases"], "log Z and gradient")


def ratios(job: str) -> str:
    found = _result(job).items()
    return _table([{"Program": name} | {k: f"{v:.2f}" for k, v in x.items()} for name, x in found])


def seconds(job: str) -> str:
    cold, warm = _result(job).values()
    columns = {"Compiling, s": cold, "From the cache, s": warm}
    return _table(
        [{"First call": call} | {h: _figure(c[call]) for h, c in columns.items()} for call in cold]
    )


def variance(job: str) -> str:
    return _table(
        [
            {
                "Structure": row["structure"],
                "Baseline": "leave-one-out" if row["baseline"] else "none",
                "Way to the posterior": f"{row['progress']:.0%}",
                "Sampled KL": _figure(row["sampled"]),
                "Exact KL": _figure(row["exact"]),
                "Exact / sampled": f"{row['exact'] / row['sampled']:.2f}",
            }
            for row in _result(job)["rows"]
        ]
    )


def page() -> str:
    parts = machine, partition, others, figures, backends, ratios, seconds, variance
    makers = {part.__name__: part for part in parts}
    text = (HERE / "template.md").read_text()
    return re.sub(r"\{\{(\w+) (.*?)\}\}", lambda found: makers[found[1]](found[2]), text)


def readme() -> str:
    """With each ``<!--lead KIND ...-->range<!---->`` brought up to date."""

    def filled(found: re.Match[str]) -> str:
        cases = _result("one-thread")["cases"].items()
        chosen = [
            next(iter(x.values())) for case, x in cases if case.split()[0] in found[1].split()
        ]
        leads = [float(_lead(times).rstrip("×")) for times in chosen]
        low, high = (f"{x:.{int(x < 10)}f}" for x in (min(leads), max(leads)))
        return f"<!--lead {found[1]}-->{low} to {high}<!---->"

    return re.sub(r"<!--lead ([^>]+)-->[^<]*<!---->", filled, README.read_text())


def write_page() -> None:
    PAGE.write_text(page())
    README.write_text(readme())


if __name__ == "__main__":
    write_page()
