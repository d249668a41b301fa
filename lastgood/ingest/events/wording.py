"""The longer messages of a log's halts."""

from lastgood_core.calendar import as_date

REMEDIES = {
    None: (
        "Set `{source}.strategy` in {file}: `replace` if each delivery holds all events of the days and series that it "
        "covers, or `append` if each holds new events."
    ),
    "append": (
        "They may have the same events, which `{source}.strategy: append` would count twice. Remove a file that "
        "repeats another. Give an overwritten file a new name if its events are new, or set `replace` if it corrects."
    ),
    "replace": (
        "The later one seems to hold only part of a day or period, and `{source}.strategy: replace` needs all. "
        "Export it whole. If events were taken out, deliver it by itself."
    ),
}
CANNOT_RESTORE = (
    " has events for {} that `ingest --undo` took back, and the sums from before them do not fit the new settings. "
    "Correct the file, change the settings back, or take the events as they are with `ingest --redo`"
)
KEEP_OR_DROP = (
    "Set `{source}.trimmed` in {file}: `keep` if old events are deleted for their age, as in a rolling export, or "
    "`drop` if they were wrong."
)
PARTLY_UNDONE = (
    " has changed on {}, and still holds events of that day that `ingest --undo` took back. If those are right, take "
    "the file as it is with `ingest --redo`"
)
WHOLE_PERIODS = (
    "Lastgood 0.2 stored each {period} as one sum, so its days cannot be replaced singly. Overwrite {later} with all "
    "events of its series {spans}."
)


def days_text(days: list[int]) -> str:
    """The first of the days, and how many more there are."""
    return f"{as_date(days[0])}{f' and {len(days) - 1:,} more' if len(days) > 1 else ''}"
