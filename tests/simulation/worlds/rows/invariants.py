"""What must hold of a pipeline of rows: its table, its training rows, its predictions and its scores."""

import json
import math
import re
from datetime import date, datetime
from statistics import fmean

import pandas as pd
import pytest

from tests.simulation import failures
from tests.simulation.home import IS_0_2
from tests.simulation.world import expect
from tests.simulation.worlds.rows import witness
from tests.simulation.worlds.rows.cases import DAY
from tests.simulation.worlds.rows.decision import check_decision
from tests.simulation.worlds.rows.spelling import TRUTH, read_back
from tests.simulation.worlds.rows.system import System

# Of the newest files of labels, and the share of their labels under which a person is needed.
LABEL_FILES, LEAST_MATCHED = 5, 0.5
LARGEST_AMOUNT, FEWEST_ROWS_FOR_DRIFT = 1000, 20
# The floor that docs/rows.md gives for log loss.
SMALLEST_PROBABILITY = 1e-6


def outputs_of(prediction):
    """The numbers of a prediction, from a row of `export`, of `predict` or of serve's answer."""
    names = [name for name in prediction if name.startswith("probability_")] or ["prediction"]
    return {name: float(prediction[name]) for name in names if prediction[name] not in ("", None)}


def agree(one, other):
    return outputs_of(one) == pytest.approx(outputs_of(other), abs=1e-6)


