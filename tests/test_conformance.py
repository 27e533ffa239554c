import random

import conformance
import torch


def test_a_seeded_part_of_torchs_samples():
    names = random.Random(0).sample(sorted(conformance.entries(torch.float32)), 30)
    verdicts = {name: conformance.check(name, limit=2) for name in names}
    assert not {name: reason for name, (verdict, reason) in verdicts.items() if verdict == "wrong"}
    assert sum(verdict == "passed" for verdict, _ in verdicts.values()) >= 15
