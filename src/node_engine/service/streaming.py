"""Which steps of a step flow may have their text streamed as the reply. What is sent cannot be taken back."""

from node_engine.flows.steps import StepFlow
from node_engine.flows.steps.plan import Step

# Standard components that leave the reply as it is.
_BYSTANDERS = {
    *("Branch", "NextComponent", "Repeat", "EvaluateContinue", "BackgroundProcess"),
    *("StoreContent", "RetrieveContent", "EmitEvents"),
    *("IntentExtraction", "GenerateWhiteboard", "ExtractMemories", "ExtractEmbeddings", "ProcessMemories"),
}


def drafting_steps(flow: StepFlow, field: str) -> set[str]:
    """The keys of the steps that lead to one which may rewrite `field`, as a moderator would."""
    sources: dict[str, list[str]] = {}
    for edge in flow.outline().edges:
        sources.setdefault(edge["to"], []).append(edge["from"])
    drafting: set[str] = set()
    todo = [step.key for step in flow.plan.steps if _may_write(step, field)]
    while todo:
        earlier = sources.pop(todo.pop(), [])
        drafting.update(earlier)
        todo += earlier
    return drafting


def _may_write(step: Step, field: str) -> bool:
    written = step.component.says("writes_to")
    return step.name not in _BYSTANDERS if written is None else field in str(written)
