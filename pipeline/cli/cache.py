"""`onnxfit cache`."""

from argparse import Namespace

from rich.filesize import decimal

from onnxfit.cache.store import Store
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, printable

from ..execution.worker import cache_folder
from ..report.envelope import without_jobs


def cache(arguments: Namespace, config: Config) -> int:
    if arguments.words:
        raise BadInput(f"cache {arguments.action} takes no path; cache.dir=PATH names the cache")
    limit = int(config.cache.size_limit_gb * 1e9)
    with Store(cache_folder(config.cache.dir)) as store:
        actions = {"info": lambda: 0, "verify": store.verify, "prune": lambda: store.prune(limit), "clear": store.clear}
        removed = actions[arguments.action]()
        usage = store.usage()
    if arguments.json:
        print(without_jobs(cache={"dir": str(store.root), **vars(usage), "size_limit": limit, "removed": removed}))
    else:
        if arguments.action != "info":
            print(f"Removed {removed:,} {'damaged ' if arguments.action == 'verify' else ''}blobs.")
        held = f"{usage.results:,} results in {usage.blobs:,} blobs"
        print(f"{printable(str(store.root))}: {held}, {decimal(usage.disk_bytes)} of at most {decimal(limit)}")
    return int(arguments.action == "verify" and removed > 0)
