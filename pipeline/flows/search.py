"""`quantize=auto`: the search for the cheapest scheme of each block that keeps the outputs right.

the sensitivity of each block to each scheme, once
 ↓
plan → quantize → check → verify on the CPU → on the device
 ↑──────────── with less noise allowed ─────────────┘

Noise is the error's energy as a share of what verification allows, so a plan passes if its noise is at most 1.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnxfit.stages.analyze.records import Score
from onnxfit.stages.metrics.records import noise_of
from onnxfit.stages.model.records import Model
from onnxfit.stages.quantize.records import FLOAT, SCHEMES, Option, Plan

from ..execution.tasks import Pending, compute, compute_all, side_by_side
from . import catalog
from .blocks import Schemes, Sensitivities
from .costs import Cost
from .graphs import checked
from .trials import Trials
from .tuning import Tuner

USUAL = "w8a16"
ATTEMPTS = 6
OVERSHOOT = 1.1
"""A plan that has too much noise is followed by one with this much less than would just do."""
HOPELESS = 10
"""A plan whose blocks add up to so much noise is not tried."""
Options = dict[str, dict[str, Option]]
"""By block and scheme."""
Costs = dict[str, dict[str, float]]
"""By scheme and block."""


@dataclass(frozen=True)
class Search:
    trials: Trials
    cost: Cost
    never_float: frozenset[str]
    """The blocks that half precision breaks."""
    costs: Costs = field(default_factory=dict)
    """Of the schemes that are worth measuring."""
    unequalized: Trials | None = None
    """The trials before tuning, if that equalized the model."""

    @property
    def _goal(self) -> float:
        return self.trials.allowed_noise

    async def prepared(self, is_alone: bool) -> "Search":
        """With the costs, and with a quantizer that is tuned for their schemes. So no block is widened needlessly."""
        plans = {scheme: self._all_in(scheme) for scheme in (FLOAT, *SCHEMES)}
        plans = {scheme: plan for scheme, plan in plans.items() if plan}
        measured = await side_by_side([self.cost.of_blocks(self.trials.quantizer, plan) for plan in plans.values()])
        costs = dict(zip(plans, measured, strict=True))
        costs = {scheme: each for scheme, each in costs.items() if self._is_worth_measuring(scheme, costs)}
        narrowest = next((each for each in ("w8a8", "w8a8_mixed") if each in costs), USUAL)
        quantizer = await Tuner(self.trials, is_alone).for_search(costs, self._uniform(narrowest), self._uniform(USUAL))
        unequalized = self.trials if quantizer.equalized else None
        return replace(self, trials=replace(self.trials, quantizer=quantizer), costs=costs, unequalized=unequalized)

    async def best(self) -> "Choice":
        """What the search finds, unless a simpler plan costs less and passes.

        The device is slow, so it is not given a plan that such a rival would replace anyway.
        """
        options = await self._options()
        on_cpu = replace(self, trials=replace(self.trials, asks_device=False))
        if rival := await self._cheaper_rival(options, await on_cpu._searched(options)):
            return rival
        found = await self._searched(options)
        return await self._cheaper_rival(options, found) or Choice(self, found)

    async def _cheaper_rival(self, options: Options, found: Schemes) -> "Choice | None":
        """Equalizing can add nodes, which only 8-bit activations repay. So wider ones are also tried without."""
        best = await self._without_floats_if_cheaper(options, found)
        uniform = (self._if_promising(scheme, options, best) for scheme in self.cost.schemes)
        rivals = [Choice(self, schemes) for schemes in uniform if schemes]
        if self.unequalized:
            plain = replace(self, trials=self.unequalized)
            rivals += [Choice(plain, self._uniform(scheme)) for scheme in (USUAL, FLOAT) if self._is_open(scheme)]
        to_beat, *costs = await side_by_side(
            [search._cost_of(schemes) for search, schemes in (Choice(self, best), *rivals)]
        )
        for cost, (search, schemes) in sorted(zip(costs, rivals, strict=True), key=lambda each: each[0]):
            if cost < to_beat and not await search._adds_fallback(schemes) and await search._will_do(schemes):
                return Choice(search, schemes)
        return None if best == found else Choice(self, best)

    async def _searched(self, options: Options) -> Schemes:
        """The first plan that has the margin to spare, or else the first that passes at all, or else the last."""
        budget = goal = self._goal
        tried: list[tuple[Schemes, float]] = []
        for attempts_left in reversed(range(ATTEMPTS)):
            budget = budget if attempts_left else 0
            plan = await _plan(options, budget)
            if await self._adds_fallback(plan.schemes):
                options = await self._without_fallback(options)
                plan = await _plan(options, budget)
            if tried and plan.schemes == tried[-1][0]:
                break
            noise = await self._noise(plan.schemes, goal)
            if noise <= goal:
                return plan.schemes
            tried.append((plan.schemes, noise))
            budget = min(budget, plan.noise) * goal / noise / OVERSHOOT
        for schemes, noise in tried:
            if noise <= self.trials.strictness and await self._passes(schemes):
                return schemes
        return tried[-1][0]

    async def _without_floats_if_cheaper(self, options: Options, found: Schemes) -> Schemes:
        """A float block among quantized ones takes time for converting, which no block's own cost shows."""
        if FLOAT not in self.cost.schemes or FLOAT not in found.values():
            return found
        quantized = {
            block: {scheme: each for scheme, each in of_block.items() if scheme != FLOAT} or of_block
            for block, of_block in options.items()
        }
        plan = await _plan(quantized, self._goal)
        if plan.noise > self._goal:
            return found
        cost, to_beat = await side_by_side([self._cost_of(plan.schemes), self._cost_of(found)])
        if cost >= to_beat or await self._adds_fallback(plan.schemes):
            return found
        return plan.schemes if await self._noise(plan.schemes, self._goal) <= self._goal else found

    def _if_promising(self, scheme: str, options: Options, rival: Schemes) -> Schemes | None:
        """The uniform plan of a scheme, unless its blocks show that it costs too much or is far too noisy."""
        schemes = self._uniform(scheme)
        if not self._is_open(scheme) or any(each not in options[block] for block, each in schemes.items()):
            return None
        predicted = _sum_of(options, schemes)
        is_cheap = scheme in (FLOAT, USUAL) or predicted.cost < self.cost.promising * _sum_of(options, rival).cost
        return schemes if is_cheap and predicted.noise < HOPELESS * self.trials.strictness else None

    async def _will_do(self, uniform: Schemes) -> bool:
        """A uniform plan was not tuned on the samples, so it needs no margin, except for the worst sample's SNR."""
        if self.trials.config.verify.metric == "snr":
            return await self._noise(uniform, self._goal) <= self._goal
        return await self._passes(uniform)

    async def _passes(self, schemes: Schemes) -> bool:
        most = self.trials.strictness
        return (await self.trials.evaluate(schemes, most)).noise <= most

    async def _cost_of(self, schemes: Schemes) -> float:
        return await self.cost.of_model(await self.trials.quantizer.model_with(schemes))

    async def _noise(self, schemes: Schemes, goal: float) -> float:
        """The held-out samples and the device are tried only if the calibration samples meet the goal."""
        noise = await self.trials.noise_on_calibration_samples(schemes)
        return noise if noise > goal else max(noise, (await self.trials.evaluate(schemes, goal)).noise)

    async def sensitivities_for(self, schemes: Schemes) -> Sensitivities:
        """Those that the search has measured."""
        results = Sensitivities()
        for scheme in dict.fromkeys(schemes.values()):
            measured = await self.trials.quantizer.sensitivities(self._all_in(scheme), self.trials.judge)
            results |= {block: each for block, each in measured.items() if schemes[block] == scheme}
        return results

    def _is_open(self, scheme: str) -> bool:
        """Whether the search may choose it."""
        return self.trials.target.takes_floats if scheme == FLOAT else scheme in self.cost.schemes

    def _uniform(self, scheme: str) -> Schemes:
        """The plan with one scheme for each block that the user has given none. `never_float` blocks stay quantized."""
        exceptions = dict.fromkeys(self.never_float, USUAL) if scheme == FLOAT else {}
        return {**self.trials.quantizer.uniform(scheme), **exceptions, **self.trials.config.quantize.blocks}

    def _all_in(self, scheme: str) -> Schemes:
        """The blocks that may have a scheme, each with it."""
        fixed = self.trials.config.quantize.blocks

        def may_have(block: str) -> bool:
            if block in fixed:
                return fixed[block] == scheme
            return self._is_open(scheme) and not (scheme == FLOAT and block in self.never_float)

        return {block: scheme for block in self.trials.quantizer.nodes_by_block if may_have(block)}

    async def _options(self) -> Options:
        """The cost and the noise of each block in each scheme that it may have."""
        quantizer, judge = self.trials.quantizer, self.trials.judge
        options: Options = {block: {} for block in quantizer.nodes_by_block}
        for scheme, costs in self.costs.items():
            sensitivities = await quantizer.sensitivities(self._all_in(scheme), judge)
            alone = dict(zip(sensitivities, await compute_all(sensitivities.values()), strict=True))
            for block, cost in costs.items():
                noise = noise_of(judge.threshold.judge(alone[block].measurements)) if block in alone else 0.0
                options[block][scheme] = Option(cost, noise)
        return options

    def _is_worth_measuring(self, scheme: str, costs: Costs) -> bool:
        """Noise takes a run for each block to measure. A noisier scheme than `USUAL` must promise to save enough."""
        if scheme in (FLOAT, USUAL, *self.trials.config.quantize.blocks.values()):
            return True
        saving = sum(max(costs[USUAL][block] - cost, 0) for block, cost in costs[scheme].items())
        return saving >= self.cost.least_saving * sum(costs[USUAL].values())

    async def _without_fallback(self, options: Options) -> Options:
        """Drop the options that make more nodes fall back, unless a block would have none left."""
        kept: Options = {}
        for block, of_block in options.items():
            harmless = {
                scheme: of_block[scheme] for scheme in of_block if not await self._adds_fallback({block: scheme})
            }
            kept[block] = harmless or of_block
        return kept

    async def _adds_fallback(self, schemes: Schemes) -> bool:
        quantized = await self._score(await self.trials.quantizer.model_with(schemes))
        return quantized > await self._score(self.trials.fitted.model)

    async def _score(self, model: Pending[Model]) -> Score:
        judged = await checked(self.trials.run.executor, model, self.trials.target, self.trials.config)
        return await judged.placement_score()


class Choice(NamedTuple):
    search: Search
    """Its trials have the quantizer that the plan is for."""
    schemes: Schemes


async def _plan(options: Options, budget: float) -> Plan:
    return await compute(catalog.plan(options=options, budget=budget))


def _sum_of(options: Options, schemes: Schemes) -> Option:
    chosen = [options[block][scheme] for block, scheme in schemes.items()]
    return Option(sum(each.cost for each in chosen), sum(each.noise for each in chosen))
