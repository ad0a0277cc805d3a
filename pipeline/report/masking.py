"""A finished report without credentials. The console, the page, the files and the API all show that one."""

from collections.abc import Collection
from dataclasses import fields, is_dataclass, replace
from typing import Any

from onnxfit.conf.schema import Config

from ..config import masking
from ..credentials import mask_text
from .records import Report

PROSE = {"reason", "message", "notes", "findings", "unchecked", "device_skipped", "usage"}
"""The fields that may quote a provider or its options. Names and paths must stay as they are."""


def without_credentials(report: Report, config: Config) -> Report:
    secrets = masking.secrets_of(config)
    notes = [mask_text(note, secrets) for note in report.notes]
    report = replace(report, error=report.error and mask_text(report.error, secrets), notes=notes)
    if option_secrets := set(masking.secrets_in("ep.options", config.ep.options)):
        report = _masked("", report, option_secrets)
    return report


def _masked(field_name: str, value: Any, secrets: Collection[str]) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        items = {field.name: _masked(field.name, getattr(value, field.name), secrets) for field in fields(value)}
        return replace(value, **items)
    if isinstance(value, list | tuple):
        return type(value)(_masked(field_name, item, secrets) for item in value)
    if field_name == "provider_options":
        return masking.masked("ep.options", value)
    if field_name == "by_component":
        return {name: _masked("", item, secrets) for name, item in value.items()}
    return mask_text(value, secrets) if field_name in PROSE and isinstance(value, str) else value
