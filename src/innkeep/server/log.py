"""The server's log: one JSON object a line, on standard error, with no content and no secret."""

import logging
import sys
import threading
import traceback
from datetime import UTC, datetime

from pydantic_core import to_json

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip().partition("\n")[0],
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's text can quote what a user sent, so only its type and its places are logged.
            entry["exception"] = type(error).__qualname__
            frames = traceback.extract_tb(error.__traceback__)
            entry["stack"] = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
        return to_json(entry, fallback=str).decode()


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Libraries log requests and statements at their lower levels.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("innkeep").setLevel(level.upper())
    # Python would print these itself, as plain text and with the exception's message.
    logging.captureWarnings(True)
    sys.unraisablehook = threading.excepthook = _log_uncaught


def _log_uncaught(event: "sys.UnraisableHookArgs | threading.ExceptHookArgs") -> None:
    logging.getLogger("innkeep").error("an exception was not caught", exc_info=event.exc_value)
