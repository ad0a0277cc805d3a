"""Every stage: its name in reports, its function, its result, and all that it needs."""

from dataclasses import replace
from typing import TYPE_CHECKING

from onnxfit.cache.blobs import Blob
from onnxfit.conf.capabilities import REGISTRY
from onnxfit.stages.analyze.records import Analysis, Findings, Information, Patterns, Resolved, Suggestions
from onnxfit.stages.decoder.records import (
    EncoderPins,
    Feeds,
    FixedStep,
    Generation,
    Interface,
    Joined,
    Prompts,
    SpecialTokens,
    Text,
)
from onnxfit.stages.estimate.records import CompilerEstimate
from onnxfit.stages.metrics.records import Measurement, Metric
from onnxfit.stages.model.records import Layers, Limits, Model, Outline, Summary
from onnxfit.stages.optimize.records import Step
from onnxfit.stages.partition.records import Block, Partition, Sides, Validation
from onnxfit.stages.providers.records import Answer, Observation, Opening, Placement, Rule, RuleBook
from onnxfit.stages.quantize.records import Calibration, Effect, Plan, Sensitivity, Transformed
from onnxfit.stages.quantize.specs import Annotation, Solution
from onnxfit.stages.samples.records import Ranges, Samples
from onnxfit.stages.verify.records import DeviceCheck, Latency, Verification, WrongNode

from ..execution.tasks import Arguments, Needs, Stage, Unimported

if TYPE_CHECKING:
    import onnxfit.stages.analyze.aggregate
    import onnxfit.stages.analyze.assumptions
    import onnxfit.stages.analyze.check
    import onnxfit.stages.analyze.compile
    import onnxfit.stages.analyze.external
    import onnxfit.stages.analyze.half_precision
    import onnxfit.stages.analyze.offenders
    import onnxfit.stages.analyze.patterns
    import onnxfit.stages.analyze.resolve
    import onnxfit.stages.analyze.suggestions
    import onnxfit.stages.analyze.validators
    import onnxfit.stages.decoder.encoder
    import onnxfit.stages.decoder.generation
    import onnxfit.stages.decoder.interface
    import onnxfit.stages.decoder.prompts
    import onnxfit.stages.decoder.special_tokens
    import onnxfit.stages.decoder.step
    import onnxfit.stages.decoder.texts
    import onnxfit.stages.estimate.blocks
    import onnxfit.stages.estimate.compiler
    import onnxfit.stages.io.adapt
    import onnxfit.stages.io.samples
    import onnxfit.stages.metrics.choose
    import onnxfit.stages.model.identify
    import onnxfit.stages.model.layers
    import onnxfit.stages.model.load
    import onnxfit.stages.model.shapes
    import onnxfit.stages.model.summary
    import onnxfit.stages.optimize.fusion.pipe
    import onnxfit.stages.optimize.levels
    import onnxfit.stages.optimize.ort_graph.pipe
    import onnxfit.stages.optimize.prepare
    import onnxfit.stages.optimize.rewrite.pipe
    import onnxfit.stages.optimize.surgery.pipe
    import onnxfit.stages.optimize.upgrade
    import onnxfit.stages.optimize.widen
    import onnxfit.stages.partition.blocks
    import onnxfit.stages.partition.carry
    import onnxfit.stages.partition.extract
    import onnxfit.stages.partition.sides
    import onnxfit.stages.partition.validate
    import onnxfit.stages.providers.condense
    import onnxfit.stages.providers.contexts
    import onnxfit.stages.providers.differences
    import onnxfit.stages.providers.limits
    import onnxfit.stages.providers.probe
    import onnxfit.stages.providers.survey
    import onnxfit.stages.providers.tables
    import onnxfit.stages.quantize.annotate
    import onnxfit.stages.quantize.caches
    import onnxfit.stages.quantize.calibrate
    import onnxfit.stages.quantize.effects
    import onnxfit.stages.quantize.emit
    import onnxfit.stages.quantize.equalize
    import onnxfit.stages.quantize.equalizing
    import onnxfit.stages.quantize.inventory
    import onnxfit.stages.quantize.moments
    import onnxfit.stages.quantize.plan
    import onnxfit.stages.quantize.sensitivity
    import onnxfit.stages.quantize.solve
    import onnxfit.stages.quantize.transform
    import onnxfit.stages.samples.data.loader
    import onnxfit.stages.samples.data.read
    import onnxfit.stages.samples.entries
    import onnxfit.stages.samples.histograms
    import onnxfit.stages.samples.inputs
    import onnxfit.stages.samples.npz
    import onnxfit.stages.samples.outputs
    import onnxfit.stages.samples.pooled
    import onnxfit.stages.samples.ranges
    import onnxfit.stages.samples.resizing
    import onnxfit.stages.samples.varying
    import onnxfit.stages.verify.divergence
    import onnxfit.stages.verify.latency
    import onnxfit.stages.verify.verify
    import onnxfit.stages.verify.wrong_node

    stages = onnxfit.stages
