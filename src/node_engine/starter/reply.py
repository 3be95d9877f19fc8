from node_engine import FlowComponent, FlowDefinition


class Reply:
    """A component reads and changes the flow's context. `component.config` is its step's config."""

    def execute(self, flow: FlowDefinition, component: FlowComponent) -> None:
        earlier = flow.context["earlier"]
        opening = f"Last time you said: {earlier[-1]}" if earlier else component.config["greeting"]
        flow.context["response"] = f"{opening}\nYou said: {flow.context['message']}"