class Invariants(System):
    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.predictions, self.moves, self.requested = {}, 0, set()
        self.learned_through = self.last_learned = None
        """The last day that the first production learned from, and that the newest did."""
        """The last day whose labels were due when the first version was promoted."""
        self.taken_back = set()
        """The predictions, by id and day, whose rows an undo has taken back."""
        self.predicted_from = {}
        """The inputs of each prediction that has been checked, as they were when it was made."""

    def took_in(self):
        self.unclear_keys.clear()
        self.deliveries.take_in(self.hold_back, self.takes_out)

    def rebuilt(self):
        self.unclear_keys.clear()
        if "error" not in self.home.last.json:
            self.deliveries.take_in(self.hold_back, self.takes_out, is_rebuild=True)

    def undone(self):
        self.log.undo()
        rows = self.log.published_rows()
        self.taken_back |= {key for key in self.predictions if key[0] not in rows}

    def redone(self):
        """A redo of a log's sums goes on to take in the source, as part of the same ingest."""
        has_sums, count = bool(self.log.undone) and "orders" in self.log.undone[-1], len(self.log.done)
        self.log.redo()
        if has_sums:
            self.took_in()
            self.log.join_since(count)

    def faults(self):
        faults = [f"{one.path} is halted" for one in self.deliveries.files if one.halt]
        rows = self.log.newest("rows")
        files = [one for one in self.deliveries.of("labels") if one.is_read and not one.halt][-LABEL_FILES:]
        respelled = sum(len(one.records) for one in files if one.style.label_key.startswith("case"))
        if rows and respelled > (1 - LEAST_MATCHED) * sum(len(one.records) for one in files):
            faults.append("most new labels match no row")
        customers = self.log.newest("customers")
        if rows and customers and not any(row["customer"] in customers for row in rows.values()):
            faults.append("the join of customers matches no row")
        return faults

    def check(self):
        rows, fits = self.expected(), list(witness.FITS)
        witness.FITS.clear()
        self._check_table(rows)
        self._check_halts()
        for features, targets in fits:
            self._check_training_rows(rows, features, targets)
        call, production = self.home.last_call, self.home.status().get("production")
        if fits and call == ("train",) and not self.home.last.code:
            self._check_all_were_learned(rows, fits)
        if call[0] == "train" and "note" in self.features:
            self._check_registry_holds_no_notes()
        if production is None:
            self.predictions = self.current_predictions() if self.predictions else {}
            return
        self.learned_through = self.learned_through or self.today - (self.delay + 1) * DAY
        if not self.last_learned or (call == ("train",) and self.home.last.json.get("promoted")):
            self.last_learned = self.today - (self.delay + 1) * DAY
        self._check_predictions(rows)
        if call == ("score",) and "error" not in self.home.last.json:
            self._check_all_are_predicted(rows)
            if self.decision and self.key:
                check_decision(self, rows)
            if self.is_timed:
                self._check_scores(rows)
                self._check_unit_is_noticed(rows)

    def _check_table(self, rows):
        table = self.home.export("data")
        published = [] if table is None else table.rename(columns={"time": "at"}).to_dict("records")
        keys = sorted(row["id"] for row in published)
        extra, lacking = sorted({*keys} - {*rows}), sorted({*rows} - {*keys})
        evidence = f"{len(keys)} rows for {len(rows)}; extra {extra[:3]}, lacking {lacking[:3]}. {self.home.last.err}"
        expect(keys == sorted(rows), "The table has the rows that were delivered", evidence)
        for found in published:
            row = rows[found["id"]]
            for name, value in row.items():
                cell = found.get(name, "")
                kind = "label" if name == "y" else "time" if name == "at" else "features"
                if (read := read_back(name, cell, value)) != value:
                    evidence = f"{row['id']} has {name} {read!r}, not {value!r}. {self.home.last.err}"
                    expect(False, f"A published row has the {kind} that the deliveries give it", evidence)
        for name, most in {"y": len(self.classes), "member": 2}.items():
            spellings = {row.get(name, "") for row in published} - {""}
            expect(not most or len(spellings) <= most, "A class has one spelling", f"{name}: {sorted(spellings)}")

    def _check_halts(self):
        status = json.dumps(self.home.status())
        for file in self.deliveries.files:
            if file.halt and file.is_read:
                expect(file.halt in status, "A halt names its cause", f"{file.path}, {file.halt}: {status}")

    def _check_training_rows(self, rows, features, targets):
        """Each is due, has its label, and has its features as they were known at its time."""
        by_serial = {row["serial"]: row for row in rows.values()}
        given = features.astype(object).where(features.notna(), None).to_dict("records")
        unknown = [one["serial"] for one in given if one["serial"] not in by_serial]
        expect(not unknown, "A model learns from published rows", unknown[:3])
        learned, codes = self.joined([by_serial[one["serial"]] for one in given]), set()
        for found, row, target in zip(given, learned, targets, strict=True):
            expect(row["y"] is not None and self.is_due(row), "A model learns only from labels that are due", row)
            for name in found.keys() & row.keys():
                value = found[name]
                if isinstance(row[name], bool):
                    value = TRUTH.get(value, value)
                if not isinstance(row[name], date) and value != row[name]:
                    evidence = f"{row['id']} of {row.get('at')} has {name} {value!r}, not {row[name]!r}"
                    expect(False, "A training row has the features that were known at its time", evidence)
            codes.add((row["y"], target))
        if self.classes:
            is_right = len(codes) == len({label for label, _ in codes}) == len({code for _, code in codes})
        else:
            is_right = all(math.isclose(*pair) for pair in codes)
        expect(is_right, "A training row has its own label", sorted(codes)[:6])

    def _check_all_were_learned(self, rows, fits):
        due = {row["serial"]: key for key, row in rows.items() if row["y"] is not None and self.is_due(row)}
        left_out = [due[serial] for serial in due.keys() - {serial for fit, _ in fits for serial in fit["serial"]}]
        expect(not left_out, "A retrain learns from every row that is due", sorted(left_out)[:5])

    def _check_registry_holds_no_notes(self):
        files = [file for file in (self.home.root / ".lastgood" / "artifacts").rglob("*") if file.is_file()]
        found = {file.name: len(notes) for file in files if (notes := re.findall(rb"caller\d+x", file.read_bytes()))}
        expect(not found, "Text that one row alone holds stays out of the registry", found)

    def current_predictions(self):
        """The rows of `export NAME forecasts`, by their id and day."""
        table = self.home.export("forecasts")
        found = [] if table is None else table.to_dict("records")
        current = {(row.get("id") or row["serial"], row["time"][:10] if self.is_timed else ""): row for row in found}
        expect(len(current) == len(found) or not self.key, "A row has one current prediction", len(found))
        return current

    def _check_predictions(self, rows):
        """A new one is what its version says of the row as it is known. A timed row's first one stands."""
        before, self.predictions = self.predictions, self.current_predictions()
        moves_before, self.moves = self.moves, len(self.home.table("ledger"))
        if self.is_timed and self.moves == moves_before:
            for key, old in before.items():
                new = self.predictions.get(key)
                stands = key in self.taken_back or (new and agree(old, new))
                expect(stands, "A row's first prediction stands", f"{old} became {new}")
        if (self.moves > moves_before and before) or not self.key or failures.unreachable:
            self.predicted_from.clear()
            return  # A rollback may predict from the inputs that were stored, and in an outage no version can be asked.
        new = [one for key, one in self.predictions.items() if key not in before and key[0] not in self.requested]
        # A redo restores a prediction that was made from the row as it was then.
        new = [one for one in new if one["id"] in rows and one["id"] not in {key for key, _ in self.taken_back}]
        for version in {one["version"] for one in new}:
            some = [one for one in new if one["version"] == version]
            given = self.as_published([rows[one["id"]] for one in some])
            frame = pd.DataFrame(given).assign(y=None)
            if self.is_timed:
                frame["time"] = pd.to_datetime(frame["time"], utc=True)
            answers = self.home.client.predict(frame, version=int(version)).to_dict("records")
            for stored, inputs, answer in zip(some, given, answers, strict=True):
                self.predicted_from[stored["id"], stored.get("time", "")[:10]] = inputs
                expect(agree(stored, answer), "A row is predicted from what was known", f"{stored}, not {answer}")

    def as_published(self, rows):
        """The rows with their joined columns, in the spelling that the table has."""

        def cell(name, value):
            if isinstance(value, bool):
                word = self.first_style.cell(name, value)
                return float(word) if word.isdigit() else word
            if isinstance(value, datetime):
                return pd.Timestamp(value, tz=self.zone).isoformat()
            return value.isoformat() if isinstance(value, date) else value

        return [
            {"time" if name == "at" else name: cell(name, value) for name, value in row.items() if name != "y"}
            for row in self.joined(rows)
        ]

    def _check_all_are_predicted(self, rows):
        if not self.is_timed:
            known = {one["serial"] for one in self.predictions.values()}
            lacking = [key for key, row in rows.items() if row["y"] is None and str(row["serial"]) not in known]
        else:
            waiting = self.label_wait and self.first_day - self.label_wait * DAY
            due = [row for row in rows.values() if self.last_learned < row["at"].date() <= self.today]
            due += [row for row in rows.values() if waiting and row["y"] is None and row["at"].date() >= waiting]
            lacking = [row["id"] for row in due if (row["id"], str(row["at"].date())) not in self.predictions]
        expect(not lacking, "Every row that is due has a prediction", f"{len(lacking)}, such as {lacking[:3]}")

    def _check_scores(self, rows):
        losses = {}
        for key, row in rows.items():
            day = str(row["at"].date())
            if row["y"] is not None and self.is_due(row) and (key, day) in self.predictions:
                losses.setdefault(day, []).append(self.loss(self.predictions[key, day], row["y"]))
        scores = self.home.export("scores")
        scored = {one["day"][:10]: one for one in ([] if scores is None else scores.to_dict("records"))}
        for day, score in scored.items():
            if score["value"] and score["status"] != "not_scored":
                expected = fmean(losses.get(day, [math.nan]))
                is_right = math.isclose(float(score["value"]), expected, rel_tol=1e-4)
                evidence = f"{score} against {expected} on {len(losses.get(day, ()))} rows"
                expect(is_right, "A day's score equals an independent sum", evidence)
        # With `default_label`, the days after the last label that came may be withheld, as from a feed that stopped.
        heard = [str(row["at"].date()) for row in rows.values() if row["y"] or "default_label" not in self.settings]
        for day in (day for day, found in losses.items() if len(found) >= self.rows_a_day):
            if day > max(heard, default="") and "No label has come" in scored.get(day, {}).get("note", ""):
                continue
            if date.fromisoformat(day) > self.learned_through and not IS_0_2:
                expect(scored.get(day, {}).get("value"), "A day with all its labels is scored", (day, scored.get(day)))

    def _check_unit_is_noticed(self, rows):
        """On the first day that has ended with enough amounts in cents to be judged alone."""
        in_cents = [row["at"].date() for row in rows.values() if row["amount"] > LARGEST_AMOUNT]
        in_cents = [day for day in in_cents if day < self.today]
        if len(in_cents) >= FEWEST_ROWS_FOR_DRIFT and set(in_cents) == {self.today - DAY}:
            incidents = self.home.export("incidents").to_dict("records")
            is_named = any(one["cause"] == "feature_drift" and "amount" in one["evidence"] for one in incidents)
            expect(is_named, "A new unit opens an incident", incidents)

    def loss(self, prediction, label):
        """The log loss or the absolute error of one prediction."""
        outputs = outputs_of(prediction)
        if not self.classes:
            return abs(outputs["prediction"] - label)
        names = {name: name.removeprefix("probability_") for name in outputs}
        chance = sum(outputs[name] for name, word in names.items() if TRUTH.get(word, word) == label)
        return -math.log(max(chance, SMALLEST_PROBABILITY))
