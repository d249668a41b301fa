"""Commands that check and tidy a deployment."""

import sys
from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from lastgood.cli import lazy
from lastgood.cli.call import Call, Name
from lastgood.errors import UsageError

if TYPE_CHECKING:
    from lastgood.team.prune import PrunePlan

app = typer.Typer()


@app.command()
def doctor(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One pipeline. Default: all.")] = None,
) -> None:
    """Check every connection, permission and version.

    See docs/team.md.
    """
    call, findings = Call.of(context), []
    for finding in lazy.doctor.examine(call.home, name):
        findings.append(finding)
        call.say(f"{'ok    ' if finding.passed else 'FAILED'}  {finding.check}: {finding.sentence}")
    failed = sum(not finding.passed for finding in findings)
    text = f"{failed} of {len(findings)} checks failed." if failed else "Nothing to mend."
    call.finish({"passed": not failed, "checks": list(map(asdict, findings))}, text, failed=bool(failed))


@app.command()
def prune(
    context: typer.Context,
    name: Name,
    keep: Annotated[int, typer.Option(metavar="N", min=1, help="Keep at least the newest N versions.")] = 10,
    rollbacks: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Keep N rollbacks in a row possible. Default: all.")
    ] = None,
    issue_days: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=36_500,
            help="After N days, keep only a period's last and scored issues. The rest leave `export issues` and "
            "`export accuracy`. Default: all.",
        ),
    ] = None,
    act: Annotated[bool, typer.Option("--yes", help="Remove them. Without it, only the plan is shown.")] = False,
) -> None:
    """Remove old versions that nothing needs, and old issues if asked.

    See docs/team.md.
    """
    call = Call.of(context)
    ctx = call.ctx(name)
    plan = lazy.prune.prune(ctx, keep, rollbacks, act=act)
    issues = lazy.prune_issues.prune_issues(ctx, issue_days, act=act) if issue_days else 0
    kept = [{"version": version, "reason": why} for version, why in plan.kept.items()]
    result = {"done": act, "removed": plan.removed, "runs": plan.runs, "issues": issues, "kept": kept}
    call.finish(result, _told(plan, issues, done=act))


def _told(plan: "PrunePlan", issues: int, *, done: bool) -> str:
    by_reason = defaultdict(list)
    for version, why in plan.kept.items():
        by_reason[why].append(str(version))
    lines = [f"Keeps {', '.join(versions)}: {why}." for why, versions in by_reason.items()]
    parts = [f"{issues:,} old issue{'s' * (issues > 1)}"] if issues else []
    if plan.runs:
        parts += [f"versions: {', '.join(map(str, plan.removed)) or 'none'}", f"runs whose files go: {len(plan.runs)}"]
    if not parts:
        return "\n".join([*lines, "Nothing to remove."])
    if issues:
        lines.append("Removed issues leave `export issues` and `export accuracy`. Scores stay.")
    what = f"{'; '.join(parts)}."
    return "\n".join([*lines, f"Removed {what}" if done else f"Would remove {what} Add --yes to do it."])


@app.command()
def smoke(context: typer.Context) -> None:
    """Try the compose stack, from S3 to a rollback.

    See docs/team.md.
    """
    call = Call.of(context)
    steps = lazy.airflow_checks.smoke(call.say)
    call.finish({"steps": steps}, "\n".join([*steps, "The stack works."]))


@app.command()
def upload(
    context: typer.Context,
    address: Annotated[str, typer.Argument(metavar="s3://BUCKET/KEY", help="Where the file goes.")],
) -> None:
    """Deliver the file on standard input to S3."""
    content = sys.stdin.buffer
    if content.isatty() or not content.peek(1):  # type: ignore[union-attr]
        raise UsageError(f"No file came, so nothing was written. Run `lastgood upload {address} < FILE`.")
    lazy.s3.upload(content, address)
    Call.of(context).finish({"address": address}, f"Delivered {address}.")
