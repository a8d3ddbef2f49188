"""From class folders to a stored learner, a correction, and a predictor that needs only PyTorch."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from sklearn.datasets import load_digits

from nlcl_fast import Learner

digits = load_digits()
pixels = (digits.images * 15).astype("uint8")

with TemporaryDirectory() as scratch:
    folder = Path(scratch, "digits")
    for number, (picture, label) in enumerate(zip(pixels[:1500], digits.target, strict=False)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{label}/{number}.png")

    learner = Learner(memory=200)
    learner.learn_from(folder)
    learner.save(Path(scratch, "learner.safetensors"))

    learner = Learner.load(Path(scratch, "learner.safetensors"))
    item = next(iter(learner.remembered()))
    learner.relabel({item: str(digits.target[int(Path(item).stem)])})
    learner.export(Path(scratch, "digits.pt2"))

    extras = {"classes.json": ""}
    predictor = torch.export.load(Path(scratch, "digits.pt2"), extra_files=extras).module()

classes = json.loads(extras["classes.json"])
tests = torch.from_numpy(pixels[1500:])[:, None].repeat(1, 3, 1, 1)
predicted = [int(classes[index]) for index in predictor(tests).argmax(1)]
accuracy = (digits.target[1500:] == predicted).mean()
print(f"accuracy of the exported predictor: {accuracy:.0%}")
assert accuracy > 0.8
