"""The ways in which onnxfit stops short, each with its exit status."""


class OnnxfitError(RuntimeError):
    """onnxfit or a provider failed. The message is one line that names the cause."""

    exit_code = 3


class BadInput(OnnxfitError):
    """A file, a key or a value from the user is wrong."""

    exit_code = 2


class DoesNotFit(OnnxfitError):
    """UNSUPPORTED nodes remain after a build."""

    exit_code = 1


class OutputsDiffer(OnnxfitError):
    """The optimized model does not give the original's outputs."""

    exit_code = 1


def explain(error: Exception) -> OnnxfitError:
    """Any exception as one of ours."""
    if isinstance(error, OnnxfitError):
        return error
    if isinstance(error, OSError):
        is_the_users = isinstance(
            error, FileNotFoundError | NotADirectoryError | IsADirectoryError | PermissionError | FileExistsError
        )
        where = f"{error.filename}: " if error.filename else ""
        failure = (BadInput if is_the_users else OnnxfitError)(one_line(f"{where}{error.strerror or error}"))
    else:
        failure = OnnxfitError(one_line(f"internal error: {type(error).__name__}: {error} (-v shows where)"))
    failure.__cause__ = error
    return failure


def printable(text: str) -> str:
    """A name from a model may hold anything, such as a terminal's control sequences."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def one_line(error: object, limit: int = 400) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= limit else text[: limit - 1] + "…"
