"""The text of ``Problem.explain``."""

from wdro_cvx.methods.choice import Choice
from wdro_cvx.methods.epigraph import EpigraphForm


def explanation(form: EpigraphForm, choice: Choice) -> str:
    lines = []
    for epigraph in form.epigraphs:
        recognized = epigraph.recognized
        model, transport = recognized.model, recognized.model.transport
        ball = f"radius {transport.radius:g}, p = {transport.p:g}, norm {transport.norm:g}"
        lines += [
            f"Risk {epigraph.name}",
            f"  ball:          {model.count:,} samples in {transport.size} dimensions, "
            + (ball if transport.radius else "radius 0"),
            f"  structure:     {recognized.family.name} ({recognized.structure})",
            *(f"  {line}" for line in choice.method.describe(epigraph, choice.settings)),
        ]
    lines.append(f"Method: {choice.method.name}, because {choice.reason}.")
    lines += [f"  not {name}: {obstacle}" for name, obstacle in choice.obstacles.items()]
    if not form.is_convex:
        lines.append(
            "A SmoothLoss is not declared convex, so the decision is a local optimum, and no lower "
            "bound is proven."
        )
    return "\n".join(lines)