else:
    stages = Unimported("onnxfit.stages")


def _depends_on_the_cpu(arguments: Arguments) -> bool:
    """Above the basic level ONNX Runtime makes integer kernels of QDQ groups, and a model may have its own."""
    models = (each for each in arguments.values() if isinstance(each, Model))
    return arguments.get("level") in ("extended", "all") or any(each.has_integer_kernels for each in models)


GRAPH = Needs(("onnx", "onnx-ir", "numpy", "protobuf"))
RUNTIME = Needs((*GRAPH.libraries, "onnxruntime"))
RUNS = replace(RUNTIME, this_cpu=_depends_on_the_cpu)
PROVIDER = replace(GRAPH, provider=True)
FILES = replace(GRAPH, user_files=True)
READERS = ("pillow", "tokenizers", "pyarrow", "soundfile", "soxr")
AT_LEVEL = replace(RUNTIME, this_cpu=lambda given: given["level"] == "all")
WITH_LAYOUTS = replace(RUNTIME, this_cpu=lambda given: any(REGISTRY[n].machine_specific for n in given["capabilities"]))

digest = Stage("digest", stages.model.identify.digest, str, Needs(user_files=True), in_dry_run=True, is_shared=False)
scan = Stage("scan", stages.model.load.scan, Outline, FILES, in_dry_run=True, precedes_runtime=True)
load = Stage("load", stages.model.load.load, Model, FILES)
weights = Stage("weights", stages.model.load.weights, Model, FILES)
pin = Stage("pin", stages.model.shapes.pin, Model, GRAPH)
adapt = Stage("adapt", stages.io.adapt.adapt, Model, GRAPH)
layers = Stage("layers", stages.model.layers.layers, Layers, GRAPH)
abridge = Stage("abridge", stages.model.layers.abridge, Model, GRAPH)
summary = Stage("summary", stages.model.summary.summarize, Summary, GRAPH)

prepare = Stage("prepare", stages.optimize.prepare.prepare, Model, GRAPH)
upgrade = Stage("upgrade", stages.optimize.upgrade.upgrade, Step, GRAPH)
widen = Stage("widen", stages.optimize.widen.widen, Step, GRAPH)
ort_graph = Stage("ort_graph", stages.optimize.ort_graph.pipe.ort_graph, Step, WITH_LAYOUTS)
rewrite = Stage("rewrite", stages.optimize.rewrite.pipe.rewrite, Step, GRAPH)
fusion = Stage("fusion", stages.optimize.fusion.pipe.fusion, Step, RUNTIME)
surgery = Stage("surgery", stages.optimize.surgery.pipe.surgery, Step, GRAPH)
level = Stage("level", stages.optimize.levels.level, Model, AT_LEVEL)

