"""The logins of a home's two UIs, generated once and kept where only their owner can read them."""

import secrets
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home


class Login(BaseModel):
    username: str = Field(pattern=r"^[\w.@-]+$")
    # MLflow accepts nothing shorter.
    password: str = Field(min_length=12)


class Credentials(BaseModel):
    airflow: Login
    mlflow: Login

    @classmethod
    def of(cls, home: Home) -> "Credentials":
        if not home.credentials.exists():
            login = Login(username="admin", password=secrets.token_hex(12))
            write_private(home.credentials, cls(airflow=login, mlflow=login).model_dump_json(indent=2) + "\n")
        home.credentials.chmod(0o600)
        try:
            return cls.model_validate_json(home.credentials.read_text(encoding="utf-8-sig", errors="replace"))
        except ValidationError as error:
            first = error.errors()[0]
            problem = " ".join([".".join(map(str, first["loc"])), first["msg"]]).strip()
            raise UsageError(f"{home.credentials}: {problem}. Mend it, or delete it to get new logins.") from None


def write_private(file: Path, text: str) -> None:
    file.touch(mode=0o600)
    file.write_text(text, encoding="utf-8")
