"""Samples to fit a model to: the choice of the target, the task and the features."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from kiii_torch.readers import targets, tasks
from kiii_torch.readers.arrays import cut_series, grey_images
from kiii_torch.readers.cells import listed
from kiii_torch.readers.columns import Encoding, choose_features, encode
from kiii_torch.readers.formats import Format
from kiii_torch.readers.identifiers import CLOCK, COUNTER, RECORD, identifier_kind
from kiii_torch.readers.images import flatten_images, read_image, working_shape
from kiii_torch.readers.recordings import check_filled, group_codes, read_times, split_recordings
from kiii_torch.readers.samples import (
    Arrays,
    Images,
    Samples,
    Schema,
    first_rows,
    label_rows,
    open_data,
    refuse_column_flags,
    table_samples,
    with_labels,
)
from kiii_torch.readers.tables import Table


@dataclass(frozen=True)
class Choices:
    """The flags of `kiii fit` that give the columns their roles. With no task, no label is read."""

    task: str | None = "auto"
    target: str | int = ""
    ignore: str | int = ""
    include: str | int = ""
    groups: str | int = ""
    images: bool = False


def read_training(path: Path, form: Format, choices: Choices, notes: list[str]) -> Samples:
    """The samples in a file or folder. Each decision adds a sentence to `notes`."""
    split = "train" if choices.task and choices.target == "" else ""
    arrays = (str(choices.groups),) if path.suffix.lower() == ".npz" else ()
    kind = "image" if choices.images else None
    source = open_data(path, form, notes, split=split, kind=kind, names=arrays)
    if isinstance(source, Table):
        return _from_table(source, form, choices, notes)

    flags = {"target": choices.target, "ignore": choices.ignore, "include": choices.include}
    refuse_column_flags(path, **flags, recording=form.recording, time=form.time)
    if isinstance(source, Images):
        refuse_column_flags(path, groups=choices.groups)
        some = source.paths[:: len(source.paths) // 40 + 1]
        shape = working_shape(read_image(file, grey=True).shape[1:] for file in some)
        samples = source.samples({"image_shape": shape, "white": 1})
    else:
        samples = _from_arrays(path, source, choices, notes)
    if choices.task:
        samples = with_labels(samples, path, source, notes)
        tasks.set_array_task(samples, path, choices.task)
    return samples


def _from_arrays(path: Path, arrays: Arrays, choices: Choices, notes: list[str]) -> Samples:
    X, name = arrays["X"], str(choices.groups) or "groups"
    if choices.groups != "" and name not in arrays:
        raise ValueError(f"{path} has no array {name!r} for --groups.")
    samples = Samples(X, groups=arrays.get(name), grouped_by=f"value of {name!r}")
    if choices.images or X.ndim == 4:
        grey = grey_images(path, X)
        shape = working_shape([grey.shape[1:]])
        samples.X = flatten_images(grey, shape)
        samples.schema = {"image_shape": shape, "white": 255 if X.max() > 1 else 1}
    elif X.ndim == 3:
        samples.X = cut_series(path, X, arrays.get("lengths"))
        if min(X.shape[1:]) >= 8 and "lengths" not in arrays:
            notes.append("Read X as (samples, time, channels). If it holds images, pass --images.")
    return samples


def _from_table(table: Table, form: Format, choices: Choices, notes: list[str]) -> Samples:
    id_columns, groups = table.indices(form.recording), table.indices(choices.groups)
    time = None if form.time == "" else table.index(form.time)
    series = bool(id_columns) or table.path.is_dir()
    # For each column that is neither a feature nor the target, this holds the reason.
    reasons = dict.fromkeys(table.indices(choices.ignore), "--ignore")
    reasons |= dict.fromkeys(groups, "--groups") | dict.fromkeys(id_columns, "--recording")
    reasons |= {} if time is None else {time: "--time"}
    candidates = [index for index in range(len(table.columns)) if index not in reasons]

    target = labels = codes = None
    chosen = choices.target != ""
    if chosen:
        target = table.index(choices.target)
    elif choices.task and not table.path.is_dir():
        target = targets.last_column(table, candidates)
    candidates = [index for index in candidates if index != target]
    reasons = {index: reason for index, reason in reasons.items() if index != target}
    if choices.task:
        whole = table
        table, labels = label_rows(table, target, id_columns if series else None, notes)
        if target is not None and not chosen and 2 * len(table) < len(whole):
            raise targets.wrong_default(whole, target, candidates, "is mostly empty")
        if target is not None and form.header is None:
            targets.check_first_label(table, labels)
        codes = np.unique(labels.astype(str), return_inverse=True)[1]

    recordings = split_recordings(table, id_columns, time, notes) if series else None
    include = table.indices(choices.include)
    encodings, left_out = choose_features(table, candidates, include, codes, recordings)
    reasons |= left_out
    summary = _describe(table, encodings, reasons, series)
    if not encodings:
        raise ValueError(" ".join([f"{table.path} has no columns to use as features.", *summary]))
    samples = table_samples(
        table, encode(table, encodings, notes, series), labels, recordings, id_columns
    )
    samples.schema = _schema(table, encodings, target, id_columns, time) | {
        "no_identifiers": not include
    }
    if choices.task:
        if target is None:
            tasks.set_array_task(samples, table.path, choices.task)
        else:
            tasks.set_table_task(samples, table, target, list(encodings), choices.task, chosen)
            notes.append(f"Target: {table.display_name(target)}{'' if chosen else ', by default'}.")
            summary += [] if series else targets.leakage_warnings(table, list(encodings), target)
        check_filled(table, groups)
        # An ignored column may still show which rows belong together.
        for index in table.indices(choices.ignore):
            reasons[index] = identifier_kind(table, index, codes, series) or ""
        _set_groups_and_clock(samples, table, first_rows(table, recordings), groups, reasons)
    notes += summary
    return samples


def _schema(
    table: Table,
    encodings: dict[int, Encoding],
    target: int | None,
    id_columns: list[int],
    time: int | None,
) -> Schema:
    names = [column.name for column in table.columns]
    for index in encodings:
        table.find(names[index])  # It refuses a name that two columns share.
    return {
        "names": [names[index] for index in encodings] if table.has_header else None,
        "positions": list(encodings),
        "encodings": list(encodings.values()),
        "width": len(names),
        "target": target,
        "target_name": names[target] if table.has_header and target is not None else None,
        "recording": [names[index] for index in id_columns],
        "time": None if time is None else names[time],
    }


def _describe(
    table: Table, encodings: dict[int, Encoding], reasons: dict[int, str], series: bool
) -> list[str]:
    """Sentences on the columns that are features, and on those that are not."""
    taken = [
        table.display_name(index) + (f" ({len(how)} categories)" if isinstance(how, list) else "")
        for index, how in encodings.items()
    ]
    lines = [f"{'Channels' if series else 'Features'}: {listed(taken, 30)}."] if taken else []
    by_reason = defaultdict(list)
    for index in sorted(reasons):
        if reasons[index] != "empty" or (table.has_header and table.columns[index].name):
            by_reason[reasons[index]].append(table.display_name(index))
    lines += [f"Left out ({reason}): {listed(titles, 30)}." for reason, titles in by_reason.items()]
    if any(not reason.startswith("--") and reason != "empty" for reason in by_reason):
        lines.append("To use such a column all the same, name it with --include.")
    return lines


def _set_groups_and_clock(
    samples: Samples, table: Table, rows: np.ndarray, groups: list[int], reasons: dict[int, str]
) -> None:
    """Record what the columns that are not features say about the samples' groups and order."""
    target = samples.schema["target_name"] or ""
    repeated_records = (
        index
        for index in sorted(reasons)
        if reasons[index] == RECORD
        and not targets.is_code_of(table.columns[index].name, target)
        and 1 < len(set(group_codes(table, [index])[rows])) <= 0.9 * len(rows)
    )
    groups = groups or list(islice(repeated_records, 1))
    if groups:
        samples.groups = group_codes(table, groups)[rows]
        samples.grouped_by = f"value of {' and '.join(map(table.display_name, groups))}"
    for kind in (COUNTER, CLOCK, "--time"):  # The last of these that the table has gives the order.
        for index in (i for i, reason in reasons.items() if reason == kind):
            samples.has_clock |= kind != COUNTER
            if (times := read_times(table, index)) is not None:
                samples.clock = times[rows]