resolve = Stage("resolve", stages.analyze.resolve.resolve, Resolved, RUNTIME)
external_shapes = Stage("external_shapes", stages.analyze.external.external_shapes, tuple[str, ...], GRAPH)
patterns = Stage("patterns", stages.analyze.patterns.patterns, Patterns, GRAPH)
check = Stage("check", stages.analyze.check.check, Findings, GRAPH)
probe = Stage("probe", stages.providers.probe.probe, Answer, PROVIDER)
compile_whole = Stage("compile", stages.analyze.compile.compile_whole, Placement, PROVIDER)
half_precision = Stage("half_precision", stages.analyze.half_precision.half_precision, Findings, GRAPH)
exposed = Stage("exposed", stages.analyze.assumptions.exposed, dict[str, tuple[str, ...]], GRAPH)
breach = Stage("breach", stages.analyze.assumptions.breach, str | None, GRAPH)
inform = Stage("inform", stages.analyze.validators.inform, tuple[Information, ...], GRAPH)
suggest = Stage("suggest", stages.analyze.suggestions.suggest, Suggestions, RUNTIME)
aggregate = Stage("aggregate", stages.analyze.aggregate.aggregate, Analysis)
offenders = Stage("offenders", stages.analyze.offenders.offenders, dict[str, Blob], GRAPH)

inputs = Stage("inputs", stages.samples.inputs.inputs, Samples, RUNTIME)
data = Stage("data", stages.samples.data.read.read, Samples, replace(FILES, libraries=(*GRAPH.libraries, *READERS)))
loader = Stage("loader", stages.samples.data.loader.load, Samples, FILES, cached=False, in_dry_run=True)
adapt_samples = Stage("adapt_samples", stages.io.samples.adapt_samples, Samples, GRAPH)
sample_files = Stage("sample_files", stages.samples.npz.as_files, tuple[Blob, ...], GRAPH)
vary = Stage("vary", stages.samples.varying.with_varying_inputs, Samples, RUNS)
ranges = Stage("ranges", stages.samples.ranges.ranges, Ranges, RUNS)
pooled = Stage("pooled", stages.samples.pooled.pooled, Ranges, GRAPH)
is_alike = Stage("is_alike", stages.samples.pooled.is_alike, bool, GRAPH)
resize = Stage("resize", stages.samples.resizing.resized, Samples, GRAPH)
outputs = Stage("outputs", stages.samples.outputs.outputs, Samples, RUNS)
choose = Stage("choose", stages.metrics.choose.choose, tuple[Metric, ...], GRAPH)
verify = Stage("verify", stages.verify.verify.verify, Verification, GRAPH)
device_outputs = Stage("device_outputs", stages.samples.outputs.device_outputs, Samples, PROVIDER)
verify_device = Stage("verify_device", stages.verify.verify.verify_device, DeviceCheck, GRAPH)
wrong_node = Stage("wrong_node", stages.verify.wrong_node.wrong_node, WrongNode | None, replace(RUNTIME, provider=True))
divergence = Stage("divergence", stages.verify.divergence.divergence, str | None, RUNS)
latency = Stage("latency", stages.verify.latency.latency, Latency | None, RUNTIME, cached=False, is_timed=True)
device_latency = Stage(
    "device_latency", stages.verify.latency.device_latency, Latency | None, PROVIDER, cached=False, is_timed=True
)

estimate = Stage("estimate", stages.estimate.compiler.estimate, CompilerEstimate, PROVIDER)
cut = Stage("cut", stages.estimate.blocks.cut, dict[str, Model], GRAPH)

