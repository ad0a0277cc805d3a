"""Write the reference pages that derive from the code: python docs/generate.py"""

import json
from collections.abc import Iterable
from pathlib import Path

from onnxfit.cli.listings import first_preset, remarks
from onnxfit.cli.tables import FLAGS
from onnxfit.conf.capabilities import PIPES
from onnxfit.config.fields import FIELDS, MAPPINGS
from onnxfit.stages.providers.faults.qnn import FAULTS

CONFIG = """# Configuration

Every `key=value` word on the command line is a [Hydra](https://hydra.cc) override, and flags are shorter ways to
write them. The command line wins over a file given with `-c` (YAML or JSON), which wins over the defaults.

```sh
onnxfit build model.onnx ep=qnn optim=portable verify.trials=5 --cfg job
```

`--cfg job` prints the composed config, which is itself a file for `-c`. Paths in a config are relative to the
current folder. A path stays as you typed it, even one that looks like a number.

## Hydra's habits

```yaml
defaults: [base, {ep: qnn}, _self_]
root: /data/models
model: ${root}/bert.onnx
output: out/${optim.preset}.onnx
hydra: {sweeper: {params: {optim: "default,max"}}}
```

- `--config-path FOLDER --config-name NAME` is `-c FOLDER/NAME.yaml`. The file's folder is searched for what its
  `defaults` list names, and for groups of your own, such as `+experiment=NAME`.
- A key that is not ours, as `root` is, must be used by an interpolation. Any other is taken for a misspelling.
- `hydra.sweeper.params` applies with `--multirun` or `hydra.mode: MULTIRUN`. The rest of `hydra` is ignored.
- `models` lists a [zoo](zoos.md#a-zoo-file).

## Groups

| Group | Choices |
|---|---|
| `ep` | `auto`, `all`, or a [provider](verdicts.md#providers) in any letter case |
| `optim` | `default`, `portable`, `max`: see [capabilities](capabilities.md) |
| `quantize` | `none`, `w8a16`, `w8a8`, `w4a16`, `auto`: see [Quantizing](quantize.md) |
| `executor` | `threads`, `sync`, `processes`, `distributed`: see [zoos and clusters](zoos.md#executors) |

`--config-dir FOLDER` adds your own choices. With this as `FOLDER/ep/phone.yaml`, `ep=phone` selects it:

```yaml
defaults: [qnn, _self_]
chip: 8_gen3
options: {vtcm_mb: 8}
```

## Keys

Each capability is also a key: `optim.gelu_fusion=true`, or `--enable-gelu-fusion`.

"""
CAPABILITIES = """# Capabilities

`--enable-NAME` and `--disable-NAME` turn one on or off, and what it requires comes with it. A preset turns on many:

| Preset | Has |
|---|---|
| `optim=default` | constant folding alone |
| `optim=portable` | all that is exact and stays in the standard domain |
| `optim=max` | all that is exact |

Each preset includes those above it. A capability that is lossy, specific to the machine, or a trade of one form
for another is in none: name it, or for the last kind let `build` find that the provider needs it.
[Rewrites](rewrites.md) has more on those.

```sh
onnxfit optimize model.onnx optim=portable --disable-constant-folding -o out.onnx
onnxfit optimize --list-capabilities
```

The five pipes run in this order.
"""
KNOWN_FAULTS = """# Known faults of Qualcomm's compiler

These depend on a node's sizes, scales or neighbours, which the [probes](verdicts.md#reading-and-making-rules) do not
vary. `analyze` fails a node that has one, and `build` repairs it with `avoid-compiler-faults`, or with
`lower-tensor-rank` where the rank is to blame. A float node is spelt another way. A QDQ group is computed in floats,
between the quantizers that it had. onnxfit's own quantizer applies the same repairs.

A condition is as narrow as the measurements allow. Where the compiler is wrong at some sizes and right at others, with
no rule to tell which, all of them count. `tests/fault_examples.py` has a model for each fault, and
[Wrong results](wrong-results.md) shows the smallest ones.

"""
OUTCOMES = {"miscomputes": "wrong values", "refuses": "it falls back", "fails": "no session, or a failing run"}


def table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(headers), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def pages() -> dict[str, str]:
    keys = []
    for key, field in FIELDS.items():
        if "doc" in field.metadata:
            choices = ", ".join(f"`{choice}`" for choice in field.metadata.get("choices", ()))
            default = "{}" if key in MAPPINGS else json.dumps(field.default).strip('"')
            flags = [flag.name for flag in FLAGS if key in (flag.key, f"{flag.key}.name")]
            meaning = field.metadata["doc"] + (f" One of {choices}." if choices else "")
            keys.append([f"`{key}`", f"`{default}`", meaning, ", ".join(f"`{flag}`" for flag in flags)])
    capabilities = CAPABILITIES
    for pipe, own in PIPES.items():
        rows = [[f"`{each.name}`", each.category, first_preset(each), remarks(each)] for each in own]
        capabilities += f"\n## {pipe}\n\n" + table(["Name", "Category", "Preset", "What it does"], rows)
    faults = [[each.name, each.summary, OUTCOMES[each.outcome]] for each in FAULTS]
    notice = "<!-- Written by docs/generate.py; `make docs` renews it. -->\n"
    return {
        "config.md": notice + CONFIG + table(["Key", "Default", "Meaning", "Flag"], keys),
        "capabilities.md": notice + capabilities,
        "faults.md": notice + KNOWN_FAULTS + table(["Name", "The node", "What can happen"], faults),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
