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


def one_line(error: object, limit: int = 400) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= limit else text[: limit - 1] + "…"
