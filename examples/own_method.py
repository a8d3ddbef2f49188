"""A method of your own. Also try: nlcl --plugin examples/own_method.py train --method balanced-replay"""

import torch
from torch.nn.functional import cross_entropy

from nlcl_fast.engine import Adam
from nlcl_fast.methods import Method, Settings, register
from nlcl_fast.samplers.reservoir import admit_uniformly


class BalancedSettings(Settings, frozen=True):
    lr: float = 0.001


@register("balanced-replay")
class BalancedReplay(Method[BalancedSettings]):
    settings_type = BalancedSettings
    saved = *Method.saved, "optimiser"

    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        self.optimiser = Adam(self.model.parameters(), settings.lr)

    def learn(self, x, y, positions):
        self.reserve(self.memory, len(x))
        admit_uniformly(self.memory, y, {"samples": x, "positions": positions}, self.engine.generator, balanced=True)
        slots = self.memory.draw(min(32, self.stored), self.engine.generator)
        logits = self.logits(self.views.inputs(self.views.weak(self.samples, slots)))
        self.engine.descend(cross_entropy(logits.float(), self.memory.labels[slots]), self.optimiser)
        self.steps_taken += 1


if __name__ == "__main__":
    from nlcl_fast import Learner

    x, learner = torch.randn(1000, 4), Learner(method="balanced-replay")
    learner.observe(x, x.argmax(1))
    assert (learner.predict(x) == x.argmax(1).numpy()).mean() > 0.8