histograms = Stage("histograms", stages.samples.histograms.histograms, Blob, RUNS)
calibrate = Stage("calibrate", stages.quantize.calibrate.calibrate, Calibration, GRAPH)
equalizing = Stage("equalizing", stages.quantize.equalizing.equalizing, Calibration, RUNS)
equalize = Stage("equalize", stages.quantize.equalize.equalize, Transformed, GRAPH)
effects = Stage("effects", stages.quantize.effects.effects, dict[str, Effect], RUNS)
moments = Stage("moments", stages.quantize.moments.moments, dict[str, Blob], RUNS)
transform = Stage("transform", stages.quantize.transform.transform, Transformed, GRAPH)
annotate = Stage("annotate", stages.quantize.annotate.annotate, dict[str, Annotation], GRAPH)
solve = Stage("solve", stages.quantize.solve.solve, Solution, GRAPH)
emit = Stage("emit", stages.quantize.emit.emit, Model, GRAPH)
inventory = Stage("inventory", stages.quantize.inventory.inventory, dict[str, int], GRAPH)
entries = Stage("entries", stages.samples.entries.entries, dict[str, tuple[Blob, ...]], RUNS)
plan = Stage("plan", stages.quantize.plan.plan, Plan)
sensitivity = Stage("sensitivity", stages.quantize.sensitivity.sensitivity, Sensitivity, RUNS)

context = Stage("context", stages.providers.contexts.contexts, tuple[Model, ...], PROVIDER)
context_runtime = Stage("context_runtime", stages.providers.contexts.runtime_of, str | None, GRAPH)
opening = Stage("opening", stages.providers.contexts.opening, Opening, PROVIDER, is_timed=True)

branch = Stage("branch", stages.decoder.interface.branch, Model, GRAPH)
encoder_pins = Stage("encoder_pins", stages.decoder.encoder.encoder_pins, EncoderPins, GRAPH)
join = Stage("join", stages.decoder.encoder.join, Joined, GRAPH)
interface = Stage("interface", stages.decoder.interface.interface, Interface, GRAPH)
step = Stage("step", stages.decoder.step.step, FixedStep, RUNTIME)
cache_peaks = Stage("cache_peaks", stages.quantize.caches.cache_peaks, dict[str, float], GRAPH)
narrow_cache = Stage("narrow_cache", stages.quantize.caches.narrow_cache, Model, GRAPH)
prompts = Stage("prompts", stages.decoder.prompts.prompts, Prompts, GRAPH)
special_tokens = Stage("special_tokens", stages.decoder.special_tokens.special_tokens, SpecialTokens)
texts = Stage("texts", stages.decoder.texts.original_texts, tuple[Text, ...], RUNS)
generated_prompts = Stage("generated_prompts", stages.decoder.prompts.generated_prompts, Prompts, GRAPH)
word_errors = Stage("word_errors", stages.decoder.texts.word_errors, Measurement, RUNS)
feeds = Stage("feeds", stages.decoder.generation.feeds, Feeds, RUNS)
greedy = Stage("greedy", stages.decoder.generation.greedy, Samples, RUNS)
generation = Stage("generation", stages.decoder.generation.generation, Generation, RUNS)
next_tokens = Stage("next_tokens", stages.decoder.generation.next_tokens, float, GRAPH)

partition = Stage("partition", stages.partition.blocks.partition, Partition, GRAPH)
carry_blocks = Stage("carry_blocks", stages.partition.carry.carried_over, tuple[Block, ...], GRAPH)
validate = Stage("validate", stages.partition.validate.validate, Validation, Needs((*GRAPH.libraries, "jsonschema")))
sides = Stage("sides", stages.partition.sides.sides, Sides, RUNTIME)
extract = Stage("extract", stages.partition.extract.extract, Model, RUNTIME)

limits = Stage("limits", stages.providers.limits.limits, Limits)
subjects = Stage("subjects", stages.providers.survey.subjects, tuple[str, ...], GRAPH)
survey = Stage("survey", stages.providers.survey.survey, list[Observation], PROVIDER)
condense = Stage("condense", stages.providers.condense.rules_of, list[Rule])
differences = Stage("differences", stages.providers.differences.differences, list[Rule])
table = Stage("table", stages.providers.tables.import_table, RuleBook, GRAPH)
