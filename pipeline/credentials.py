"""Recognising credentials, and masking them in what onnxfit prints or saves.

A credential is the user and password of a URL, its query, or the value of an option that looks secret. A setting is
masked by its form. Free text, such as a library's error, may quote any piece of a credential in any spelling, so it
is also searched for the secrets that the settings are known to hold.
"""

import json
import re
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from urllib.parse import quote, unquote

MASK = "***"
DISTINCTIVE = 6
"""A secret of this length is masked anywhere. A shorter one may be part of any word, so only where a value stands."""
TOKEN_LENGTH = 12
"""A user name or a query's value of this length may be a token."""

URL = re.compile(
    r"""[a-z][a-z0-9+.-]{1,30} : [/\\]{1,2}     # A Path has made one slash of the two.
        (?P<rest> .*?)
        (?= (?: :: | ,\s* ) [a-z][a-z0-9+.-]* :// | \Z)     # The next URL of an fsspec chain, or of a sweep.""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# People leave / and @ unescaped in passwords. An @ after a / with no : before that is part of the path.
USERINFO = re.compile(r"([^/\\:]*:.*|[^/\\]+)@", re.DOTALL)
USERINFO_WITHOUT_SCHEME = re.compile(r"([^/\\:=\s]+:(?![:/\\]).*)@", re.DOTALL)
QUERY = re.compile(r"(?:\?|#(?=.*=))(.+)", re.DOTALL)
QUERY_WITHOUT_SCHEME = re.compile(r"(?!.*://)[^?=]+\?([\w-]+=.*)", re.DOTALL)
WORD = re.compile(r"""[^\s'"]*[^\s'":,.)]""")
"""In a message, without the quotes and the punctuation around it."""
ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)\\?["']?\s*[:=]\s*(?=\\?["']?([^"';&}\\]+))""")
"""A name and its value within an option, as in JSON or in `a=1;b=2`."""
KNOWN_TOKEN = re.compile(r"\b(?:Bearer\s+\S+|(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|AKIA|ASIA|eyJ)[\w.-]{16,})")

SECRET_NAME = re.compile(
    r"""password | passwd | passphrase | secret | credential | authorization
        | (?: token | (?<!cache_)(?<!cache)key | (?<![a-z])(?:auth|cookie|creds|pass|pat|pw|pwd|sas|sig|signature) )
          (?: _(?:id|value|string|hex|base64|\d+) )* $""",
    re.VERBOSE,
)
NAMES_A_FILE = re.compile(r"_(path|file|dir)$")
SWITCH_VALUES = ("", "0", "1", "true", "false", "null", "none")


@dataclass(frozen=True)
class Credential:
    start: int
    end: int
    """Its span in the value that holds it."""
    secrets: tuple[str, ...]
    """Its text, and the pieces that a parser may cut from it."""


def in_urls(value: str) -> list[Credential]:
    credentials = []
    for url in URL.finditer(value):
        if userinfo := USERINFO.match(value, *url.span("rest")):
            credentials.append(_userinfo(userinfo))
        if query := QUERY.search(value, *url.span("rest")):
            credentials.append(_query(query))
    return credentials


def in_address(value: str) -> list[Credential]:
    """In a URL, or in one that lacks its scheme, as `user:password@host:port?token=…` does."""
    credentials = in_urls(value)
    if userinfo := USERINFO_WITHOUT_SCHEME.match(value):
        credentials.append(_userinfo(userinfo))
    if query := QUERY_WITHOUT_SCHEME.match(value):
        credentials.append(_query(query))
    return credentials


def in_option(name: str, value: str) -> list[Credential]:
    """An option is secret as a whole if its name says so, or if it holds a secret, as JSON or a header may."""
    addresses = in_address(value)
    rest = mask(value, addresses)
    inner = [text for inner_name, text in ASSIGNMENT.findall(rest) if is_secret(inner_name, text)]
    inner += KNOWN_TOKEN.findall(rest)
    if not (inner or is_secret(name, value)):
        return addresses
    return [Credential(0, len(value), (value, value.strip("'\""), *inner)), *addresses]


def is_secret(name: str, value: str) -> bool:
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    if NAMES_A_FILE.search(snake_case) or value.lower() in SWITCH_VALUES:
        return False
    return bool(SECRET_NAME.search(snake_case))


def mask(value: str, credentials: Collection[Credential]) -> str:
    masked, position = "", 0
    for credential in sorted(credentials, key=lambda credential: credential.start):
        if credential.start >= position:
            masked += value[position : credential.start] + MASK
        position = max(position, credential.end)
    return masked + value[position:]


def mask_urls(value: str) -> str:
    return mask(value, in_urls(value))


def mask_text(text: str, secrets: Collection[str]) -> str:
    """Mask the known secrets in a message, and the credentials of any URL in it."""
    spellings = {spelling for secret in secrets for spelling in _spellings(secret) if spelling}
    for spelling in sorted(spellings, key=len, reverse=True):
        pattern = re.escape(spelling)
        if len(spelling) < DISTINCTIVE:
            pattern = rf"""(?<=[=:'"]){pattern}(?!\w)"""
        text = _mask_cut_off(re.sub(pattern, MASK, text, flags=re.IGNORECASE), spelling)
    return WORD.sub(lambda word: mask_urls(word[0]), text)


def mask_error(error: BaseException, secrets: Collection[str]) -> None:
    """Mask its message. A cause that shows a credential is replaced by its masked traceback."""
    error.args = (mask_text(str(error), secrets),)
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    if cause is not None:
        printed = "".join(traceback.format_exception(cause))
        masked = mask_text(printed, secrets)
        if masked != printed:
            error.__cause__ = Exception(f"with credentials masked:\n{masked}")


def _userinfo(match: re.Match[str]) -> Credential:
    user, _, password = match[1].partition(":")
    secrets = [match[1], password, *re.split("[/?#@:]", password)]
    if len(user) >= TOKEN_LENGTH:
        secrets.append(user)
    return Credential(*match.span(1), tuple(secrets))


def _query(match: re.Match[str]) -> Credential:
    pairs = (pair.partition("=") for pair in match[1].split("&"))
    values = [value for name, _, value in pairs if is_secret(name, value) or len(value) >= TOKEN_LENGTH]
    return Credential(*match.span(1), (match[1], *values))


def _spellings(secret: str) -> Iterator[str]:
    yield from (secret, unquote(secret), quote(secret, safe="", errors="replace"))
    yield from (repr(secret)[1:-1], json.dumps(secret)[1:-1])
    yield " ".join(secret.split())


def _mask_cut_off(text: str, secret: str) -> str:
    """A long message ends in an ellipsis, which may fall inside a secret."""
    if "…" in text:
        for length in range(len(secret) - 1, 2, -1):
            text = text.replace(f"{secret[:length]}…", f"{MASK}…")
    return text
