"""Makes a tensor of its own of each view that the program both reads and hands out, such as flattened features.

A view is otherwise only a way to index its base. The gradient from its readers would go straight there, and pass by
the hooks that Python puts on the view. The two are parted only if nothing could show that they share a history.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from xdsl.ir import Operation

from tensorscript.dialects import aten, rt
from tensorscript.dialects.operators.core import Tensor
from tensorscript.passes.autodiff.overwrites import storage_of, written_by
from tensorscript.passes.autodiff.shadows import has_distinct_elements
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.session import Restart, ViewUse


def note_reads(m: Machine, arguments: Iterable[object]) -> None:
    for argument in arguments:
        if isinstance(argument, tuple | list):
            note_reads(m, argument)
        elif isinstance(argument, Tensor) and argument in m.session.views:
            m.session.views[argument].is_read = True


def _is_shown(use: ViewUse) -> bool:
    return any(isinstance(each.operation, rt.BoxOp) for value in use.values for each in value.uses)


def _can_stand_alone(view: Tensor, use: ViewUse, log: Sequence[Operation]) -> bool:
    if not isinstance(view.base.owner, aten.NewTensorOp) or not has_distinct_elements(view.info):
        return False
    for user in (each.operation for each in view.base.uses):
        is_another_name = user.results[0] not in use.values if isinstance(user, aten.ViewOp) else False
        if is_another_name or isinstance(user, aten.SetRequiresGradOp) or not user.name.startswith("aten."):
            return False
    return all((target := written_by(op)) is None or storage_of(target) is not view.base for op in log[use.made :])


def separate(m: Machine) -> None:
    """At the end of a call."""
    log, by_site = m.builder.log, defaultdict[Hashable, list[tuple[Tensor, ViewUse]]](list)
    for view, use in m.session.views.items():
        if view.base.owner.parent is not None:
            by_site[use.site].append((view, use))
    shown = [site for site, views in by_site.items() if any(use.is_read and _is_shown(use) for _, use in views)]
    if not shown or any((target := written_by(op)) is not None and storage_of(target) is None for op in log):
        return
    if sites := [site for site in shown if all(_can_stand_alone(*each, log) for each in by_site[site])]:
        m.session.autograd.whole_views.update(sites)
        raise Restart
