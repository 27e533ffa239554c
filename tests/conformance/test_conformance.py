import random

import archive_samples
import module_samples
import operator_samples
import torch


def test_a_seeded_part_of_torchs_samples():
    names = random.Random(0).sample(sorted(operator_samples.entries(torch.float32)), 30)
    verdicts = {name: operator_samples.check(name, limit=2) for name in names}
    assert not {name: reason for name, (verdict, reason) in verdicts.items() if verdict == "wrong"}
    assert sum(verdict == "passed" for verdict, _ in verdicts.values()) >= 15


def test_masked_reductions_and_signal_windows():
    for name in ("masked.std", "masked.prod", "masked.softmin", "signal.windows.kaiser", "signal.windows.nuttall"):
        assert operator_samples.check(name, limit=3)[0] == "passed", name


def test_results_that_eager_makes_contiguous():
    for name in ("nn.functional.batch_norm", "nn.functional.instance_norm", "scatter_add", "renorm", "view_copy"):
        assert operator_samples.check(name, limit=2, compare=operator_samples.compare_layouts)[0] == "passed", name


def test_operators_that_an_archive_spells_in_its_own_way():
    for name in ("nn.functional.smooth_l1_loss", "unique_consecutive", "tensordot", "block_diag", "nn.functional.elu"):
        verdict, reason = archive_samples.check(name, limit=1)
        assert verdict == "passed" and not reason.startswith("0"), (name, reason)


def test_derivatives_of_some_of_torchs_samples():
    for name in ("addcdiv", "kthvalue", "logsumexp", "nn.functional.dropout"):
        assert operator_samples.check_derivatives(name, limit=1)[0] == "passed", name
    for name in ("nn.PReLU", "nn.Bilinear"):
        assert module_samples.check_derivatives(name, limit=1)[0] == "passed", name


def test_entries_without_a_derivative_do_not_count_as_passed():
    verdicts = [operator_samples.check_derivatives(name, limit=1) for name in ("argmax", "linalg.eig")]
    assert [verdict for verdict, _, _ in verdicts] == ["no derivative", "no forward"]
