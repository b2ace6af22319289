"""An update rule with its state on the device."""

from itertools import groupby

from accel.graph.plan import Plan
from accel.ops.operation import Op
from accel.ops.reduce import ClipNorm, Copy, Total
from accel.optim.rprop import IF_WORSE, Rprop
from accel.optim.update import SCHEDULES, Update
from accel.training.recipe import Recipe


class Optimizer:
    """`operations` move a plan's weights by its gradients. The recipe must be settled."""

    def __init__(self, plan: Plan, recipe: Recipe) -> None:
        rule, memory, members = recipe.rule, plan.memory, plan.members
        slots = sorted((s for s in plan.net.slots.values() if s.rate), key=lambda s: s.start)
        trained = sum(slot.parameter.size for slot in slots)
        self.settings = memory.holding(recipe.member_settings(members))
        """[members, 2]: the learning rate and weight decay, which may be written between steps."""
        errors = memory.array(members, 2)
        arrays = {name: memory.array(members, max(trained, 1)) for name in rule.state}
        self.state = arrays | {"errors": errors}
        self.operations: list[Op] = []
        if isinstance(rule, Rprop) and rule.arguments()["undoes"] == IF_WORSE:
            now, before = errors.part(0, 1), errors.part(1, 1)
            self.operations += [Copy(now, before), Total(plan.totals, now)]
        if recipe.clip and trained:
            self.operations.append(ClipNorm(plan.gradients.part(0, trained), recipe.clip))
        for rate, group in groupby(slots, lambda slot: slot.rate):
            alike = list(group)
            run = alike[0].start, sum(slot.parameter.size for slot in alike)
            update = Update(
                rule,
                SCHEDULES[recipe.schedule or "constant"],
                plan.clock,
                self.settings,
                errors,
                plan.weights.part(*run),
                plan.gradients.part(*run),
                tuple(array.part(*run) for array in arrays.values()),
                sum(slot.parameter.size for slot in alike if slot.parameter.decayed),
                rate,
            )
            self.operations.append(update)
