"""fsspec's FTP file system, fitted to folders that are large and that others write to.

The stock class lists a whole folder to learn of one file and then trusts that listing. It also takes any error of a
read, such as a session that has timed out, for a missing file.
"""

import ftplib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem
from fsspec.utils import infer_storage_options

FILE_UNAVAILABLE = "550"


class Ftp(FTPFileSystem):  # type: ignore[misc]
    def size(self, path: str) -> int:
        self.ftp.voidcmd("TYPE I")
        with _reporting_missing(path):
            return int(self.ftp.size(path))

    def cat_file(self, path: str, **_: Any) -> bytes:
        pieces: list[bytes] = []
        with _reporting_missing(path):
            self.ftp.retrbinary(f"RETR {path}", pieces.append)
        return b"".join(pieces)

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        with _reporting_missing(rpath), Path(lpath).open("wb") as file:
            self.ftp.retrbinary(f"RETR {rpath}", file.write, self.blocksize)

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        """Create the folders and ignore refusals, since FTP has one reply for "exists" and "forbidden"."""
        for folder in [*reversed(PurePosixPath(path).parents), path]:
            with suppress(ftplib.error_perm):
                self.ftp.mkd(str(folder))


def connect(url: str, timeout: float) -> tuple[Ftp, str]:
    """As `fsspec.url_to_fs`: the file system, and the URL's path in it."""
    options = infer_storage_options(url)
    del options["protocol"]
    path = "/" + options.pop("path").strip("/")
    return Ftp(**options, timeout=timeout), path


@contextmanager
def _reporting_missing(path: str) -> Iterator[None]:
    try:
        yield
    except ftplib.error_perm as error:
        if str(error).startswith(FILE_UNAVAILABLE):
            raise FileNotFoundError(path) from error
        raise
