"""Every action that a finding can give, by what is needed and by the framework in the trace."""

from rooflight.analysis.timeline.framework import Framework
from rooflight.findings.advice.general import general_words
from rooflight.findings.advice.jax import FOR_JAX, JAX_ATTENTION
from rooflight.findings.advice.needs import Need

__all__ = ["Need", "advise"]


def advise(need: Need, framework: Framework, **facts: object) -> str:
    if framework == Framework.JAX and need in FOR_JAX:
        return FOR_JAX[need].format(attention=JAX_ATTENTION.get(str(facts.get("api"))), **facts)
    return general_words(need, framework).format(**facts)
