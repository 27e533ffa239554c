"""Losses and distances."""

import torch
import torch.nn.functional as F
from oracle import agrees


def regression(x, y):
    plain = F.mse_loss(x, y), F.l1_loss(x, y, reduction="sum"), F.smooth_l1_loss(x, y, beta=0.5), F.huber_loss(x, y)
    binary = F.binary_cross_entropy(x.sigmoid(), y), F.binary_cross_entropy_with_logits(x, y, pos_weight=y[0])
    return plain, binary, F.kl_div(x, y, reduction="batchmean"), F.poisson_nll_loss(x, y * 4, full=True)


def classification(x, labels, weight):
    smoothed = F.cross_entropy(x, labels, weight, ignore_index=1, label_smoothing=0.1)
    return smoothed, F.nll_loss(x, labels, reduction="none"), F.cross_entropy(x, x.softmax(1), weight)


def margins(x, y, labels):
    signs = y[:, 0].sign()
    pairs = F.cosine_embedding_loss(x, y, signs), F.margin_ranking_loss(x[:, 0], y[:, 1], signs)
    classes = F.multi_margin_loss(x, labels[:, 0].abs(), 2), F.multilabel_margin_loss(x, labels)
    return pairs, classes, F.triplet_margin_loss(x, y, x * y, swap=True), F.hinge_embedding_loss(x, y.sign())


def distances(x, y, weight):
    return F.pairwise_distance(x, y, 1.5), F.cosine_similarity(x, y), F.pdist(x), F.bilinear(x, y, weight)


def test_regression():
    agrees(regression, *[(torch.randn(rows, 4), torch.rand(rows, 4) * top) for rows, top in [(3, 1), (5, 1), (5, 9)]])


def test_classification_checks_its_labels():
    labels = [torch.tensor(row) for row in ([0, 1, 3], [2, 2, 0], [0, 4, 1])]
    agrees(classification, *[(torch.randn(3, 4), row, torch.rand(4)) for row in labels])


def test_margins():
    agrees(margins, (torch.randn(2, 4), torch.randn(2, 4), torch.tensor([[3, 0, -1, 1], [1, 2, 0, 3]])))


def test_distances():
    agrees(distances, *[(torch.randn(rows, 4), torch.randn(rows, 4), torch.randn(2, 4, 4)) for rows in (3, 6)])


def transcription(x, targets, durations, lengths):
    return F.ctc_loss(x.log_softmax(2), targets, durations, lengths, zero_infinity=True)


def test_ctc():
    targets, durations = torch.tensor([[1, 1, 2], [3, 2, 0], [2, 2, 2]]), torch.tensor([20, 5, 3])
    forms = [(targets, [3, 0, 3]), (targets.flatten()[:5], [3, 2, 0])]
    agrees(transcription, *[(torch.randn(20, 3, 4), form, durations, torch.tensor(n)) for form, n in forms])


def test_unsigned_differences_wrap():
    def distances(a, b):
        return F.pairwise_distance(a, b), F.margin_ranking_loss(a, b, a), F.margin_ranking_loss(a / 2, b / 3, a / 4, 1)

    agrees(distances, (torch.tensor([1, 5], dtype=torch.uint8), torch.tensor([3, 2], dtype=torch.uint8)))
