"""A flow as a Mermaid flowchart."""

import re

from node_engine.core.flow import Flow


def mermaid(flow: Flow) -> str:
    outline = flow.outline()
    # Users' ids are only ever labels, so that none can be read as syntax.
    names = {node["id"]: f"n{number}" for number, node in enumerate(outline.nodes)}
    lines = ["flowchart TD"]
    for node in outline.nodes:
        lines.append(f'    {names[node["id"]]}["{_text(node["id"])}<br/><small>{_text(node["type"])}</small>"]')
    for edge in outline.edges:
        if edge["from"] in names and edge["to"] in names:
            label = f'|"{_text(edge["label"])}"|' if edge.get("label") else ""
            lines.append(f"    {names[edge['from']]} -->{label} {names[edge['to']]}")
    return "\n".join(lines)


def _text(label: object) -> str:
    return re.sub(r'["#&<>`|%\\\n\r]', lambda match: f"#{ord(match[0])};", str(label))
