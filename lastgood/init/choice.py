"""What the data leaves open. On a terminal `init` asks; elsewhere it says what it chose, or names the flag to give."""

from dataclasses import dataclass

from lastgood.errors import UsageError


@dataclass(frozen=True)
class Choice:
    """A question that `lastgood init` cannot settle from the data, with its answers and the flag that gives one."""

    flag: str
    question: str
    answers: list[str]
    """The values that the flag may take."""
    has_default: bool = True
    """Whether the first answer is taken unless a person gives another."""

    @property
    def note(self) -> str:
        others = " or ".join(f"{self.flag} {answer}" for answer in self.answers[1:])
        return f"{self.question} Taken: {self.answers[0]}. If that is wrong, give {others}."


class UndecidedError(UsageError):
    """A `Choice` has no likeliest answer, so a person must give one."""

    def __init__(self, choice: Choice, message: str = "") -> None:
        super().__init__(message or f"{choice.question} Give {choice.flag} with one of: {', '.join(choice.answers)}.")
        self.choice = choice
