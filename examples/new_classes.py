"""Feature vectors whose classes come and go, with a third of the labels wrong."""

import numpy as np

from nlcl_fast import Learner

rng = np.random.default_rng(0)
centres = {topic: rng.normal(size=64) for topic in ("billing", "login", "shipping", "returns", "privacy", "outage")}
topics = list(centres)


def embeddings(of):
    """Stands in for a text encoder."""
    return np.array([centres[topic] + 2 * rng.normal(size=64) for topic in of])


learner = Learner(memory=120)
for week in range(4):
    current = topics[week : week + 3]
    truth = rng.choice(current, 600)
    given = np.where(rng.random(600) < 0.5, rng.choice(current, 600), truth)
    learner.observe(embeddings(truth), given)
    print(f"week {week}: {learner}")

truth = rng.choice(topics, 1000)
accuracy = (learner.predict(embeddings(truth)) == truth).mean()
print(f"accuracy on all six topics: {accuracy:.0%}")
assert accuracy > 0.9
