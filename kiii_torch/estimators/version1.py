"""The upgrade from version 1 of the model file, which named Python classes, to version 2."""

from dataclasses import asdict
from typing import Any

import numpy as np

from kiii_torch.wiring import KIII_WIRING

_RENAMED = {
    "Coefficients": "image DCT",
    "Hebbian": "Hebbian rule",
    "Logarithm": "logarithm",
    "Pool": "pool",
    "Report": "learning report",
    "Response": "response",
    "SVM": "SVM",
    "Scale": "scale",
    "Whiten": "whiten",
    "KIIIClassifier": "table classifier",
    "KIIIRegressor": "table regressor",
    "KIIISeriesClassifier": "series classifier",
    "KIIITransformer": "table transformer",
    "PaperClassifier": "paper classifier",
}


def upgrade(node: Any) -> Any:
    """The decoded description of version 2 that predicts as a decoded one of version 1 did."""
    if isinstance(node, (list, tuple)):
        return type(node)(map(upgrade, node))
    if not isinstance(node, dict):
        return node
    name, parts = node["class"], {key: upgrade(part) for key, part in node["arguments"].items()}
    if name == "Places":  # Its rank was a staircase: a line through each knot taken twice.
        knots, code = parts["knots"], {"thresholds": parts["thresholds"]}
        levels = np.linspace(0, 1, knots.shape[1] + 1).repeat(2)[1:-1]
        code |= {"quantiles": knots.repeat(2, 1), "levels": levels, "steepness": parts["sharpness"]}
        return {"tag": "place code"} | code
    if "fitted" in node:
        old = {key.removesuffix("_"): upgrade(part) for key, part in node["fitted"].items()}
        new = _paper(old) if "odours" in old else _series(old) if "banks" in old else _table(old)
        parts["fitted"] = new | _pick(old, "n_features_in feature_names_in classes")
    return {"tag": _RENAMED[name]} | parts if name in _RENAMED else parts


def _pick(old: dict[str, Any], keys: str) -> dict[str, Any]:
    return {key: old[key] for key in keys.split() if key in old}


def _network(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held no wiring. The tests check that `KIII_WIRING` is still the one it meant."""
    wiring: dict[str, Any] = asdict(KIII_WIRING) | {"tag": "wiring"}
    for tag in ("node", "link"):
        wiring[f"{tag}s"] = [{"tag": tag} | part for part in wiring[f"{tag}s"]]
    network = {"tag": "network", "wiring": None if old.get("bypass") else wiring}
    return network | {"rest": 0.0, "gain": 1.0} | _pick(old, "params rest gain max_step")


def _table(old: dict[str, Any]) -> dict[str, Any]:
    """Each view was one list: any DCT, the scalings, the network, any pooling, and a scale."""
    first = old["views"][0]
    start, pooled = int(first[0]["tag"] == "image DCT"), first[-2].get("count", 0)
    stop, scales = -3 if pooled else -2, [view[-1] for view in old["views"]]
    views = [view[start:stop] for view in old["views"]]
    network = {"network": _network(first[stop]["circuit"]), "pooled": pooled, "scales": scales}
    return {
        "encoder": {"tag": "table encoder", "front": first[:start], "views": views},
        "network": {"tag": "held response"} | network | _pick(first[stop], "duration readings"),
    } | _readout(old, [len(scale["centre"]) for scale in scales])


def _series(old: dict[str, Any]) -> dict[str, Any]:
    circuit = (first := old["banks"][0])["circuit"]
    keys = "stride dilation quiet mix taps offset hop centre planes axes"
    banks = [{"tag": "version 1 bank"} | _pick(bank, keys) for bank in old["banks"]]
    encoder = {"scale": old["channels"], "banks": banks, "lead": (first | circuit)["lead"]}
    network = {"network": _network(circuit), "scale": old["scale"]}
    return {
        "encoder": {"tag": "version 1 filters"} | encoder,
        "network": {"tag": "version 1 response"} | network | _pick(first | circuit, "dt settle"),
    } | _readout(old, [len(old["scale"]["centre"])])


def _readout(old: dict[str, Any], widths: list[int]) -> dict[str, Any]:
    """Each regression read one view, where now it reads a range of all the features."""
    if "readout" not in old:
        return {}
    terms = []
    for term in old["readout"]["experts"]:
        start, centres = sum(widths[: term["view"]]) + term["kernel"]["span"][0], term["centres"]
        kernel = {"tag": "kernel", "start": start, "stop": start + centres.shape[1]}
        kernel |= _pick(term["kernel"], "shape rate")
        arrays = {"centres": centres.astype(np.float64), "weights": term["weights"]}
        terms.append({"tag": "regression", "kernel": kernel} | arrays)
    if "classes" in old:
        kind, new = "classes", {"intercept": old["priors"], "scale": np.ones(())}
        new |= {"classes": old["classes"], "inverse_temperature": old["sharpness"]}
    else:
        kind, new = "quantities", {"intercept": old["centre"], "scale": old["spread"]}
    new |= {"regressions": terms, "n_features_in": sum(widths)}
    return {"readout": {"tag": f"read-out for {kind}", "fitted": new}}


def _paper(old: dict[str, Any]) -> dict[str, Any]:
    X, y = old.get("memory", (np.zeros((0, old["n_features_in"]), np.float32), old["classes"][:0]))
    odours = [
        {"tag": "odour", "rows": X[y == label]} | odour
        for label, odour in zip(old["classes"], old["odours"], strict=True)
    ]
    protocol = {"network": _network(old["protocol"]), "cepstrum": "dct", "peaks": False}
    protocol |= {"tag": "paper protocol"} | _pick(old["protocol"], "method duration")
    return {"protocol": protocol, "odours": odours, "svm": old.get("svm")}
