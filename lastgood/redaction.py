"""Removes passwords and tokens from text that people or logs will see."""

import re


def without_secrets(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@", "***@", text)
    return re.sub(r"(?i)\b([\w-]*(?:password|secret|token|signature|credential)[\w-]*)=[^&\s]+", r"\1=***", text)
