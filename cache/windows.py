"""A file's change time on Windows. NTFS and ReFS keep one, but Python's `st_ctime` is the creation time there."""

import ctypes
import os
import sys
from ctypes import wintypes
from pathlib import Path

assert sys.platform == "win32"

FILE_READ_ATTRIBUTES = 0x80
FILE_SHARE_READ_WRITE_DELETE = 0x7
OPEN_EXISTING = 3
FILE_FLAG_BACKUP_SEMANTICS = 0x02000000
"""Without it, a folder cannot be opened."""
INVALID_HANDLE_VALUE = wintypes.HANDLE(-1).value
FILE_BASIC_INFO_CLASS = 0
UNIX_EPOCH = 116_444_736_000_000_000
"""As a file time, which counts steps of 100 ns from the year 1601."""


class FileBasicInfo(ctypes.Structure):
    _fields_ = (
        ("CreationTime", wintypes.LARGE_INTEGER),
        ("LastAccessTime", wintypes.LARGE_INTEGER),
        ("LastWriteTime", wintypes.LARGE_INTEGER),
        ("ChangeTime", wintypes.LARGE_INTEGER),
        ("FileAttributes", wintypes.DWORD),
    )


kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
kernel32.CreateFileW.restype = wintypes.HANDLE
kernel32.CreateFileW.argtypes = (
    wintypes.LPCWSTR,
    wintypes.DWORD,
    wintypes.DWORD,
    wintypes.LPVOID,
    wintypes.DWORD,
    wintypes.DWORD,
    wintypes.HANDLE,
)
kernel32.GetFileInformationByHandleEx.argtypes = (wintypes.HANDLE, ctypes.c_int, wintypes.LPVOID, wintypes.DWORD)
kernel32.CloseHandle.argtypes = (wintypes.HANDLE,)


def change_time_ns(path: Path | str) -> int:
    """Nanoseconds since the Unix epoch. Opening a file for its attributes alone conflicts with no other use of it."""
    handle = kernel32.CreateFileW(
        os.fspath(path),
        FILE_READ_ATTRIBUTES,
        FILE_SHARE_READ_WRITE_DELETE,
        None,
        OPEN_EXISTING,
        FILE_FLAG_BACKUP_SEMANTICS,
        None,
    )
    if handle == INVALID_HANDLE_VALUE:
        raise _last_error(path)
    try:
        times = FileBasicInfo()
        size = ctypes.sizeof(times)
        if not kernel32.GetFileInformationByHandleEx(handle, FILE_BASIC_INFO_CLASS, ctypes.byref(times), size):
            raise _last_error(path)
        return (int(times.ChangeTime) - UNIX_EPOCH) * 100
    finally:
        kernel32.CloseHandle(handle)


def _last_error(path: Path | str) -> OSError:
    error = ctypes.WinError(ctypes.get_last_error())
    error.filename = os.fspath(path)
    return error
